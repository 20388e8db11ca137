"""The log observer."""
