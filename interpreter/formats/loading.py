"""Loads a `Module` from a path or from bytes."""

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from interpreter.errors import ModelError, explaining_memory
from interpreter.formats.bundles import Bundle, read_bundle
from interpreter.formats.mapping import Content, file_content
from interpreter.formats.nnpackage import ZIP_MAGIC, read_folder, read_zip
from interpreter.formats.promotion import spell_out_promotions
from interpreter.formats.reader import read_module
from interpreter.ir.module import Module, WeightMode
from interpreter.limits import DEFAULT_LIMITS, Limits

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | memoryview

_HASHED_AT_ONCE = 8 << 20


@explaining_memory
def load(
    source: ModelSource,
    *,
    weight_mode: WeightMode | None = None,
    limits: Limits = DEFAULT_LIMITS,
    bundle_model: str | None = None,
) -> Module:
    """Read a `.circle` or `.tflite` file, an nnpackage, or a `.litertlm` or `.task` bundle.

    The content tells the format, not the name. `bundle_model` chooses among a bundle's models. A large file is
    mapped. It may be replaced or deleted while the module is in use, but not written to.
    """
    content = flatbuffer_of(source, limits, bundle_model)
    with _naming(source):
        module = read_module(content, limits)
    for graph in module.graphs:
        spell_out_promotions(graph)
    return module.with_weight_mode(weight_mode)


def model_bytes(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> bytes:
    return bytes(model_content(source, limits))


def model_digest(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> tuple[str, int]:
    """The content's SHA-256 and size."""
    content = model_content(source, limits)
    digest = hashlib.sha256()
    for start in range(0, len(content), _HASHED_AT_ONCE):
        digest.update(content[start : start + _HASHED_AT_ONCE])
        if isinstance(content, mmap.mmap):
            content.madvise(mmap.MADV_DONTNEED)
    return digest.hexdigest(), len(content)


def model_content(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> Content:
    """The model file's, taken out of its nnpackage if it is in one. A bundle stays whole."""
    with _naming(source):
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            return read_folder(Path(source))
        content = source if isinstance(source, bytes | memoryview) else file_content(Path(source))
        is_package = content[: len(ZIP_MAGIC)] == ZIP_MAGIC and not read_bundle(content, limits)
        return read_zip(content, limits) if is_package else content


def bundle_of(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> Bundle | None:
    content = model_content(source, limits)
    with _naming(source):
        return read_bundle(content, limits)


def flatbuffer_of(source: ModelSource, limits: Limits, bundle_model: str | None) -> Content:
    """The `.circle` or `.tflite` file itself, whatever is around it."""
    content = model_content(source, limits)
    with _naming(source):
        if bundle := read_bundle(content, limits):
            return bundle.model(bundle_model).content
        if bundle_model:
            raise ModelError("--bundle-model is for a .litertlm or .task bundle, and this file is none")
    return content


@contextmanager
def _naming(source: ModelSource) -> Iterator[None]:
    where = "" if isinstance(source, bytes | memoryview) else f"{source}: "
    try:
        yield
    except OSError as error:
        raise ModelError(f"{where}{error.strerror}") from error
    except ModelError as error:
        raise type(error)(f"{where}{error}") from error.__cause__
