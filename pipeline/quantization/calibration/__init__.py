"""Runs a float model on the calibration rows, and collects statistics of its tensors and its layers' inputs."""
