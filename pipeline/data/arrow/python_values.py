"""Arrays, lists, dictionaries and data frames as Arrow tables."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.audio import is_audio_name
from pipeline.data.arrow.images import IMAGE_CELL, is_image_name
from pipeline.data.arrow.tensor_columns import fixed_column, shaped_cell, shaped_type

PATH = "path"
_ORIENTATION = 0x0112
"""EXIF's tag."""


def as_table(given: Any) -> pa.Table | None:
    """None for what speaks Arrow by itself. Raises ValueError or one of Arrow's errors."""
    if hasattr(given, "iloc"):  # pandas, whose own conversion knows no pictures and no tensors
        frame = given.to_frame() if given.ndim == 1 else given
        if not any(_is_picture(cell) or np.ndim(cell) > 1 for cell in frame.iloc[:1].to_numpy(object).ravel()):
            return pa.table(frame)
        given = {name: frame[name].to_numpy() for name in frame.columns}
    elif hasattr(given, "__arrow_c_stream__") or hasattr(given, "scanner"):
        return None
    if isinstance(given, Sequence) and given and isinstance(given[0], Mapping):
        given = {name: [row.get(name) for row in given] for name in given[0]}
    if not isinstance(given, Mapping):
        given = {_name_for(given): given}
    return pa.table({str(name): _column(values) for name, values in given.items()})


def _is_picture(value: object) -> bool:
    return hasattr(value, "getbands")


def _first(values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _name_for(values: Any) -> str:
    """The name that this column would have if the same rows came from files."""
    first = _first(values)
    if isinstance(first, str | os.PathLike):
        return PATH if is_image_name(str(first)) or is_audio_name(str(first)) else "text"
    return "image" if _is_picture(first) else "input"


def _column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise ValueError(f"a column needs a value for each row, and one is a single {type(values).__name__}")
    if hasattr(values, "__array__") and not (array := np.asarray(values)).dtype.hasobject:
        return pa.array(array) if array.dtype.kind in "SUMm" else fixed_column(array)
    first = _first(values)
    if _is_picture(first):
        return pa.array([picture and (_encoded(picture), None) for picture in values], IMAGE_CELL)
    if isinstance(first, os.PathLike):
        return pa.array([path and os.fspath(path) for path in values], pa.string())
    if not (hasattr(first, "__array__") and np.ndim(first)):
        return pa.array(list(values))
    rows = [None if row is None else np.asarray(row) for row in values]
    if all(row is not None and row.shape == first.shape for row in rows):
        return fixed_column(np.stack([row for row in rows if row is not None]))
    dtype = np.asarray(first).dtype
    return pa.array([None if row is None else shaped_cell(row, dtype) for row in rows], shaped_type(dtype))


def _encoded(picture: Any) -> bytes:
    """Encodes the picture as TIFF without compression, which holds all of Pillow's usual modes and is fast."""
    sink = io.BytesIO()
    orientation = picture.getexif().get(_ORIENTATION)
    plain = picture.convert("RGBA") if picture.mode == "P" and picture.has_transparency_data else picture
    plain.save(sink, "TIFF", compression="raw", tiffinfo={_ORIENTATION: orientation} if orientation else {})
    return sink.getvalue()
