"""A checksum of the rows that a shard read, which does not depend on how they were cut into batches."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32  # the same values as zlib's, ten times as fast

from pipeline.data.arrow.schemas import is_bytes, is_list, is_text
from pipeline.data.sources.base import FAULTS


class RowDigest:
    """Each column's values, lengths and nulls are streams of their own, so a cut between rows moves no byte."""

    def __init__(self) -> None:
        self._sums = Counter[str]()
        self._counts = Counter[str]()

    def add(self, batch: pa.RecordBatch) -> None:
        for name, column in zip(batch.schema.names, batch.columns):
            if name != FAULTS:  # they name places, and data may move
                self._add(name, column)

    def _add(self, name: str, array: pa.Array) -> None:
        kind = array.type
        first = self._counts[name]
        self._counts[name] += len(array)
        if array.null_count:
            self._take(f"{name} nulls", np.flatnonzero(array.is_null()) + first)
            array = pa.concat_arrays([array]).drop_null()  # copied first, as in `rows_at`
        if not len(array):
            return
        if pa.types.is_struct(kind):
            for field, child in zip(kind, array.flatten()):
                self._add(f"{name}.{field.name}", child)
        elif is_list(kind) and not pa.types.is_map(kind):
            self._take(f"{name} lengths", np.asarray(pc.list_value_length(array), np.int64))
            self._add(f"{name}[]", array.flatten())
        elif is_text(kind) or is_bytes(kind):
            array = array.cast(pa.large_binary())
            offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
            self._take(f"{name} lengths", np.diff(offsets))
            self._take(name, memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        elif pa.types.is_boolean(kind):
            self._take(name, np.asarray(array))
        elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            self._take(name, array.buffers()[1].slice(array.offset * kind.byte_width, len(array) * kind.byte_width))
        else:
            self._take(name, "".join(f"{value!r}\n" for value in array.to_pylist()).encode())

    def value(self) -> int:
        return crc32(repr(sorted(self._sums.items())).encode())

    def _take(self, stream: str, content: Any) -> None:
        self._sums[stream] = crc32(content, self._sums[stream])
