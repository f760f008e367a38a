"""ONE's HDF5 layout: the data set `value/N/M` is input M of sample N, either typed or as raw bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.batches import runs
from pipeline.data.arrow.tensor_columns import shaped_cell, shaped_type
from pipeline.data.sources.base import FAULTS, Request, check_sample_size, source_format
from pipeline.data.sources.table_files import Contents, TableFiles
from pipeline.errors import JobRefused

_BLOCK_ROWS = 64
_DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    ValueError,
    KeyError,
    RuntimeError,
    TypeError,
    AttributeError,
    pa.ArrowException,
)


@source_format("hdf5", suffixes=("h5", "hdf5", "hdf"), magic=(b"\x89HDF\r\n\x1a\n",))
class Hdf5Files(TableFiles):
    is_positional = True
    damage = _DAMAGE

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._max_sample_bytes = request.max_sample_bytes

    def survey(self, name: str, request: Request) -> Contents:
        with self._samples(name) as samples:
            if not (rows := len(samples)):
                return Contents(pa.schema([]), [])
            if "0" not in samples or str(rows - 1) not in samples or str(rows) in samples:
                raise ValueError(f"its {rows:,} samples are not numbered from value/0 without gaps")
            is_raw = "rawData" in samples.attrs
            first = samples["0"]
            dtypes = {str(index): None if is_raw else first[str(index)].dtype for index in range(len(first))}
        schema = _schema(dtypes)
        return Contents(schema, [min(_BLOCK_ROWS, rows - start) for start in range(0, rows, _BLOCK_ROWS)], dtypes)

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        dtypes = {column: notes[column] for column in columns if column in notes}
        schema = _schema(dtypes)
        with self._samples(name) as samples:
            total = len(samples)
            for start in range(block * _BLOCK_ROWS, total, rows):
                some = range(start, min(start + rows, total))
                for run in runs((_record(samples, row, dtypes, self._max_sample_bytes) for row in some), _bytes_of):
                    yield pa.RecordBatch.from_pylist(run, schema)

    def place_of(self, row: int, notes: Any) -> str:
        return f"value/{row}"

    @contextmanager
    def _samples(self, name: str) -> Iterator[Any]:
        try:
            import h5py
        except ImportError:
            raise JobRefused("reading HDF5 needs h5py: pip install 'circleval[hdf5]'") from None
        with (
            self.folder.open(name) as file,
            h5py.File(self.folder.path_of(name) if self.folder.is_local else file, "r", locking=False) as root,
        ):
            if not isinstance(root.get("value"), h5py.Group):
                raise ValueError("it has no group `value`; samples must lie at value/SAMPLE/INPUT, as ONE writes them")
            yield root["value"]


def _schema(dtypes: dict[str, np.dtype[Any] | None]) -> pa.Schema:
    """A dtype of None stands for raw bytes."""
    kinds = {column: pa.large_binary() if dtype is None else shaped_type(dtype) for column, dtype in dtypes.items()}
    return pa.schema(kinds | {FAULTS: pa.string()})


def _bytes_of(record: dict[str, Any]) -> int:
    return sum(cell[0].nbytes if isinstance(cell, tuple) else len(cell) for cell in record.values())


def _record(samples: Any, row: int, dtypes: dict[str, np.dtype[Any] | None], limit: int) -> dict[str, Any]:
    record = {}
    for column, dtype in dtypes.items():
        try:
            stored = samples[f"{row}/{column}"]
            check_sample_size(stored.shape, stored.dtype.itemsize, limit)
            values = np.asarray(stored[()])
            record[column] = values.tobytes() if dtype is None else shaped_cell(values, dtype)
        except _DAMAGE as error:
            return {FAULTS: f"cannot read input {column}: {error}"}
    return record
