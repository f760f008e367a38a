"""What an operator is. `context` says how to write one."""
