"""`actlet demo`: one business question, answered by one program."""
