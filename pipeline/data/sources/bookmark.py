"""Reading ranges out of a stream that can only start at a few places."""

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass
class _Place:
    stream: Hashable
    batches: Iterator[pa.RecordBatch]
    row: int
    unread: pa.RecordBatch | None = None
    """The rest of the last batch that was read. It starts at `row`."""


class Bookmark:
    """Keeps a stream open between reads, so that a worker decodes a huge row group once and not once a shard."""

    def __init__(self) -> None:
        # A driver that sends workers their batches has several reads going at once, in threads.
        self._places: list[_Place] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bookmark, ()

    def read(
        self, start: int, stop: int, stream: Hashable, seam: int, scan: Callable[[], Iterator[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop` of the stream so named, which `scan` opens afresh at the row `seam`."""
        place = self._take(stream, range(seam, start + 1)) or _Place(stream, scan(), seam)
        while place.row < stop:
            batch = next(place.batches, None) if place.unread is None else place.unread
            if batch is None:
                raise ValueError("it ends before its last row")
            first, last = max(start - place.row, 0), min(stop - place.row, batch.num_rows)
            place.row, place.unread = place.row + last, batch.slice(last) if last < batch.num_rows else None
            if first < last:
                yield batch.slice(first, last - first)
        with self._lock:
            self._places.append(place)

    def _take(self, stream: Hashable, rows: range) -> _Place | None:
        """The furthest place among `rows`. If there is none, the work has moved on, and all are closed."""
        with self._lock:
            usable = [place for place in self._places if place.stream == stream and place.row in rows]
            best = max(usable, key=lambda place: place.row, default=None)
            self._places = [place for place in self._places if best is not None and place is not best]
            return best
