"""Reads Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.arrow.batches import rows_within
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.table_files import Contents, TableFiles
from pipeline.data.sources.table_formats import refuse_table_formats

_READ_BUFFER_BYTES = 1 << 20
_LARGE_PAGE_BYTES = 256 << 20
_VALUE_BYTES = 16
"""Even a byte in a list is decoded as an int32 with two levels, into buffers that grow by doubling."""
_INT96_UNIT = "us"
"""Spark's own. Nanoseconds wrap outside the years 1677 to 2262."""


class ParquetFiles(TableFiles):
    def survey(self, name: str, request: Request) -> Contents:
        with self.folder.open(name) as file:
            reader = pq.ParquetFile(file, coerce_int96_timestamp_unit=_INT96_UNIT)
            metadata = reader.metadata
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            for chunk in (chunk for chunk in map(_with_large_page, groups) if chunk is not None):
                self.warnings = [
                    f"{name} stores {chunk.path_in_schema!r} in a page of {_dictionary_bytes(chunk) / 1e6:,.0f} MB, "
                    "which takes each worker twice that; write it with use_dictionary=False and write_batch_size=1"
                ]
            return Contents(reader.schema_arrow, [group.num_rows for group in groups])

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        with self.folder.open(name) as file:
            # With a buffer and no pre-buffering, pages are read as they are needed and not a row group at a time.
            reader = pq.ParquetFile(
                file,
                buffer_size=_READ_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=_INT96_UNIT,
            )
            for group in range(block, reader.num_row_groups):
                chunks = _chunks_of(stored := reader.metadata.row_group(group), columns)
                size = sum(max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES) for chunk in chunks)
                most = rows_within(size / max(stored.num_rows, 1), rows)
                # A dictionary hides how large its values are, so the first row, and then each batch, sizes the next.
                first = 1 if any(chunk.physical_type == "BYTE_ARRAY" for chunk in chunks) else most
                for batch in reader.iter_batches(first, [group], list(columns), use_threads=False):
                    reader.reader.set_batch_size(rows_within(batch.nbytes / max(batch.num_rows, 1), most))
                    yield batch


def _with_large_page(group: pq.RowGroupMetaData) -> pq.ColumnChunkMetaData | None:
    """A page is decoded whole. The footer tells only a dictionary's size; pyarrow puts up to 1,024 images there."""
    chunks = map(group.column, range(group.num_columns if group.total_byte_size > _LARGE_PAGE_BYTES else 0))
    return next((chunk for chunk in chunks if _dictionary_bytes(chunk) > _LARGE_PAGE_BYTES), None)


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    return int(chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset))


def _chunks_of(group: pq.RowGroupMetaData, columns: Sequence[str]) -> list[pq.ColumnChunkMetaData]:
    wanted = set(columns)
    chunks = map(group.column, range(group.num_columns))
    return [chunk for chunk in chunks if wanted & {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]}]


@source_format("parquet", suffixes=("parquet", "parq", "pq"), magic=(b"PAR1",))
def open_parquet(request: Request) -> ParquetFiles:
    refuse_table_formats(request.files)
    return ParquetFiles(request)
