"""Arrow IPC: the file format, which Feather is, and the stream format, which Hugging Face `datasets` saves."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.batches import READ_BYTES, halved
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.table_files import Contents, TableFiles

_FILE_MAGIC = b"ARROW1"
# `datasets` leaves the results of `map` and `filter` beside the rows that they came from.
_DATASETS_CACHE = r"(^|/)cache-[0-9a-f]{16}[_a-z0-9]*\.arrow$"


class IpcFiles(TableFiles):
    _met_compression = False
    """The driver finds out from the first rows, before it sends the source to the workers."""

    def survey(self, name: str, request: Request) -> Contents:
        with self._reader(name, None) as (reader, _):
            schema = reader.schema
        with self._reader(name, []) as (reader, _):
            rows = [batch.num_rows for batch in _batches(reader, 0)]
            return Contents(schema, rows if isinstance(reader, pa.RecordBatchFileReader) else [sum(rows)], schema.names)

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        wanted = set(columns)
        touched = 0
        fields = [index for index, column in enumerate(notes) if column in wanted]
        # Arrow copies the fields that it is asked to pick, even from a mapped file.
        picks = self._met_compression or not self.folder.is_local
        with self._reader(name, fields if picks else None) as (reader, mapping):
            for batch in _batches(reader, block):
                if not picks:
                    self._met_compression |= not _is_mapped(batch)
                    batch = batch.select(fields)
                batch.validate(full=True)  # Arrow trusts the offsets in a file
                for piece in halved(batch):
                    yield piece
                    if mapping and (touched := touched + piece.nbytes) > READ_BYTES:
                        mapping.madvise(mmap.MADV_DONTNEED)  # else all pages that were read count as our memory
                        touched = 0

    @contextmanager
    def _reader(self, name: str, fields: list[int] | None) -> Iterator[tuple[Any, mmap.mmap | None]]:
        """A reader of the fields at those positions, or of all. For none, it reads one that is likely to be small."""
        # Mapped, even one huge batch takes no memory of our own.
        mapping = _mapped(self.folder.path_of(name)) if self.folder.is_local else None
        with pa.BufferReader(mapping) if mapping else self.folder.open(name) as file:
            opener = pa.ipc.open_file if file.read_at(len(_FILE_MAGIC), 0) == _FILE_MAGIC else pa.ipc.open_stream
            if fields == []:
                file.seek(0)
                kinds = opener(file).schema.types
                fields = [index for index, kind in enumerate(kinds) if pa.types.is_primitive(kind)][:1]
            file.seek(0)
            yield opener(file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)), mapping


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _is_mapped(batch: pa.RecordBatch) -> bool:
    return not any(buffer.is_mutable for column in batch.columns for buffer in column.buffers() if buffer)


def _batches(reader: Any, first: int) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        yield from map(reader.get_batch, range(first, reader.num_record_batches))
    else:
        yield from reader


@source_format("arrow", suffixes=("arrow", "arrows", "feather", "ipc"), magic=(_FILE_MAGIC,))
def open_ipc(request: Request) -> IpcFiles:
    files = request.files
    if not files.is_single:
        files = files.where(pc.invert(pc.match_substring_regex(files.names, _DATASETS_CACHE)))
    return IpcFiles(replace(request, files=files))
