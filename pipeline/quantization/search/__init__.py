"""`mixed`: the choice of a precision for each layer."""
