"""Batches that are bounded by their rows, by their bytes, and by the pixels that their images decode to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from pipeline.data.arrow.audio import is_audio, sample_count
from pipeline.data.arrow.columns import encoded_cells, holds_encoded
from pipeline.data.arrow.images import pixel_count
from pipeline.data.arrow.schemas import joined

T = TypeVar("T")

READ_BYTES = 16 << 20
"""A source reads so many bytes at a time, or one row if that is larger."""
_COSTLY_COPY_BYTES = 1 << 20
_SAMPLES_IN_A_PIXEL = 8


def runs(items: Iterable[T], weight: Callable[[T], int], limit: int | None = None) -> Iterator[list[T]]:
    """Consecutive items. A run ends with the one that brings it to `limit`, by default `READ_BYTES`."""
    run = list[T]()
    total = 0
    for item in items:
        run.append(item)
        if (total := total + weight(item)) >= (limit or READ_BYTES):
            yield run
            run = []
            total = 0
    if run:
        yield run


def rows_within(row_bytes: float, most: int) -> int:
    return max(1, min(most, int(READ_BYTES / max(row_bytes, 1))))


def halved(batch: pa.RecordBatch, limit: int | None = None) -> Iterator[pa.RecordBatch]:
    """Slices of at most `limit` bytes, or of one row."""
    if batch.num_rows > 1 and batch.nbytes > (limit or READ_BYTES):
        yield from halved(batch.slice(0, batch.num_rows // 2), limit)
        yield from halved(batch.slice(batch.num_rows // 2), limit)
    else:
        yield batch


def resized(batches: Iterable[pa.RecordBatch], rows: int, fed_bytes: int = 0) -> Iterator[pa.RecordBatch]:
    """Regroups the batches to that many rows.

    A batch gets fewer rows if its size would pass both `READ_BYTES` and `fed_bytes`, the size of the model inputs that
    are made from it.
    """
    held = list[pa.RecordBatch]()
    count = 0
    size = 0
    limit = max(READ_BYTES, fed_bytes)
    for batch in batches:
        # One short piece would otherwise put all that follow out of step, and joining them copies them.
        if held and count + batch.num_rows > rows <= 2 * batch.num_rows and batch.nbytes > _COSTLY_COPY_BYTES:
            yield joined(held)
            held = []
            count = 0
            size = 0
        while batch.num_rows:
            piece = next(halved(batch.slice(0, rows - count), limit))
            if held and size + piece.nbytes > limit:
                yield joined(held)
                held = []
                count = 0
                size = 0
            held.append(piece)
            batch = batch.slice(piece.num_rows)
            count = count + piece.num_rows
            size = size + piece.nbytes
            if count == rows or 2 * size > limit:
                yield joined(held)
                held = []
                count = 0
                size = 0
    if held:
        yield joined(held)


def by_pixels(batch: pa.RecordBatch, columns: Sequence[str], limit: int) -> Iterator[pa.RecordBatch]:
    """Slices whose images and sounds in those columns have about `limit` pixels at most, as their headers tell."""
    encoded = [encoded_cells(batch[name]) for name in columns if holds_encoded(batch.schema.field(name).type)]
    counts = [sum(map(_decoded_size, filter(None, cells))) for cells in zip(*encoded)]
    start = 0
    for length in map(len, runs(counts, int, limit)) if counts else [batch.num_rows]:
        yield batch.slice(start, length)
        start += length


def _decoded_size(content: bytes) -> int:
    """The size of a decoded file, counted in pixels.

    A pixel is held as several wide numbers, and an audio sample as one float.
    """
    return sample_count(content) // _SAMPLES_IN_A_PIXEL if is_audio(content, is_expected=True) else pixel_count(content)
