"""What `up --simulate` makes up. The aggregator and the planner that it meets are the real ones."""
