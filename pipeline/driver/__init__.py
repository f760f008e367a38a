"""A job from its keys to its output folder."""
