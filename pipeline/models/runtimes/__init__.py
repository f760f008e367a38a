"""LiteRT and onert, in place of our own interpreter."""
