"""A task says what a model's outputs mean and how they are scored. `task.py` has the contract, `catalog/` the tasks."""
