"""Reads model files into the IR, and writes them. No other package knows of flatbuffers."""

from interpreter.formats.loading import bundle_of, flatbuffer_of, load, model_bytes, model_content, model_digest

__all__ = ["bundle_of", "flatbuffer_of", "load", "model_bytes", "model_content", "model_digest"]
