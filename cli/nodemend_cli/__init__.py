"""The `nodemend` command, and the only place that wires the parts together."""
