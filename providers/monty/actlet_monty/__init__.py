"""The monty provider."""
