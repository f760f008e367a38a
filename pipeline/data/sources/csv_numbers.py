"""Recognizes and parses the numbers in a text table. The patterns work in both `re` and Arrow."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from interpreter.ir.types import Array

_SIGN = "[-+\u2212]?"
_EXPONENT = "([eE][-+]?[0-9]+)?"
_GROUPING = " '\u2019\u00a0\u202f"


def _number(mark: str, other: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GROUPING}][0-9]{{3}})+)"
    return f"^{_SIGN}(({whole}([{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}|(?i:nan|inf|infinity))$"


NUMBER = {"point": _number(".", ","), "comma": _number(",", ".")}
"""The pattern of a number, for each decimal mark."""
INTEGER = "^-?[0-9]{1,18}$"
PADDED = "^(0[0-9]+|[0-9]{19,})$"
"""Digits that a number would not give back, as in identifiers."""
TRUTH = "^(?i:true|false)$"


def is_number(text: str) -> bool:
    return any(re.match(pattern, text) for pattern in NUMBER.values())


def matches(cells: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)
    return found


def as_floats(cells: pa.Array, decimal: str) -> pa.Array:
    """Null for what is no number."""
    if decimal == "point":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # grouped digits, or a bad cell
    cells = pc.if_else(matches(cells, NUMBER[decimal]), cells, None)
    cells = pc.replace_substring_regex(cells, f"[{',' if decimal == 'point' else '.'}{_GROUPING}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-").cast(pa.float64())


def as_integers(cells: pa.Array) -> pa.Array:
    return pc.if_else(matches(cells, INTEGER), cells, None).cast(pa.int64())


def as_truths(cells: pa.Array) -> pa.Array:
    return pc.if_else(matches(cells, TRUTH), pc.equal(pc.utf8_lower(cells), "true"), None)


class Census:
    """Counts of the kinds of cell in each column of a whole file, from which the columns' types follow."""

    def __init__(self, width: int) -> None:
        kinds = ("filled", "integer", "padded", "truth", "number", "point", "comma", "either")
        self._counts = {kind: np.zeros(width, np.int64) for kind in kinds}
        self._examples = {kind: dict[int, str]() for kind in ("point", "comma", "either")}

    def add(self, cells: pa.Array, lines: list[int]) -> None:
        """`cells` are those of whole rows, one row after another."""
        encoded = cells.dictionary_encode()
        texts = encoded.dictionary
        indices = encoded.indices.to_numpy().reshape(len(lines), -1)
        point = matches(texts, NUMBER["point"])
        comma = matches(texts, NUMBER["comma"])
        kinds = {
            "filled": matches(texts, "."),
            "integer": matches(texts, INTEGER),
            "padded": matches(texts, PADDED),
            "truth": matches(texts, TRUTH),
            "number": point | comma,
            "point": point & ~comma,
            "comma": comma & ~point,
            "either": point & comma & matches(texts, "[.,]"),
        }
        for kind, is_of_kind in kinds.items():
            found = is_of_kind[indices]
            counts = found.sum(axis=0)
            if kind in self._examples:
                for column in np.flatnonzero((counts > 0) & (self._counts[kind] == 0)).tolist():
                    row = found[:, column].argmax()
                    self._examples[kind][column] = f"line {lines[row]} has {texts[indices[row, column]]}"
            self._counts[kind] += counts

    def type_of(self, column: int, is_copied: bool) -> pa.DataType:
        """Mostly numbers make a column of numbers, in which the other cells are faults; unless it is only copied."""
        count = {kind: counts[column] for kind, counts in self._counts.items()}
        enough = count["filled"] if is_copied else (count["filled"] + 1) // 2
        if not count["filled"]:
            return pa.null()
        if count["truth"] >= enough:
            return pa.bool_()
        if count["number"] < enough or (is_copied and count["padded"]):
            return pa.string()
        return pa.int64() if count["integer"] == count["number"] else pa.float64()

    def decimal(self, columns: list[int], delimiter: str) -> str:
        """The decimal mark of these columns. Raises ValueError if they leave it open."""
        point, comma, either = (
            [examples[column] for column in columns if column in examples] for examples in self._examples.values()
        )
        remedy = "give --csv-decimal point or --csv-decimal comma"
        if point and comma:
            raise ValueError(f"{point[0]} and {comma[0]}, with different decimal marks; {remedy}")
        # Only where commas might be decimal marks can a point be anything else.
        doubtful = [example for example in either if delimiter == ";" or "," in example]
        if doubtful and not (point or comma):
            raise ValueError(f"{doubtful[0]}, where the mark could be for decimals or for thousands; {remedy}")
        return "comma" if comma else "point"
