"""Model files to the IR and back. Flatbuffers stop here."""

from interpreter.formats.loading import load, model_bytes, model_content, model_digest

__all__ = ["load", "model_bytes", "model_content", "model_digest"]
