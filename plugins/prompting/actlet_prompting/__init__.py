"""What the built-in planners share."""
