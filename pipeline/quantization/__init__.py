"""Post-training quantization: from a float model and data to a smaller model, and the proof of what that costs."""
