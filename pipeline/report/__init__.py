"""A finished job for people, made from its output folder alone."""
