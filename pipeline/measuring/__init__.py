"""What a worker measures on each batch of predictions, and the tallies that it adds that to."""
