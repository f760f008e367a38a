"""Model files to the IR and back. Flatbuffers stop here."""

from interpreter.formats.loading import load, model_bytes
from interpreter.formats.saving import save

__all__ = ["load", "model_bytes", "save"]
