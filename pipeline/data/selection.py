"""Some rows of a data set, as a data set whose rows are numbered from 0."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.batches import resized
from pipeline.data.dataset import DataSet

CHOICE = "the choice of rows"
"""The key that a selection adds to the identity of its data."""


class Selection(DataSet):
    """Those that are `listed`, or all `but` those."""

    def __init__(self, whole: DataSet, listed: Array, *, but: bool = False) -> None:
        vars(self).update(vars(whole))
        listed = np.sort(listed)
        starts, stops = (np.append(0, listed + 1), np.append(listed, whole.rows)) if but else (listed, listed + 1)
        self._starts, self._stops = starts[starts < stops], stops[starts < stops]
        """Of each run of rows, in the whole."""
        self._firsts = np.append(0, np.cumsum(self._stops - self._starts))
        """The same among these rows."""
        self.rows = int(self._firsts[-1])

    def seams(self) -> list[int]:
        return [0, self.rows]

    def identity(self) -> dict[str, Any]:
        chosen = hashlib.sha256(self._starts.tobytes() + self._stops.tobytes()).hexdigest()
        return super().identity() | {CHOICE: chosen}

    def source_of(self, row: int) -> str:
        return super().source_of(next(self._runs(row, row + 1))[0])

    def read(
        self, start: int, stop: int, columns: Sequence[str], batch_rows: int, fed_bytes: int = 0
    ) -> Iterator[pa.RecordBatch]:
        read = super().read
        pieces = (piece for run in self._runs(start, stop) for piece in read(*run, columns, batch_rows, fed_bytes))
        return resized(pieces, batch_rows, fed_bytes)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        for at in range(int(self._firsts.searchsorted(start, "right")) - 1, int(self._firsts.searchsorted(stop))):
            shift = int(self._starts[at] - self._firsts[at])
            yield max(start + shift, int(self._starts[at])), min(stop + shift, int(self._stops[at]))
