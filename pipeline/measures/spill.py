"""Rows of floats that a pool needs all of, kept in a temporary file once they are many."""

import tempfile
import weakref

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array

_HELD_BYTES = 8 << 20


class Spill:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 - it lasts as long as this does
        weakref.finalize(self, self._file.close)
        self.rows = self.width = 0

    def add(self, column: pa.FixedSizeListArray) -> None:
        self.rows, self.width = self.rows + len(column), column.type.list_size
        self._file.write(np.asarray(column.flatten(), np.float32).data)

    def read(self, start: int, rows: int) -> Array:
        """Only once all are added."""
        self._file.seek(4 * start * self.width)
        return np.frombuffer(self._file.read(4 * rows * self.width), np.float32).reshape(-1, self.width)
