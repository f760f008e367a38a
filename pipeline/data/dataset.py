"""A data set as the rest of the pipeline sees it: numbered rows, any range of which can be streamed."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from pipeline.errors import JobRefused
from pipeline.job.spec import Job
from pipeline.location import filesystem_of


@dataclass(frozen=True)
class DataFile:
    location: str
    name: str
    size: int
    row_groups: tuple[int, ...]


@dataclass(frozen=True)
class DataSet:
    """Made by the driver from metadata, and pickled to the workers."""

    files: Sequence[DataFile]
    schema: pa.Schema

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(sum(file.row_groups) for file in self.files)]

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def seams(self) -> list[int]:
        """The rows at which reading starts cheaply, in order."""
        return [0, *itertools.accumulate(rows for file in self.files for rows in file.row_groups)]

    def identity(self) -> dict[str, Any]:
        """JSON that changes when the data does, but not when it is only moved."""
        return {file.name: [file.size, sum(file.row_groups)] for file in self.files}

    def is_reachable(self) -> bool:
        """Whether this process can read the data."""
        filesystem, path = filesystem_of(self.files[0].location)
        return bool(filesystem.get_file_info(path).size == self.files[0].size)

    def source_of(self, row: int) -> str:
        """Where a row is, in words for an error."""
        index = bisect.bisect_right(self._starts, row) - 1
        return f"{self.files[index].name}, row {row - self._starts[index]}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop` in order, in batches of at most `batch_rows`."""
        for file, position in zip(self.files, self._starts):
            for group, rows in enumerate(file.row_groups):
                if position < stop and position + rows > start:
                    filesystem, path = filesystem_of(file.location)
                    with pq.ParquetFile(path, filesystem=filesystem) as reader:
                        at = position
                        for batch in reader.iter_batches(batch_rows, [group], list(columns), use_threads=False):
                            first, last = max(start - at, 0), min(stop - at, batch.num_rows)
                            if first < last:
                                yield batch.slice(first, last - first)
                            at += batch.num_rows
                position += rows


def open_dataset(job: Job) -> DataSet:
    filesystem, path = filesystem_of(job.data)
    info = filesystem.get_file_info(path)
    if not info.is_file:
        raise JobRefused(f"there is no data file at {job.data}")
    with pq.ParquetFile(path, filesystem=filesystem) as reader:
        groups = tuple(reader.metadata.row_group(index).num_rows for index in range(reader.num_row_groups))
        return DataSet([DataFile(job.data, info.base_name, info.size, groups)], reader.schema_arrow)
