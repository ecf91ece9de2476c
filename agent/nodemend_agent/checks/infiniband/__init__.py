"""The infiniband check."""
