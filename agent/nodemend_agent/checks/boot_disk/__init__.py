"""The boot-disk check."""
