"""A job's models: where their files are, and what those say of them."""
