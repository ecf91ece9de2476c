"""The host check: measure -> findings."""
