"""Arrow columns as numpy arrays, without a copy where the rows are alike."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow import images
from pipeline.data.arrow.blocks import Block, Faults, gathered, merged
from pipeline.data.arrow.schemas import SHAPE, is_bytes, is_list, is_struct_of, is_text, stored_name


def arrays_of(batch: pa.RecordBatch, name: str, raw: np.dtype[Any] | None = None) -> Array | list[Array]:
    """Reads a column of tensors, scalars or masks as `(rows, *shape)`, or as a list if the shapes differ.

    Bytes are decoded as images. With `raw`, they are read as flat arrays of that dtype instead. Raises `RowError` for
    nulls, uneven nesting and damaged images.
    """
    faults = Faults()
    kind = batch.schema.field(name).type
    if raw is not None and is_bytes(kind):
        blocks = list(gathered(raw_samples(batch, name, raw, faults)))
    elif holds_encoded(kind):
        blocks = list(image_blocks(batch, name, faults, lambda _, cell: images.decode(cell, images.MAX_PIXELS, True)))
    else:
        blocks = list(tensor_blocks(batch, name, faults))
    if faults:
        raise RowError(faults)
    return merged(blocks) if blocks else np.empty(0)


def holds_encoded(kind: pa.DataType) -> bool:
    return is_bytes(kind) or is_struct_of(kind, "bytes")


def element_dtype(field: pa.Field) -> np.dtype[Any] | None:
    """The dtype that a column of numbers, or of tensors of them, is read as."""
    kind = element_type(field.type)
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{kind.byte_width}") if letter == "f" or pa.types.is_integer(kind) else None


def element_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return element_type(kind.storage_type)
    if is_struct_of(kind, "data", "shape"):
        return element_type(kind.field("data").type)
    return element_type(kind.value_type) if is_list(kind) else kind


def encoded_cells(column: pa.Array) -> Iterator[bytes | None]:
    """The bytes in a binary column, or in one of `struct<bytes, ...>`. Each is copied only when its turn comes."""
    return (cell.as_py() for cell in (pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column))


def present_cells(batch: pa.RecordBatch, name: str, faults: Faults) -> Iterator[tuple[int, bytes]]:
    column = batch[name]
    for row, content in enumerate(encoded_cells(column)):
        if content is not None:
            yield row, content
        elif is_struct_of(column.type, "path") and (path := (column[row].as_py() or {}).get("path")):
            faults.setdefault(row, f"the file {path} in column {stored_name(name)!r} is missing or unreadable")
        else:
            faults.setdefault(row, f"column {stored_name(name)!r} is null")


def raw_samples(batch: pa.RecordBatch, name: str, dtype: np.dtype[Any], faults: Faults) -> Iterator[tuple[int, Array]]:
    for row, content in present_cells(batch, name, faults):
        if len(content) % dtype.itemsize:
            size = f"{len(content):,} bytes, which is no whole number of {dtype}"
            faults.setdefault(row, f"column {stored_name(name)!r} has {size}")
        else:
            yield row, np.frombuffer(content, dtype)


def image_blocks(
    batch: pa.RecordBatch, name: str, faults: Faults, decode: Callable[[int, bytes], Array]
) -> Iterator[Block]:
    """`decode` takes a row and its file."""

    def decoded() -> Iterator[tuple[int, Array]]:
        for row, content in present_cells(batch, name, faults):
            try:
                yield row, decode(row, content)
            except ValueError as error:
                faults.setdefault(row, f"cannot decode the image in column {stored_name(name)!r}: {error}")

    return gathered(decoded())


def tensor_blocks(batch: pa.RecordBatch, name: str, faults: Faults) -> Iterator[Block]:
    """The sound rows of a column of scalars, lists or tensors. Text comes as `str` objects."""
    field = batch.schema.field(name)
    column = batch[name]
    shape = json.loads((field.metadata or {}).get(SHAPE, "null"))
    order = None
    if isinstance(field.type, pa.FixedShapeTensorType):
        shape = field.type.shape
        order = field.type.permutation
    if isinstance(field.type, pa.BaseExtensionType):
        column = column.storage
    if is_struct_of(column.type, "data", "shape"):
        yield from gathered(_self_shaped(column, name, faults))
        return
    for rows, values in _nested_blocks(column, name, faults):
        if shape is None:
            yield Block(rows, values)
        elif values[0].size != math.prod(shape):
            faults.update(dict.fromkeys(rows.tolist(), _miscounted(name, values[0].size, shape)))
        else:
            tensors = values.reshape(len(rows), *shape)
            yield Block(rows, tensors.transpose(0, *(axis + 1 for axis in order)) if order else tensors)


def _miscounted(name: str, count: int, shape: list[int]) -> str:
    return f"column {name!r} has {count:,} values for the shape {shape}"


def _self_shaped(column: pa.Array, name: str, faults: Faults) -> Iterator[tuple[int, Array]]:
    shapes = pc.struct_field(column, "shape").to_pylist()
    blocks = _nested_blocks(pc.struct_field(column, "data"), name, faults)
    samples = {row: sample for rows, values in blocks for row, sample in zip(rows.tolist(), values)}
    for row, sample in sorted(samples.items()):
        shape = shapes[row]
        if shape is None or None in shape or min(shape, default=0) < 0 or math.prod(shape) != sample.size:
            faults.setdefault(row, _miscounted(name, sample.size, shape))
        else:
            yield row, sample.reshape(shape)


def _nested_blocks(column: pa.Array, name: str, faults: Faults) -> Iterator[Block]:
    """Peels one level of lists at a time for all rows, keeping count of the items that belong to each row."""
    rows = np.arange(len(column))
    items = column
    sizes = list[Array]()
    counts = np.ones(len(column), np.int64)
    is_sound = np.ones(len(column), bool)

    def turn_down(is_bad_item: Array, reason: str) -> None:
        for row in np.unique(np.searchsorted(np.cumsum(counts), np.flatnonzero(is_bad_item), side="right")).tolist():
            is_sound[row] = False
            faults.setdefault(row, f"column {name!r} {reason}")

    while True:
        if items.null_count:
            turn_down(items.is_null().to_numpy(zero_copy_only=False), "has a null in it" if sizes else "is null")
        if not is_list(items.type):
            break
        if pa.types.is_fixed_size_list(items.type) and not items.null_count:
            sizes.append(np.full(len(column), items.type.list_size))
            counts = counts * items.type.list_size
        else:
            lengths = pc.list_value_length(items).fill_null(0).to_numpy()
            ends = np.cumsum(counts)
            sizes.append(np.where(counts > 0, np.append(lengths, 0)[ends - counts], 0))
            turn_down(lengths != np.repeat(sizes[-1], counts), "has lists of different lengths side by side")
            counts = np.diff(np.append(0, np.cumsum(lengths))[ends], prepend=0)
        items = items.flatten()

    if not is_sound.any():
        return
    values = _as_numpy(items)
    shapes = np.array(sizes, np.int64).reshape(len(sizes), len(column)).T
    if is_sound.all() and (shapes == shapes[0]).all():
        yield Block(rows, values.reshape(len(rows), *shapes[0]))
    elif not sizes:
        yield Block(rows[is_sound], values[is_sound])
    else:
        ends = np.cumsum(counts)
        yield from gathered(
            (row, values[ends[row] - counts[row] : ends[row]].reshape(shapes[row])) for row in rows[is_sound].tolist()
        )


def _as_numpy(items: pa.Array) -> Array:
    if pa.types.is_decimal(items.type):
        items = items.cast(pa.float64())
    if items.null_count and not (is_text(items.type) or is_bytes(items.type) or pa.types.is_floating(items.type)):
        items = items.fill_null(pa.scalar(0).cast(items.type))  # else Arrow would make floats of them all
    values: Array = items.to_numpy(zero_copy_only=False)
    return values
