"""Running language models over documents, with the logits reduced as they are made."""
