"""Divides the data's rows among calibration, the search and the proof."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.dataset import DataSet

CHOICE = "the choice of rows"
"""The key under which each part of the rows is added to the data's identity."""
_CALIBRATION_ROWS = 500
_SEARCH_ROWS = 1000
_SENSITIVITY_ROWS = 128
_LEAST_SEARCH_ROWS = 250
"""A search with fewer rows than this uses the calibration rows too."""
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Split:
    calibration: DataSet
    search: DataSet
    sensitivity: DataSet
    """Some of the search's."""
    proof: DataSet

    @classmethod
    def of(cls, dataset: DataSet, calibration_rows: int | None, *, searches: bool) -> Self:
        """The calibration rows are the same with a search and without, so that a recipe rebuilds its model."""
        rows = dataset.rows
        calibrating = min(calibration_rows or min(_CALIBRATION_ROWS, math.ceil(rows * 3 / 4)), rows)
        search_rows = min(_SEARCH_ROWS, (rows - calibrating) // 2) if searches else 0
        order = _spread_out(rows, calibrating + search_rows)
        searching = (
            order[::-1][: search_rows if search_rows >= _LEAST_SEARCH_ROWS else _SEARCH_ROWS] if searches else order[:0]
        )
        parts = order[:calibrating], searching, searching[:_SENSITIVITY_ROWS]
        calibration, search, sensitivity = (dataset.selection(part, CHOICE) for part in parts)
        return cls(calibration, search, sensitivity, dataset.selection(order, CHOICE, but=True))


def _spread_out(rows: int, count: int) -> Array:
    """Different rows, of which any stretch covers the data evenly, since data often lies sorted by class or by time."""
    drawn = (np.arange(4 * count + 16) * _GOLDEN % 1 * rows).astype(np.int64)
    return np.asarray(drawn[np.sort(np.unique(drawn, return_index=True)[1])][:count])
