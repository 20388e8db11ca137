"""What can be called: Actions, their contracts, and the catalog."""
