"""What the aggregator keeps on disk."""
