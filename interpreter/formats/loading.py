"""From a path or bytes to a `Module`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from interpreter.errors import ModelError, explaining_memory
from interpreter.formats.mapping import Content, file_content
from interpreter.formats.nnpackage import ZIP_MAGIC, read_folder, read_zip
from interpreter.formats.promotion import spell_out_promotions
from interpreter.formats.reader import read_module
from interpreter.ir.module import Module, WeightMode
from interpreter.limits import DEFAULT_LIMITS, Limits

ModelSource: TypeAlias = str | os.PathLike[str] | bytes


@explaining_memory
def load(source: ModelSource, *, weight_mode: WeightMode | None = None, limits: Limits = DEFAULT_LIMITS) -> Module:
    """Read a `.circle` file, a `.tflite` file or an nnpackage. The content tells the format, not the name.

    A large file is mapped. It may be replaced or deleted while the module is in use, but not written to.
    """
    content = _content(source, limits)
    with _naming(source):
        module = read_module(content, limits)
    for graph in module.graphs:
        spell_out_promotions(graph)
    return module.with_weight_mode(weight_mode)


def model_bytes(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """The model file's content, taken out of its nnpackage if it is in one."""
    return _content(source, limits)[:]


def _content(source: ModelSource, limits: Limits) -> Content:
    with _naming(source):
        if not isinstance(source, bytes) and Path(source).is_dir():
            return read_folder(Path(source))
        content = source if isinstance(source, bytes) else file_content(Path(source))
        return read_zip(content, limits) if content[: len(ZIP_MAGIC)] == ZIP_MAGIC else content


@contextmanager
def _naming(source: ModelSource) -> Iterator[None]:
    where = "" if isinstance(source, bytes) else f"{source}: "
    try:
        yield
    except OSError as error:
        raise ModelError(f"{where}{error.strerror}") from error
    except ModelError as error:
        raise type(error)(f"{where}{error}") from error.__cause__
