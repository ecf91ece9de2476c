"""The fleet page: read-only, and the same words as the terminal."""
