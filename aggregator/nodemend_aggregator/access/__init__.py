"""Who may call, and how nodes get their certificates."""
