"""NumPy's `.npy` and `.npz`. Headers are parsed and rows streamed here, so no pickle is ever loaded."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.tensor_columns import fixed_column, shaped_cell, shaped_type
from pipeline.data.forms import Form
from pipeline.data.sources.base import Request, Source, check_sample_size, source_format
from pipeline.data.sources.sample_files import FileColumn, folder_of_samples
from pipeline.data.sources.table_files import Contents, TableFiles
from pipeline.errors import JobRefused

_SLAB_BYTES = 64 << 20
_SINGLE = "input"


@dataclass(frozen=True)
class Header:
    shape: Shape
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int

    @classmethod
    def read(cls, file: IO[bytes], size: int) -> "Header":
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        try:
            header = cls(*parse(file), file.tell())
        except (SyntaxError, TokenError, TypeError) as error:
            raise ValueError("its header is damaged") from error
        if header.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded; save arrays of numbers")
        if header.dtype.kind not in "biufcSU":
            raise ValueError(f"it holds {header.dtype}; save plain arrays of numbers")
        needed = header.offset + math.prod(header.shape) * header.dtype.itemsize
        if size < needed or min(header.shape, default=0) < 0:
            raise ValueError(f"it is cut short: the shape {list(header.shape)} takes {needed:,} bytes, not {size:,}")
        if size > needed:
            raise ValueError("it goes on after its array, as when `numpy.save` is called twice; save one array")
        return header

    def empty(self) -> Array:
        return np.empty((0, *self.shape[1:]), self.dtype)

    def read_rows(self, file: IO[bytes], start: int, stop: int) -> Array:
        sample = self.shape[1:]
        width = self.dtype.itemsize
        count = stop - start
        elements = math.prod(sample)

        def run(first: int, length: int) -> bytes:
            file.seek(self.offset + first * width)
            return file.read(length * width)

        if self.is_fortran and count < self.shape[0]:
            content = b"".join(run(element * self.shape[0] + start, count) for element in range(elements))
        else:
            content = run(start * elements, count * elements)
        return np.frombuffer(content, self.dtype).reshape((count, *sample), order="F" if self.is_fortran else "C")


@source_format("npz", suffixes=("npz",))
class NumpyFiles(TableFiles):
    """The first axis is the rows. Each array of an `.npz` is a column."""

    damage = (*TableFiles.damage, zipfile.BadZipFile, zlib.error, RuntimeError)

    def survey(self, name: str, request: Request) -> Contents:
        with self._arrays(name) as arrays:
            headers = {column: Header.read(file, size) for column, (file, size) in arrays.items()}
        headers = _of_one_length({column: header for column, header in headers.items() if header.shape}, request)
        for header in headers.values():
            check_sample_size(header.shape[1:], header.dtype.itemsize, request.max_sample_bytes)
        schema = pa.schema({column: fixed_column(header.empty()).type for column, header in headers.items()})
        rows = next(iter(headers.values())).shape[0]
        first = next(iter(headers.values()))
        if name.lower().endswith(".npz"):
            return Contents(schema, [rows], (headers, rows))  # a compressed member can only be read from its start
        step = _slab_rows([first])
        return Contents(schema, [min(step, rows - start) for start in range(0, rows, step)], (headers, step))

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        headers, block_rows = notes
        headers = {column: headers[column] for column in columns if column in headers} or headers
        total = next(iter(headers.values())).shape[0]
        # In Fortran order each read costs a pass over the whole array, so it takes as many rows as it may.
        most = _slab_rows(list(headers.values()))
        rows = most if any(header.is_fortran for header in headers.values()) else min(rows, most)
        with self._arrays(name) as arrays:
            for start in range(block * block_rows, total, rows):
                stop = min(start + rows, total)
                parts = {column: header.read_rows(arrays[column][0], start, stop) for column, header in headers.items()}
                yield pa.record_batch({column: fixed_column(part) for column, part in parts.items()})

    @contextmanager
    def _arrays(self, name: str) -> Iterator[dict[str, tuple[IO[bytes], int]]]:
        """Each array's open file and its size."""
        with ExitStack() as stack:
            file = stack.enter_context(self.folder.open(name))
            if not name.lower().endswith(".npz"):
                yield {_SINGLE: (file, file.size())}
                return
            archive = stack.enter_context(zipfile.ZipFile(file))
            yield {
                member.filename.removesuffix(".npy"): (stack.enter_context(archive.open(member)), member.file_size)
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }


def _slab_rows(headers: Sequence[Header]) -> int:
    row_bytes = sum(math.prod(header.shape[1:]) * header.dtype.itemsize for header in headers)
    return max(_SLAB_BYTES // max(row_bytes, 1), 1)


def _of_one_length(headers: dict[str, Header], request: Request) -> dict[str, Header]:
    """An archive with a training and a test set gives the one whose arrays the job names."""
    if not headers:
        raise ValueError("it holds no array with rows")
    job = request.job
    named = {
        job.label,
        *job.side_columns,
        *(column for model in request.models for column in model.spec.input.values()),
    }
    lengths = {header.shape[0] for header in headers.values()}
    if len(lengths) > 1:
        forms = [Form.of(spec) for spec in request.inputs]
        fitting = {column for column, header in headers.items() if any(f.accepts_rows(header.shape) for f in forms)}
        lengths = {header.shape[0] for column, header in headers.items() if column in (named & {*headers} or fitting)}
        if not lengths & {header.shape[0] for column, header in headers.items() if column != job.label}:
            lengths = set()  # the labels alone are no data set
    if len(lengths) != 1:
        shapes = ", ".join(f"{column} {list(header.shape)}" for column, header in headers.items())
        raise ValueError(f"its arrays differ in length ({shapes}); name some of one length with --input and --label")
    return {column: header for column, header in headers.items() if header.shape[0] in lengths}


@dataclass(frozen=True)
class _SampleCell:
    dtype: np.dtype[Any]

    def __call__(self, content: bytes, name: str) -> Any:
        header = Header.read(io.BytesIO(content), len(content))
        values = np.frombuffer(content, header.dtype, offset=header.offset)
        return shaped_cell(values.reshape(header.shape, order="F" if header.is_fortran else "C"), self.dtype)


@source_format("npy", suffixes=("npy",), magic=(b"\x93NUMPY",))
def open_npy(request: Request) -> Source:
    """A file is one sample if the model takes it whole and not its rows, or if all files have just one row."""
    files = request.files
    for index in np.flatnonzero(files.sizes)[:1].tolist():
        try:
            with files.folder.open(files.name(index)) as file:
                header = Header.read(file, file.size())
        except (OSError, ValueError) as error:
            raise JobRefused(f"cannot read {files.folder.path_of(files.name(index))}: {error}") from error
        forms = [Form.of(spec) for spec in request.inputs]
        are_single_rows = header.shape[:1] == (1,) and len(files) > 1 and (files.sizes == files.sizes[0]).all()
        if any(
            form.accepts(header.shape) and (are_single_rows or not form.accepts_rows(header.shape)) for form in forms
        ):
            column = FileColumn(files.names, pa.field(_SINGLE, shaped_type(header.dtype)), _SampleCell(header.dtype))
            return folder_of_samples(request, column)
    return NumpyFiles(request)
