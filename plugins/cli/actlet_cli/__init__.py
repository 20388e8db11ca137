"""The actlet command."""
