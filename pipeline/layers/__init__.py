"""Comparing two models tensor by tensor, to find the layer that is to blame."""
