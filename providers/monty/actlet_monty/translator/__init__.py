"""Turn a program into code for Monty. This runs in a helper process, and never runs a program."""
