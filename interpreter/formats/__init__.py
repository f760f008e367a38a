"""Model files to the IR and back. Flatbuffers stop here."""

from interpreter.formats.loading import bundle_of, flatbuffer_of, load, model_bytes, model_content, model_digest

__all__ = ["bundle_of", "flatbuffer_of", "load", "model_bytes", "model_content", "model_digest"]
