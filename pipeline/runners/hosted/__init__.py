"""A child process in which LiteRT or onert runs a model."""
