"""A module to a file that its format's runtimes can load."""

import os
from pathlib import Path

from interpreter.formats.dialect import DIALECTS
from interpreter.formats.writer import write_module
from interpreter.ir.module import Module
from interpreter.ir.verifier import verify


def save(module: Module, path: str | os.PathLike[str]) -> None:
    """Write a model in the format that the suffix names."""
    target = Path(path)
    dialect = next((dialect for dialect in DIALECTS if dialect.suffix == target.suffix.lower()), None)
    if dialect is None:
        raise ValueError(f"{target}: the name must end in .circle or .tflite")
    verify(module)
    target.write_bytes(write_module(module, dialect))
