"""Keeping runs between rounds. Start with `interface`."""
