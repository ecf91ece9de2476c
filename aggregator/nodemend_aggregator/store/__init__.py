"""What the aggregator keeps in its database."""
