"""The round loop, and a run's state. Start with `rounds`."""
