"""Things in pictures: decoding a model's outputs to them, reading labels as them, and matching the two."""
