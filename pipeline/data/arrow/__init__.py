"""Arrow columns to numpy arrays and back."""
