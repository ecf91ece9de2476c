"""The kernel-log check: source -> lines -> rules -> ledger."""
