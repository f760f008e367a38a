"""Reads any range of a text file's lines, without reading the lines before it."""

import codecs
import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.batches import runs
from pipeline.data.arrow.schemas import plain_schema, unified
from pipeline.data.sources.base import Request
from pipeline.data.sources.table_files import Contents, TableFiles

_BLOCK_CHARACTERS = 1 << 20


class Lines:
    """A file's lines from `offset` on. `position` is the offset and the number of the next one."""

    def __init__(self, file: pa.NativeFile, offset: int, number: int, remedy: str = "save it as UTF-8") -> None:
        if not offset and file.read_at(len(codecs.BOM_UTF8), 0) == codecs.BOM_UTF8:
            offset = len(codecs.BOM_UTF8)
        file.seek(offset)
        self._text = io.TextIOWrapper(file, "utf-8", newline="")
        self.position = (offset, number)
        self._remedy = remedy

    def __iter__(self) -> Iterator[str]:
        try:
            for line in self._text:
                self.position = (self.position[0] + len(line.encode()), self.position[1] + 1)
                yield line
        except UnicodeDecodeError:
            raise ValueError(f"it is not UTF-8 text; {self._remedy}") from None


@dataclass(frozen=True)
class _Index:
    starts: list[tuple[int, int]]
    """For each block, the position at which to start reading for its first row."""
    lines: Array
    """The line number of each row."""


class LineFiles(TableFiles):
    """Text files of rows.

    One pass over a file counts its rows and settles its types, and workers then seek to their rows.
    """

    @abstractmethod
    def table(self, texts: Sequence[str]) -> pa.RecordBatch:
        """Raises ValueError."""

    def texts(self, lines: Lines) -> Iterator[tuple[int, str]]:
        """Each row's first line and its text. It reads no line beyond the row that it gives."""
        return ((lines.position[1] - 1, line.rstrip("\r\n")) for line in lines if line.strip())

    def _blocks(self, lines: Lines) -> Iterator[tuple[list[int], pa.RecordBatch]]:
        for block in runs(self.texts(lines), lambda row: len(row[1]), _BLOCK_CHARACTERS):
            numbers, texts = map(list, zip(*block))
            if any("\0" in text for text in texts):
                raise ValueError("it is not UTF-8 text; save it as UTF-8")
            try:
                yield numbers, self.table(texts)
            except ValueError as error:
                raise ValueError(f"lines {numbers[0]:,} to {numbers[-1]:,}: {error}") from None

    def survey(self, name: str, request: Request) -> Contents:
        schema = pa.schema([])
        numbers = []
        with self.folder.open(name) as file:
            starts = [(lines := Lines(file, 0, 1)).position]
            for block_lines, table in self._blocks(lines):
                starts.append(lines.position)
                numbers.append(np.array(block_lines, np.uint32))
                schema = unified(schema, plain_schema(table.schema))
        return Contents(schema, list(map(len, numbers)), _Index(starts, np.fromiter(chain(*numbers), np.uint32)))

    def scan(self, name: str, notes: Any, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        with self.folder.open(name) as file:
            for _, table in self._blocks(Lines(file, *notes.starts[block])):
                yield table.select([column for column in columns if column in table.schema.names])

    def place_of(self, row: int, notes: _Index) -> str:
        return f"line {notes.lines[row]}"
