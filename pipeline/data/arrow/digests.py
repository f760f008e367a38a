"""A hash of each row's content. Copies of a row share it, whatever their files are called."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import is_bytes, is_list, is_struct_of, is_text
from pipeline.shuffling import mixed


def row_digests(columns: Iterable[pa.Array], rows: int) -> Array:
    """A hash of each row. It is an int64, since every reader of Parquet has that type."""
    digests = np.zeros(rows, np.uint64)
    for column in columns:
        digests = mixed(digests) + _digests(column)
    return mixed(digests).view(np.int64)


def _digests(array: pa.Array) -> Array:
    if array.null_count:
        digests = np.zeros(len(array), np.uint64)
        digests[np.asarray(array.is_valid())] = _digests(pa.concat_arrays([array]).drop_null())
        return digests
    kind = array.type
    if not len(array):
        return np.zeros(0, np.uint64)
    if isinstance(kind, pa.BaseExtensionType):
        return _digests(array.storage)
    if is_struct_of(kind, "bytes", "path"):
        return _digests(array.field("bytes"))
    if pa.types.is_struct(kind):
        return row_digests(array.flatten(), len(array)).view(np.uint64)
    if is_text(kind) or is_bytes(kind):
        array = array.cast(pa.large_binary())
        return _of_pieces(
            array.buffers()[2] or b"", np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        )
    if is_list(kind) and not pa.types.is_map(kind):
        return _of_lists(array)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return mixed(np.asarray(array))
    if pa.types.is_floating(kind):
        return mixed(np.asarray(array, np.float64).view(np.uint64))
    return np.array([xxh3_64_intdigest(repr(value).encode()) for value in array.to_pylist()], np.uint64)


def _of_lists(array: pa.Array) -> Array:
    """Numbers are hashed where they lie, in one piece for each row."""
    ends = np.arange(len(array) + 1)
    values = array
    while is_list(values.type) and not pa.types.is_map(values.type) and not values.null_count:
        if pa.types.is_fixed_size_list(values.type):
            ends = ends * values.type.list_size
        else:
            ends = np.append(0, np.cumsum(values.value_lengths(), dtype=np.int64))[ends]
        values = values.flatten()
    is_plain = (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) and not values.null_count
    content = np.asarray(values) if is_plain else _digests(values)
    return _of_pieces(content.view(np.uint8), ends * content.itemsize)


def _of_pieces(content: object, offsets: Array) -> Array:
    whole, bounds = memoryview(content), offsets.tolist()  # type: ignore[arg-type]
    return np.array([xxh3_64_intdigest(whole[start:stop]) for start, stop in pairwise(bounds)], np.uint64)
