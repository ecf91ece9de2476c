"""Conditions and Events on Kubernetes Nodes."""
