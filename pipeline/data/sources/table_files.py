"""The base of the formats in which a file holds many rows."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import conformed, plain_schema, unified
from pipeline.data.sources.base import MARKERS, Request, Source
from pipeline.data.sources.bookmark import Bookmark
from pipeline.data.sources.files import Folder
from pipeline.errors import JobFailed, JobRefused

_LFS_POINTER = b"version https://git-lfs"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Contents:
    schema: pa.Schema
    blocks: Sequence[int]
    """The rows in each stretch that can be read without those before it."""
    notes: Any = None
    """Whatever else `scan` needs to know about the file."""


class TableFiles(Source):
    """Files in name order as one table, with a column for each Hive partition."""

    damage: tuple[type[Exception], ...] = (OSError, ValueError, EOFError, pa.ArrowException)
    """The exceptions that the format's library raises on a damaged file."""

    @abstractmethod
    def survey(self, name: str, request: Request) -> Contents: ...

    @abstractmethod
    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Reads from `block` to the end of the file, about `rows` at a time. It skips `columns` that the file lacks."""

    def __init__(self, request: Request) -> None:
        files = request.files
        self.folder = request.files.folder
        self._bookmark = Bookmark()
        if not files.is_single:
            files = files.where(pc.invert(pc.match_substring_regex(files.names, MARKERS)))
        files = files.where(files.sizes > 0)
        names = files.names.to_pylist()
        blocks = []
        self.notes = []
        self.schema = previous = pa.schema([])
        for name, contents in zip(names, self.folder.map(partial(self._surveyed, request=request), names)):
            blocks.append(contents.blocks)
            self.notes.append(contents.notes)
            if sum(contents.blocks) and not contents.schema.equals(previous, check_metadata=True):
                self._admit(name, previous := contents.schema)
        self.files, self.schema = files, pa.schema([*self.schema, *_partition_fields(names, self.schema)])
        self._block_starts = np.cumsum([0, *chain.from_iterable(blocks)])
        self._first_blocks = np.cumsum([0, *map(len, blocks)])
        self._file_starts = self._block_starts[self._first_blocks]
        self.rows = int(self._block_starts[-1])

    def _surveyed(self, name: str, request: Request) -> Contents:
        try:
            return self.survey(name, request)
        except self.damage as error:
            cause = "it is a Git LFS pointer; fetch it with `git lfs pull`" if self._is_pointer(name) else error
            raise JobRefused(f"cannot read {self.folder.path_of(name)}: {cause}") from error

    def _is_pointer(self, name: str) -> bool:
        with suppress(OSError), self.folder.open(name) as file:
            return bool(file.read(len(_LFS_POINTER)) == _LFS_POINTER)
        return False

    def _admit(self, name: str, schema: pa.Schema) -> None:
        try:
            self.schema = unified(self.schema, plain_schema(schema))
        except ValueError as error:
            raise JobRefused(f"{self.folder.path_of(name)} does not fit into the data set: {error}") from error

    def seams(self) -> list[int]:
        return list(dict.fromkeys(self._block_starts.tolist()))

    def identity(self) -> dict[str, str]:
        return self.files.identity()

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        return [(self.folder, self.files.names)]

    def is_reachable(self) -> bool:
        return self.files.are_reachable()

    def source_of(self, row: int) -> str:
        index = _containing(self._file_starts, row)
        return f"{self.files.name(index)}, {self.place_of(row - int(self._file_starts[index]), self.notes[index])}"

    def place_of(self, row: int, notes: Any) -> str:
        """Where a row is within its file."""
        return f"row {row}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.schema.field, columns))
        while start < stop:
            index = _containing(self._file_starts, start)
            block = _containing(self._block_starts, start)
            name = self.files.name(index)
            end = min(stop, int(self._file_starts[index + 1]))
            scan = partial(
                self.scan, name, self.notes[index], block - int(self._first_blocks[index]), columns, batch_rows
            )
            try:
                for batch in self._bookmark.read(start, end, (index, *columns), int(self._block_starts[block]), scan):
                    yield conformed(batch, schema, _partitions(name))
            except self.damage as error:
                kind = OSError if self.folder.may_pass(error) else JobFailed
                raise kind(f"cannot read {self.folder.path_of(name)}: {error}") from error
            start = end


def _containing(starts: Array, row: int) -> int:
    return int(np.searchsorted(starts, row, side="right")) - 1


def _partitions(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _partition_fields(names: Sequence[str], stored: pa.Schema) -> list[pa.Field]:
    is_integer = dict[str, bool]()
    for name in names:
        for key, value in _partitions(name).items():
            is_integer[key] = is_integer.get(key, True) and (value is None or is_plain_integer(value))
    kinds = {key: pa.int64() if integer else pa.string() for key, integer in is_integer.items()}
    return [pa.field(key, kind) for key, kind in kinds.items() if key not in stored.names]


def is_plain_integer(text: str) -> bool:
    """Whether a number would say all that `text` does, which is not so for `007`."""
    return re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) is not None
