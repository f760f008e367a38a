"""Where the table is in a text file, as its first lines tell: the delimiter, a title above, a header or none."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.data.images import is_image_name
from pipeline.data.sources.csv_numbers import is_number

_DELIMITERS = "\t;|,"


class Record(NamedTuple):
    line: int
    """The first of its lines, from 1."""
    cells: list[str]
    """Without empty ones at the end."""
    fields: int
    """How many there were with those."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    first_line: int
    """No row starts above it."""


def records(lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = True) -> Iterator[Record]:
    """Blank ones are left out. Raises ValueError."""
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), first_line
    try:
        for cells in reader:
            fields = len(cells)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Record(line, cells, fields)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; look for a stray quote") from None


def find_layout(lines: Sequence[str], has_header: bool | None) -> Layout:
    """Raises ValueError if the lines leave it open whether there is a header."""
    start = 2 if lines and lines[0].strip().lower().startswith("sep=") else 1  # Excel's own hint
    splits = {mark: list(records(lines[start - 1 :], mark, start, strict=False)) for mark in _DELIMITERS}
    delimiter = max(splits, key=lambda mark: _regularity(splits[mark]))
    table = splits[delimiter := delimiter if _regularity(splits[delimiter]) else ","]
    if not table:
        return Layout(delimiter, [], start)
    width = _usual_width(table)
    # Whatever is narrower above the table is a title, unless it is numbers.
    top = next(
        index
        for index, (_, cells, _) in enumerate(table)
        if len(cells) >= width or (2 * len(cells) > width and all(map(is_number, cells)))
    )
    first, *below = (record._replace(cells=list(map(str.strip, record.cells))) for record in table[top:])
    if not (_is_header(first, below) if has_header is None else has_header):
        return Layout(delimiter, [f"column_{index}" for index in range(width)], first.line)
    names = [name or f"unnamed_{index}" for index, name in enumerate(first.cells)]
    return Layout(delimiter, names, below[0].line if below else len(lines) + 1)


def _usual_width(table: Sequence[Record]) -> int:
    """Of the lower half of the records, since titles are at the top; the greatest of those that are most common."""
    counts = Counter(len(record.cells) for record in table[len(table) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(table: Sequence[Record]) -> float:
    width = _usual_width(table) if table else 1
    return sum(len(record.cells) == width for record in table) / len(table) if width > 1 else 0


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_image_name(cell)


def _is_header(first: Record, below: Sequence[Record]) -> bool:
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
