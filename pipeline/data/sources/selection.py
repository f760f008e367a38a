"""A subset of a source's rows. The rows keep the numbers that they have in the source."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.sources.base import Source
from pipeline.data.sources.files import Folder

_READ_ACROSS = 32
"""A gap of up to so many rows of a table is read and dropped, which costs less than reading twice."""


class Selection(Source):
    """The rows at the `listed` places; or with `but`, all the other rows.

    `name` identifies this selection in the source's identity.
    """

    def __init__(
        self, whole: Source, listed: Array, name: str, *, but: bool = False, stages: Sequence[int] = ()
    ) -> None:
        """The rows are sorted, or with `stages`, sorted within each stretch of the list that ends at one of those."""
        for key in ("schema", "folder", "is_positional", "names_its_files", "row_ids", "is_in_memory", "is_annotated"):
            setattr(self, key, getattr(whole, key))
        self.warnings = whole.warnings
        self.open_questions = whole.open_questions
        self.format = whole.format
        self.stages = stages
        self._whole = whole
        self._name = name
        listed = np.concatenate([np.sort(stage) for stage in np.split(listed, stages[:-1])])
        starts, stops = (np.append(0, listed + 1), np.append(listed, whole.rows)) if but else (listed, listed + 1)
        self._starts, self._stops = starts[starts < stops], stops[starts < stops]
        """Of each run of rows, in the whole."""
        self._firsts = np.append(0, np.cumsum(self._stops - self._starts))
        """The same among these rows."""
        self.rows = int(self._firsts[-1])

    def _in_whole(self, places: Array) -> Array:
        runs = self._firsts.searchsorted(places, "right") - 1
        return np.asarray(self._starts[runs] + places - self._firsts[runs])

    def numbers(self, places: Array) -> Array:
        return self._whole.numbers(self._in_whole(places))

    def place_of_row(self, row: int) -> int:
        place = self._whole.place_of_row(row)
        run = np.flatnonzero((self._starts <= place) & (place < self._stops))[0]
        return int(self._firsts[run] + place - self._starts[run])

    def identity(self) -> dict[str, str]:
        chosen = hashlib.sha256(self._starts.tobytes() + self._stops.tobytes()).hexdigest()
        return self._whole.identity() | {self._name: chosen}

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        return self._whole.named_files()

    def is_reachable(self) -> bool:
        return self._whole.is_reachable()

    def source_of(self, row: int) -> str:
        return self._whole.source_of(row)

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        widest_step = 1 if self.names_its_files else 1 + _READ_ACROSS
        for first in range(start, stop, batch_rows):
            wanted = self._in_whole(np.arange(first, min(first + batch_rows, stop)))
            steps = np.diff(wanted)
            for span in np.split(wanted, np.flatnonzero((steps > widest_step) | (steps < 0)) + 1):
                at = int(span[0])
                for batch in self._whole.read(at, int(span[-1]) + 1, columns, batch_rows):
                    kept = span[slice(*span.searchsorted([at, at + batch.num_rows]))] - at
                    at += batch.num_rows
                    if kept.size:
                        yield batch if kept.size == batch.num_rows else rows_at(batch, kept)
