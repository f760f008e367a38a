"""`profile`: a model's size, memory and time on its target. It needs no data."""
