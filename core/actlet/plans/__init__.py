"""Running steps as a graph, with writes at most once. Start with `graph`."""
