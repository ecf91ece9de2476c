"""The aggregator: keeps the cluster's fault state."""
