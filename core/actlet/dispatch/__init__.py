"""The one path that every call takes. Start with `dispatcher`."""
