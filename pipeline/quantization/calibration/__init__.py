"""What the data tells of a float model: the spread of its tensors, and of its layers' inputs."""
