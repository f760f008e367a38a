"""The interface of an operator. `context` says how to write one."""
