"""The programmatic planner."""
