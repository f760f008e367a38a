"""Joins consecutive rows that hold one frame each into one row for each clip."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.schemas import joined
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.sources.base import FAULTS, Source
from pipeline.data.sources.files import Folder
from pipeline.errors import JobFailed, JobRefused

_FRAMES_AT_ONCE = 16_384


class Clips(Source):
    """Each column becomes a list of its frames' values, except those `of_clip`, which have the first frame's."""

    def __init__(self, frames: Source, column: str, of_clip: Collection[str], label: str | None) -> None:
        self._frames = frames
        self._label = label
        self._starts = _starts(frames, column)
        self.rows = len(self._starts) - 1
        self.folder = frames.folder
        self.row_ids = [column]
        self.warnings = frames.warnings
        self.format = frames.format
        self._single = {column, label, FAULTS, *of_clip}
        self.is_in_memory = frames.is_in_memory
        fields = [field for field in frames.schema if field.name != FAULTS]
        self.schema = pa.schema(
            [
                *(f if f.name in self._single else pa.field(f.name, pa.large_list(f.type)) for f in fields),
                (FAULTS, pa.string()),
            ]
        )

    def identity(self) -> dict[str, str]:
        return self._frames.identity()

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        return self._frames.named_files()

    def is_reachable(self) -> bool:
        return self._frames.is_reachable()

    def source_of(self, row: int) -> str:
        return f"the clip from {self._frames.source_of(int(self._starts[row]))}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        wanted = [name for name in columns if name in self._frames.schema.names]
        batches = self._frames.read(int(self._starts[start]), int(self._starts[stop]), wanted, _FRAMES_AT_ONCE)
        held = []
        count = 0
        for batch in batches:
            held.append(batch)
            count += batch.num_rows
            end = int(self._starts.searchsorted(self._starts[start] + count, "right")) - 1
            if end > start:
                offsets = self._starts[start : end + 1] - self._starts[start]
                frames = joined(held)
                yield self._as_clips(frames.slice(0, offsets[-1]), offsets, columns)
                held = [frames.slice(offsets[-1])]
                count = count - offsets[-1]
                start = end

    def _as_clips(self, frames: pa.RecordBatch, offsets: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        clips = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)).tolist()
        faults = dict[int, str]()
        if self._label in columns:
            labels = frames[self._label]
            for frame in () if pa.types.is_nested(labels.type) else _changes(labels):
                if clips[frame] == clips[frame - 1]:
                    faults[clips[frame]] = "its frames differ in their label, and a clip has one"
        for frame in np.flatnonzero(frames[FAULTS].is_valid())[::-1] if FAULTS in frames.schema.names else ():
            faults[clips[frame]] = f"frame {frame - offsets[clips[frame]]}: {frames[FAULTS][frame]}"
        firsts = rows_at(frames, offsets[:-1])
        arrays = {
            name: firsts[name] if name in self._single else pa.LargeListArray.from_arrays(offsets, frames[name])
            for name in columns
            if name != FAULTS
        }
        reasons = pa.array(map(faults.get, range(len(offsets) - 1)), pa.string())
        return pa.record_batch(arrays | {FAULTS: reasons}, pa.schema(map(self.schema.field, [*arrays, FAULTS])))


def _changes(values: pa.Array) -> np.ndarray:
    """The positions whose value is not that before them."""
    codes = np.asarray(values.dictionary_encode(null_encoding="encode").indices)
    return np.flatnonzero(np.diff(codes)) + 1


def _starts(frames: Source, column: str) -> np.ndarray:
    """The first frame of each clip, and then the number of frames."""
    if column not in frames.schema.names or pa.types.is_nested(frames.schema.field(column).type):
        raise JobRefused(f"--clip-id: the data has no column {column!r} of single numbers or names")
    starts = []
    ids = []
    row = 0
    try:
        for batch in frames.read(0, frames.rows, [column], _FRAMES_AT_ONCE):
            firsts = np.append(0, _changes(batch[column]))
            starts.append(row + firsts)
            ids.append(batch[column].take(firsts))
            row += batch.num_rows
    except JobFailed as error:
        raise JobRefused(str(error)) from error
    kept = np.append(0, _changes(every := pa.concat_arrays(ids)))
    counts = pc.value_counts(every.take(kept))
    if every.null_count:
        raise JobRefused(f"--clip-id: column {column!r} is null in some rows")
    if len(counts) < len(kept):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"]
        raise JobRefused(
            f"--clip-id: the frames of {repeated} do not follow one another; sort by {column!r} and by time"
        )
    return np.append(np.concatenate(starts)[kept], frames.rows)
