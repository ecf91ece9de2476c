"""Runs recorded faults through the fleet, the controller and the planner of a real aggregator, on virtual time."""
