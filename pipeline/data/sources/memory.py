"""Data handed over from Python. It stays with the driver, which sends the workers their batches."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from pipeline.data.arrow.batches import rows_within
from pipeline.data.arrow.python_values import PATH, as_table
from pipeline.data.arrow.schemas import conformed, joined, plain_schema
from pipeline.data.sources.base import Source
from pipeline.data.sources.bookmark import Bookmark
from pipeline.data.sources.files import HASHED_BYTES, Folder, spread
from pipeline.errors import JobFailed, JobRefused
from pipeline.job.given import InMemory

_HASHED_DATASET_ROWS = 256
_HASHED_PIECES = 64
_SCAN_SHARE = 8  # Arrow queues some forty batches of a scan, so they are this much smaller than others


class MemorySource(Source):
    is_in_memory = True

    def __init__(self, given: InMemory) -> None:
        self.folder = Folder(os.getcwd(), os.getcwd())
        self._bookmark = Bookmark()
        try:
            if (table := as_table(given.value)) is not None:
                given.value = table
            if not isinstance(given.value, pa.Table) and not hasattr(given.value, "scanner"):
                given.value = _spooled(given.value)  # kept, since a stream gives its rows once and a job may resume
            self._given, self.schema = given, plain_schema(given.value.schema)
            self.rows = given.value.num_rows if isinstance(given.value, pa.Table) else given.value.count_rows()
        except (OSError, ValueError, TypeError, pa.ArrowException) as error:
            raise JobRefused(f"cannot read the data, {given}: {error}") from error
        self.row_ids = [PATH] * (self.schema.names == [PATH])

    def identity(self) -> dict[str, str]:
        data = self._given.value
        digest = hashlib.sha256()
        if not isinstance(data, pa.Table):  # a Dataset can only be read from its start
            if hasattr(data, "files"):
                digest.update(repr([info.size for info in data.filesystem.get_file_info(data.files)]).encode())
            ranges = [(0, min(self.rows, _HASHED_DATASET_ROWS))]
        elif data.nbytes <= HASHED_BYTES:
            ranges = [(0, self.rows)]
        else:
            length = max(self.rows * HASHED_BYTES // data.nbytes // _HASHED_PIECES, 1)
            ranges = [(start, start + length) for start in spread(self.rows - length + 1, _HASHED_PIECES).tolist()]
        for start, stop in ranges:
            digest.update(joined(list(self.read(start, stop, self.schema.names, _HASHED_DATASET_ROWS))).serialize())
        return {"the table": digest.hexdigest()}

    def is_reachable(self) -> bool:
        return self._given.value is not None

    def source_of(self, row: int) -> str:
        return f"{self._given}, row {row}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        data = self._given.value
        schema = pa.schema(map(self.schema.field, columns))

        def scan() -> Iterator[pa.RecordBatch]:
            # Without threads, a scan that is left unfinished reads all the rest before it closes.
            options = {"columns": list(columns), "batch_readahead": 1, "fragment_readahead": 1, "use_threads": True}
            row_bytes = data.head(1, batch_size=1, **options).nbytes
            yield from data.to_batches(batch_size=rows_within(row_bytes * _SCAN_SHARE, batch_rows), **options)

        try:
            if isinstance(data, pa.Table):
                batches = data.slice(start, stop - start).select(columns).to_batches()
            else:
                batches = self._bookmark.read(start, stop, tuple(columns), 0, scan)
            for batch in batches:
                yield conformed(batch, schema, {})
        except (OSError, ValueError, pa.ArrowException) as error:
            raise JobFailed(f"cannot read the data, {self._given}: {error}") from error


def _spooled(stream: Any) -> pa.Table:
    """A stream as a table that is mapped from a temporary file, so that it may be larger than memory."""
    reader = pa.RecordBatchReader.from_stream(stream)
    with tempfile.NamedTemporaryFile(prefix="circleval-", suffix=".arrows") as file:
        with pa.OSFile(file.name, "wb") as sink, pa.ipc.new_stream(sink, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
        return pa.ipc.open_stream(pa.memory_map(file.name)).read_all()
