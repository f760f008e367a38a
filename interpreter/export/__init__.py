"""Writes a module as a file that the runtimes of its format can load."""

import os
import secrets
from dataclasses import replace
from pathlib import Path

from interpreter.export.metadata import current_metadata
from interpreter.export.tflite import lowered_to_tflite
from interpreter.formats.attachments import append_attachments
from interpreter.formats.dialect import DIALECTS, TFLITE
from interpreter.formats.writer import file_pieces
from interpreter.ir.module import Module
from interpreter.ir.verifier import verify
from interpreter.limits import DEFAULT_LIMITS, Limits

__all__ = ["save"]


def save(module: Module, path: str | os.PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> None:
    """Write a model in the format that the suffix names. The file appears whole or not at all.

    For `.tflite`, what only Circle has is rewritten with TFLite's operators; `module` stays as it is.

    Raises:
        UnsupportedError: Naming all that the format cannot express.
    """
    target = Path(path)
    dialect = next((dialect for dialect in DIALECTS if dialect.suffix == target.suffix.lower()), None)
    if dialect is None:
        raise ValueError(f"{target}: the name must end in .circle or .tflite")
    verify(module, limits)
    if dialect is TFLITE:
        module = lowered_to_tflite(module, limits)
    pieces = file_pieces(replace(module, metadata=current_metadata(module)), dialect)
    draft = target.resolve().with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as file:
            file.writelines(pieces)
            append_attachments(file, module.attachments)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target.resolve())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        draft.unlink(missing_ok=True)
