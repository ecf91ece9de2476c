"""The kernel-log check: lines -> rules -> the ledger."""
