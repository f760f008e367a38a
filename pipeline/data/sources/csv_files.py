"""CSV and TSV. One pass over a file counts its rows and settles its types; workers then seek to their rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from interpreter.ir.types import Array
from pipeline.data.sources.base import FAULTS, Request, source_format
from pipeline.data.sources.csv_layout import CsvRow, Layout, find_layout, merges_rows, records
from pipeline.data.sources.csv_numbers import Census, as_floats, as_integers, as_truths, is_number
from pipeline.data.sources.lines import Lines
from pipeline.data.sources.table_files import Contents, TableFiles

_LAYOUT_LINES = 200
_BLOCK_CELLS = 1 << 17
_BLOCK_ROWS = 4096
_MISSING = re.compile(r"|[-?.]+|n/?a|null|none|unknown|#n/a", re.IGNORECASE)
_TOTALS = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class _Index:
    layout: Layout
    types: list[pa.DataType]
    decimal: str
    starts: list[tuple[int, int]]
    """For each block, the byte offset and the line number at which to start reading for its first row."""
    lines: Array
    """The line number of each row."""
    prose: frozenset[str]
    """The columns for a tokenizer, to which spaces matter and an empty cell is an empty text."""
    keeps_spaces: bool


@source_format("csv", suffixes=("csv", "tsv", "tab"))
class CsvFiles(TableFiles):
    def survey(self, name: str, request: Request) -> Contents:
        job = request.job
        fed = [
            name.strip() for model in request.models for names in model.spec.input.values() for name in names.split(",")
        ]
        with self._lines(name, 0, 1) as lines:
            top = list(islice(lines, _LAYOUT_LINES))
        layout = find_layout(top, job.csv_header, {job.label, *job.side_columns, *job.text, *fed})
        is_spaced = any(layout.delimiter + " " in line for line in top[: layout.first_line - 1][-1:])
        keeps_spaces = request.may_take_text and not is_spaced
        if not (width := len(layout.names)):
            return Contents(pa.schema([]), [])
        census = Census(width)
        numbers = list[list[int]]()
        with self._lines(name, 0, 1) as lines:
            list(islice(lines, layout.first_line - 1))
            rows = records(lines, layout.delimiter, layout.first_line, keeps_spaces=keeps_spaces)
            starts = [lines.position]
            while block := list(islice(rows, _block_rows(width))):
                starts.append(lines.position)
                for record in (record for record in block if merges_rows(record, layout.delimiter, width)):
                    raise ValueError(
                        f"a quote on line {record.line} is closed only on line {record.last_line}, and the lines "
                        'between look like rows; take out the stray quotes, or write each as "" within a quoted cell'
                    )
                numbers.append([record.line for record in block])
                census.add(_cells(block, width), numbers[-1])
        types = [
            pa.string()
            if column in job.text
            else census.type_of(at, column in job.side_columns and column != job.label)
            for at, column in enumerate(layout.names)
        ]
        numeric = [at for at, kind in enumerate(types) if kind == pa.float64()]
        decimal = job.csv_decimal or census.decimal(numeric, layout.delimiter)
        texts = {name for name, kind in zip(layout.names, types) if kind == pa.string()} - {
            job.label,
            job.unit,
            *job.group_by,
        }
        prose = frozenset(job.text or texts if request.may_take_text else ())
        lines_of_rows = np.fromiter(chain.from_iterable(numbers), np.uint32)
        index = _Index(layout, types, decimal, starts, lines_of_rows, prose, keeps_spaces)
        return Contents(pa.schema([*zip(layout.names, types), (FAULTS, pa.string())]), list(map(len, numbers)), index)

    def scan(self, name: str, notes: _Index, block: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        offset, number = notes.starts[block]
        with self._lines(name, offset, number) as lines:
            remaining = records(lines, notes.layout.delimiter, number, keeps_spaces=notes.keeps_spaces)
            while some := list(islice(remaining, _block_rows(len(notes.types)))):
                yield _typed(some, notes, set(columns))

    def place_of(self, row: int, notes: _Index) -> str:
        return f"line {notes.lines[row]}"

    @contextmanager
    def _lines(self, name: str, offset: int, number: int) -> Iterator[Lines]:
        with self.folder.open(name) as file:
            yield Lines(file, offset, number, "save it as 'CSV UTF-8'")


def _block_rows(width: int) -> int:
    return min(_BLOCK_CELLS // width + 1, _BLOCK_ROWS)


def _misalignment(record: CsvRow, width: int) -> str | None:
    """Says so if the record has a cell too many or too few, since any other cell may then be in the wrong column."""
    is_aligned = len(record.cells) <= width <= record.fields
    return None if is_aligned else f"it has {len(record.cells)} cells, but there are {width} columns"


def _cells(block: Sequence[CsvRow], width: int) -> pa.Array:
    """Row after row. A misaligned row counts as empty."""
    rows = ([] if _misalignment(record, width) else record.cells for record in block)
    cells = list(chain.from_iterable(row + [""] * (width - len(row)) for row in rows))
    return pc.utf8_trim_whitespace(pa.array(cells, pa.string()))


def _typed(block: Sequence[CsvRow], index: _Index, wanted: set[str]) -> pa.RecordBatch:
    names = index.layout.names
    count = len(block)
    cells = _cells(block, len(names))
    columns = dict[str, pa.Array]()
    faults = [_misalignment(record, len(names)) for record in block]
    if block[-1].line == index.lines[-1] and _TOTALS.fullmatch(word := block[-1].cells[0].strip()):
        faults[-1] = f"it starts with {word!r}, so it looks like a spreadsheet's totals and not like a sample"
    for at, record in enumerate(block):
        if _is_further_header(record, index):
            faults[at] = "it looks like a second header, and not like a sample; take that line out"
    for kind in set(index.types):
        # All columns of a type are converted at once, since there may be thousands.
        places = [at for at, name in enumerate(names) if name in wanted and index.types[at] == kind]
        texts = cells.take((np.array(places, np.int64)[:, None] + np.arange(count) * len(names)).reshape(-1))
        values = _converted(texts, kind, index.decimal)
        is_filled = pc.not_equal(texts, "")
        for bad in np.flatnonzero(pc.and_(is_filled, values.is_null())).tolist():
            reason = f"column {names[places[bad // count]]!r} has {texts[bad].as_py()[:40]!r}, which is no number"
            faults[bad % count] = faults[bad % count] or reason
        columns |= {names[at]: values.slice(order * count, count) for order, at in enumerate(places)}
    for at in (at for at, name in enumerate(names) if name in wanted & index.prose):
        columns[names[at]] = pa.array(["".join(record.cells[at : at + 1]).replace("\r\n", "\n") for record in block])
    return pa.record_batch(columns | {FAULTS: pa.array(faults, pa.string())})


def _is_further_header(record: CsvRow, index: _Index) -> bool:
    """Units or types below the names, or the names again where two files were joined."""
    names = index.layout.names
    if record.cells[0].strip() == names[0] and len(names) > 1:
        return list(map(str.strip, record.cells)) == names
    if record.line != index.lines[0] or len(index.lines) < 2:
        return False
    cells = [cell.strip() for cell, kind in zip(record.cells, index.types) if kind in (pa.int64(), pa.float64())]
    return bool(cells) and not any(is_number(cell) or _MISSING.fullmatch(cell) for cell in cells)


def _converted(texts: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(len(texts))
    if kind == pa.float64():
        return as_floats(texts, decimal)
    if kind == pa.int64():
        return as_integers(texts)
    if kind == pa.bool_():
        return as_truths(texts)
    return pc.if_else(pc.not_equal(texts, ""), texts, None)
