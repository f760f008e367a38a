"""What is counted while rows go by, and what the counts mean."""
