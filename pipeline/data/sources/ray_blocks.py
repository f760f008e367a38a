"""A Ray Dataset. Its blocks stay in Ray's object store, from which each worker takes those that it needs."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.schemas import conformed, plain_schema, unified
from pipeline.data.sources.base import Source
from pipeline.data.sources.digest import RowDigest
from pipeline.data.sources.files import Folder
from pipeline.errors import JobFailed, JobRefused, cause_of
from pipeline.job.given import InMemory

_HASHED_ROWS = 64


def is_ray_dataset(given: object) -> bool:
    return hasattr(given, "to_arrow_refs")


def _outline(block: pa.Table) -> tuple[int, pa.Schema]:
    return block.num_rows, plain_schema(block.schema)


class RayBlocks(Source):
    is_in_memory = True
    format = "a Ray Dataset"

    def __init__(self, given: InMemory) -> None:
        import ray

        self._name = str(given)
        self.folder = Folder(os.getcwd(), os.getcwd())
        try:
            options = given.value.context.execution_options
            was_ordered, options.preserve_order = options.preserve_order, True  # or rows would change their numbers
            try:
                blocks = given.value.to_arrow_refs()
            finally:
                options.preserve_order = was_ordered
            outlines = ray.get(list(map(ray.remote(num_cpus=0)(_outline).remote, blocks)))
            self.schema = pa.schema([])
            for rows, schema in outlines:
                self.schema = unified(self.schema, schema) if rows else self.schema
        except Exception as error:  # the user's own steps may raise anything
            raise JobRefused(f"cannot read the data, {given}: {cause_of(error)}") from error
        self._blocks: list[Any] = [block for block, (rows, _) in zip(blocks, outlines) if rows]
        self._starts = np.cumsum([0, *(rows for rows, _ in outlines if rows)])
        self.rows = int(self._starts[-1])

    def seams(self) -> list[int]:
        return list(self._starts.tolist())

    def identity(self) -> dict[str, str]:
        digest = RowDigest()
        for batch in self.read(0, min(self.rows, _HASHED_ROWS), self.schema.names, _HASHED_ROWS):
            digest.add(batch)
        return {"the table": str(digest.value())}

    def is_reachable(self) -> bool:
        return True

    def source_of(self, row: int) -> str:
        return f"{self._name}, row {row}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        import ray

        schema = pa.schema(map(self.schema.field, columns))
        while start < stop:
            index = int(self._starts.searchsorted(start, "right")) - 1
            end = min(stop, int(self._starts[index + 1]))
            try:
                block = ray.get(self._blocks[index])
            except ray.exceptions.RayError as error:
                raise JobFailed(f"Ray has lost a block of the data, {self._name}: {cause_of(error)}") from error
            for batch in block.slice(start - self._starts[index], end - start).to_batches(batch_rows):
                yield conformed(batch, schema, {})
            start = end
