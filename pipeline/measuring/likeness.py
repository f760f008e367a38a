"""Measures whether two models' outputs rise and fall together from row to row, whatever their scales."""

import math

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Moments, Range, Sum
from pipeline.shuffling import mixed
from pipeline.tensors import BLOCK_VALUES

KEYS = ("baseline_projection", "candidate_projection", "projection_product")
_STANDARD_ERRORS = 2
_PERIOD = 4099
_WEIGHTS = np.resize(mixed(np.arange(_PERIOD)).view(np.int64) / 2.0**63, _PERIOD + BLOCK_VALUES)


def projection(block: Array, start: int) -> Array:
    """Reduces each row to one number: the sum of its values under fixed random weights.

    `block` has the rows' values from position `start` on. The projections of a row's blocks add up to the row's.
    """
    return np.asarray(np.vecdot(block, _WEIGHTS[start % _PERIOD :][: block.shape[1]]))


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
