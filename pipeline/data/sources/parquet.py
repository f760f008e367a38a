"""Parquet."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.table_files import Contents, TableFiles
from pipeline.data.sources.table_formats import refuse_table_formats

_READ_BUFFER_BYTES = 1 << 20


class ParquetFiles(TableFiles):
    def survey(self, name: str, request: Request) -> Contents:
        with self.folder.open(name) as file:
            reader = pq.ParquetFile(file)
            metadata = reader.metadata
            groups = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
            return Contents(reader.schema_arrow, groups)

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        with self.folder.open(name) as file:
            # With a buffer and no pre-buffering, pages are read as they are needed and not a row group at a time.
            reader = pq.ParquetFile(
                file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            for group in range(block, reader.num_row_groups):
                yield from reader.iter_batches(rows, [group], list(columns), use_threads=False)


@source_format("parquet", suffixes=("parquet", "parq", "pq"), magic=(b"PAR1",))
def open_parquet(request: Request) -> ParquetFiles:
    refuse_table_formats(request.files)
    return ParquetFiles(request)
