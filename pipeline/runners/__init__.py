"""What runs a model: named tensors go in, and named tensors come out."""
