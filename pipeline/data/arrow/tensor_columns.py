"""Tensors as standard Arrow types, which every reader of Parquet knows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array

_SHAPED = ("data", "shape")


def tensor_column(spec: TensorSpec, rows: Array | Sequence[Array]) -> pa.Array:
    """Results as nested lists: of a fixed size where the spec's is, and without the model's leading 1.

    The type follows from the spec and the dtype alone, so all parts share it. Raises `RowError` for a row of
    another shape. An output of which not even the rank is known becomes `struct<data, shape>`.
    """
    if spec.ragged and not spec.shape:
        return _shaped_column([np.asarray(row) for row in rows], spec.dtype)
    signature = spec.shape_signature
    # A free dimension that is stored as 1 is the batch that the model was exported with.
    has_batch = signature[:1] == (1,) or (spec.shape[:1] == (1,) and not spec.ragged)
    signature = (1, *signature[1:]) if has_batch else signature
    if isinstance(rows, np.ndarray):
        values = rows.reshape(-1)
        shapes = [rows.shape[1:]] * len(rows)
    else:
        values = np.concatenate([row.reshape(-1) for row in rows]) if rows else np.empty(0, spec.dtype)
        shapes = [row.shape for row in rows]
    misfits = {
        shape: f"{spec.name!r} came out as {list(shape)}, which does not fit its column's {list(signature)}"
        for shape in set(shapes)
        if len(shape) != len(signature) or any(wanted not in (-1, size) for wanted, size in zip(signature, shape))
    }
    if misfits:
        raise RowError({row: misfits[shape] for row, shape in enumerate(shapes) if shape in misfits})

    column = _elements(values)
    for axis in reversed(range(has_batch, len(signature))):
        if signature[axis] > 0:
            column = pa.FixedSizeListArray.from_arrays(column, signature[axis])
        else:
            lengths = np.repeat([shape[axis] for shape in shapes], [math.prod(shape[:axis]) for shape in shapes])
            column = list_column(lengths, column)
    return column


def _shaped_column(rows: Sequence[Array], dtype: np.dtype[Any]) -> pa.Array:
    values = _elements(np.concatenate([row.reshape(-1) for row in rows]) if rows else np.empty(0, dtype))
    data = pa.ListArray.from_arrays(np.cumsum([0, *(row.size for row in rows)], dtype=np.int32), values)
    return pa.StructArray.from_arrays([data, pa.array([row.shape for row in rows], pa.list_(pa.int64()))], _SHAPED)


def fixed_column(rows: Array) -> pa.Array:
    """`(rows, *shape)` as nested lists of a fixed size."""
    if 0 in rows.shape[1:]:
        raise ValueError(f"its rows of the shape {list(rows.shape[1:])} are empty")
    column = _elements(rows.reshape(-1))
    for size in reversed(rows.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def list_column(lengths: Array | Sequence[int], values: pa.Array) -> pa.Array:
    """A list for each row, from all rows' values one after the other."""
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def struct_lists(lengths: Sequence[int], fields: Mapping[str, pa.Array | Sequence[Any]]) -> pa.Array:
    """A list of structs for each row. A field has all rows' values, or an array of `(entries, ...)` for each row."""
    columns = [values if isinstance(values, pa.Array) else _entries(values) for values in fields.values()]
    return list_column(lengths, pa.StructArray.from_arrays(columns, list(fields)))


def _entries(rows: Sequence[Array]) -> pa.Array:
    column = pa.array(np.concatenate([row.ravel() for row in rows]))
    for axis in reversed(range(1, rows[0].ndim)):
        column = list_column(
            np.repeat([row.shape[axis] for row in rows], [math.prod(row.shape[:axis]) for row in rows]), column
        )
    return column


def shaped_type(dtype: np.dtype[Any]) -> pa.DataType:
    """The Arrow type of a column in which every tensor has its own shape."""
    elements = pa.array(_storable(np.empty(0, dtype))).type
    return pa.struct({"data": pa.large_list(elements), "shape": pa.list_(pa.int64())})


def shaped_cell(tensor: Array, dtype: np.dtype[Any]) -> tuple[Array, list[int]]:
    """A value of `shaped_type(dtype)`. Raises ValueError."""
    if tensor.dtype.newbyteorder("=") != dtype.newbyteorder("="):
        raise ValueError(f"it holds {tensor.dtype.name}, and the first sample {dtype.name}")
    stored = _storable(tensor)
    return stored.reshape(-1), list(stored.shape)


def _storable(values: Array) -> Array:
    """The values in native byte order.

    Half floats are widened, since few readers take them, and complex numbers get a last axis of two.
    """
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    native = values.dtype.newbyteorder("=")
    return values.astype(np.float32 if native == np.float16 else native, copy=False)


def _elements(values: Array) -> pa.Array:
    if values.dtype.hasobject:
        return pa.array(values, pa.binary())  # a model's strings are bytes, and need not be text
    stored = _storable(values)
    return pa.array(stored) if stored.ndim == 1 else pa.FixedSizeListArray.from_arrays(stored.reshape(-1), 2)


def rows_at(batch: pa.RecordBatch, positions: Array | pa.Array) -> pa.RecordBatch:
    """Selects rows.

    Use it in place of `take` and `filter`, which in pyarrow 27 read stray memory from a slice of nested fixed lists.
    """
    return pa.concat_batches([batch]).take(positions)


def without_rows(batch: pa.RecordBatch, positions: Sequence[int]) -> pa.RecordBatch:
    return rows_at(batch, np.delete(np.arange(batch.num_rows), positions))
