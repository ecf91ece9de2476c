"""The agent: runs checks on one node and streams what they find."""
