"""Model files to the IR and back. Flatbuffers stop here."""

import os
from pathlib import Path

from interpreter.errors import ModelError
from interpreter.formats.reader import read_module
from interpreter.formats.saving import save
from interpreter.ir.module import Module, WeightMode
from interpreter.limits import DEFAULT_LIMITS, Limits

__all__ = ["load", "save"]


def load(
    source: str | os.PathLike[str] | bytes, *, weight_mode: WeightMode | None = None, limits: Limits = DEFAULT_LIMITS
) -> Module:
    """Read a `.circle` or `.tflite` model, from a path or from its bytes. The content tells the format."""
    where = "" if isinstance(source, bytes) else f"{source}: "
    try:
        module = read_module(source if isinstance(source, bytes) else Path(source).read_bytes(), limits)
    except OSError as error:
        raise ModelError(f"{where}{error.strerror}") from error
    except ModelError as error:
        raise type(error)(f"{where}{error}") from error.__cause__
    return module.with_weight_mode(weight_mode)
