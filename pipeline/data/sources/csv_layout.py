"""Reads a text file's first lines to find its table: the delimiter, any title above it, and the header."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import NamedTuple

from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.csv_numbers import is_number

_DELIMITERS = "\t;|,"
_LONGEST_CELL = 64 << 20
"""A cell may hold a book."""


class CsvRow(NamedTuple):
    line: int
    """The first of its lines, from 1."""
    cells: list[str]
    """The cells, without empty ones at the end."""
    fields: int
    """How many there were with those."""
    last_line: int


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    first_line: int
    """No row starts above it."""


def records(
    lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = True, keeps_spaces: bool = False
) -> Iterator[CsvRow]:
    """Blank ones are left out. Raises ValueError."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not keeps_spaces, strict=strict)
    line = first_line
    try:
        for cells in reader:
            fields = len(cells)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield CsvRow(line, cells, fields, first_line + reader.line_num - 1)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; look for a stray quote") from None


def merges_rows(record: CsvRow, delimiter: str, width: int) -> bool:
    """Whether its lines are rows of that width themselves, which two stray quotes have made one."""
    if record.last_line == record.line:
        return False

    def kinds(cells: Sequence[str]) -> tuple[bool, ...]:
        return tuple(_is_value(cell.strip()) for cell in cells[:width])

    text = delimiter.join([*record.cells, *[""] * (record.fields - len(record.cells))])
    lines = [line.split(delimiter) for line in text.splitlines() if line.strip()]
    whole = Counter(kinds(cells) for cells in lines if len(cells) in (width, max(width, record.fields)))
    usual, count = whole.most_common(1)[0] if whole else ((), 0)
    # Prose with a comma in each line lacks the numbers that stand beside it.
    if record.fields >= width and any(
        beside and not usual_kind for usual_kind, beside in zip(usual, kinds(record.cells))
    ):
        return False
    return 4 * count >= 3 * len(lines) and (count > 1 if any(usual) else count > 3 and width > 1)


def _unmerged(lines: Sequence[str], delimiter: str, start: int) -> list[CsvRow]:
    """The records from line `start` on, as they were meant if a stray quote has merged some."""
    meant = list(lines[start - 1 :])
    width = next((line.count(delimiter) + 1 for line in meant if delimiter in line), 1)
    for record in list(records(meant, delimiter, 0, strict=False)):
        if merges_rows(record, delimiter, width):
            meant[record.line] = meant[record.line].replace('"', "")
    return list(records(meant, delimiter, start, strict=False))


def find_layout(lines: Sequence[str], has_header: bool | None, named: Collection[str | None]) -> Layout:
    """`named` are columns that the job asks for. Raises ValueError if it is left open whether there is a header."""
    start = 2 if lines and lines[0].strip().lower().startswith("sep=") else 1  # Excel's own hint
    splits = {mark: _unmerged(lines, mark, start) for mark in _DELIMITERS}
    delimiter = max(splits, key=lambda mark: _regularity(splits[mark]))
    table = splits[delimiter := delimiter if _regularity(splits[delimiter]) else ","]
    if not table:
        return Layout(delimiter, [], start)
    table = [record._replace(cells=list(map(str.strip, record.cells))) for record in table]
    width = _usual_width(table)
    words = {name for name in named if name and not _is_value(name)}
    top = _top(table, width, words)
    if has_header is not False:
        table[top] = table[top]._replace(cells=_spelt_as(words, table[top].cells))
    first, *below = table[top:]
    if has_header is None:
        has_header = bool(words.intersection(first.cells)) or _is_header(first, below)
    if not has_header:
        while top and _is_value(table[top - 1].cells[0]):  # a short first row is a bad row, not a title
            top -= 1
        return Layout(delimiter, [f"column_{index}" for index in range(width)], table[top].line)
    names = [name or f"unnamed_{index}" for index, name in enumerate(first.cells)]
    return Layout(delimiter, names, below[0].line if below else len(lines) + 1)


def _spelt_as(words: set[str], cells: list[str]) -> list[str]:
    """A name that differs from one of the job's only in its case becomes that one, unless two names would."""
    folded = Counter(cell.casefold() for cell in cells)
    spellings = {word.casefold(): word for word in words if word not in cells and folded[word.casefold()] == 1}
    return [cell if cell in words else spellings.get(cell.casefold(), cell) for cell in cells]


def _top(table: Sequence[CsvRow], width: int, words: set[str]) -> int:
    """Where the header or the first whole row is. What is narrower above it is a title."""
    wide = [index for index, record in enumerate(table) if len(record.cells) >= width]
    # So are words above further words, if those name the job's columns, or fit the rows better.
    worded = list(takewhile(lambda index: not any(map(_is_value, table[index].cells)), wide))
    room = max(record.fields for record in table[max(worded, default=0) :])
    naming = (index for index in wide[: len(worded) + 1] if words.intersection(_spelt_as(words, table[index].cells)))
    fitting = (index for index in worded if len(table[index].cells) <= room)
    return next(chain(naming, fitting, wide))


def _usual_width(table: Sequence[CsvRow]) -> int:
    """The most common number of cells in a record; in a tie, the greatest.

    Only the second half of the records counts, since a file may start with titles.
    """
    widths = [len(record.cells) for record in table]
    lower = Counter(widths[len(widths) // 2 :])
    whole = Counter(widths)
    return max(lower, key=lambda width: (lower[width], whole[width], width))


def _regularity(table: Sequence[CsvRow]) -> float:
    width = _usual_width(table) if table else 1
    return sum(len(record.cells) == width for record in table) / len(table) if width > 1 else 0


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_image_name(cell)


def _is_header(first: CsvRow, below: Sequence[CsvRow]) -> bool:
    values = [cell for cell in first.cells if _is_value(cell)]
    if not values:
        return True
    columns = zip(*(record.cells for record in below[:8] if len(record.cells) == len(first.cells)))
    names_values = any(
        not _is_value(cell) and all(map(_is_value, column)) for cell, column in zip(first.cells, columns)
    )
    counts_up = len(values) > 1 and values == [str(index) for index in range(len(values))]  # pandas' default names
    if names_values and (counts_up or 2 * len(values) < len(first.cells)):
        return True
    if names_values or counts_up:
        raise ValueError(f"line {first.line} could be a header or a row; give --csv-header or --no-csv-header")
    return False
