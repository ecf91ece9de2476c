"""The checks, one file or folder for each source."""
