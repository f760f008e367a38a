"""The files of an output folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.tally import Tally

ERROR_SCHEMA = pa.schema({"row": pa.int64(), "source": pa.string(), "reason": pa.string()})


@dataclass(frozen=True)
class ShardOutput:
    index: int
    results: list[pa.Table]
    errors: pa.Table
    tally: Tally


class Store:
    def __init__(self, location: str) -> None:
        self.location = location

    def commit(self, output: ShardOutput) -> None:
        """Errors first; then the results appear at once, with the shard's tally inside."""
        part = f"part-{output.index:06}.parquet"
        if output.errors.num_rows:
            self.write_table(f"errors/{part}", output.errors)
        results = pa.concat_tables(output.results).replace_schema_metadata({"circleval": json.dumps(output.tally)})
        self.write_table(f"results/{part}", results)

    def write_table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink)
        self.write(name, sink.getvalue())

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        path = Path(self.location, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)

    def read(self, name: str) -> bytes:
        return Path(self.location, name).read_bytes()

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """A Parquet file, or a folder of parts."""
        return pq.read_table(Path(self.location, name), columns=columns)
