"""The steps between a stored value and a model's input."""
