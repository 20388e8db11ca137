"""actlet programs and rounds as Temporal activities."""
