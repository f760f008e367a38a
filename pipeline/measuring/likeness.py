"""Measures whether two models' outputs rise and fall together from row to row, whatever their scales."""

import math
from functools import lru_cache

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Moments, Range, Sum
from pipeline.shuffling import mixed

KEYS = ("baseline_projection", "candidate_projection", "projection_product")
_STANDARD_ERRORS = 2
_PERIOD = 4099


def projections(baseline: Array, candidate: Array) -> dict[str, Array]:
    """Reduces each row to one number: the sum of its values under fixed random weights."""
    size = baseline.shape[1]
    a, b = (np.vecdot(rows, _weights(size)) for rows in (baseline, candidate))
    return dict(zip(KEYS, (a, b, a * b)))


@lru_cache(maxsize=8)
def _weights(size: int) -> Array:
    return np.resize(mixed(np.arange(_PERIOD)).view(np.int64) / 2.0**63, size)


class Likeness(AccumulatorGroup):
    def __init__(self) -> None:
        self.baseline = Moments(KEYS[0])
        self.candidate = Moments(KEYS[1])
        self.product = Sum(KEYS[2])
        self.baseline_range = Range(KEYS[0])
        self.candidate_range = Range(KEYS[1])

    def add(self, columns: Columns) -> None:
        super().add({key: columns[key][columns["compared"] > 0] for key in KEYS})

    @property
    def is_candidate_constant(self) -> bool:
        return self.candidate_range.is_constant and not self.baseline_range.is_constant

    def highest_correlation(self) -> float:
        """The most that the rows allow. It is 1 where they cannot tell."""
        rows = self.baseline.rows.value
        spread = math.sqrt(self.baseline.variance * self.candidate.variance)
        if self.baseline_range.is_constant or not 0 < spread < math.inf:
            return 1
        covariance = self.product.over(rows) - self.baseline.mean * self.candidate.mean
        return covariance / spread + _STANDARD_ERRORS / math.sqrt(rows)
