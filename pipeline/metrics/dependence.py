"""Measures how much less evidence rows give when they are copies, or belong to one unit such as a video.

The measure is the design effect: the variance of a mean, divided by the variance that it would have with independent
rows.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Moments
from pipeline.metrics.intervals import SIGNIFICANCE, normal_quantile, student_quantile

_HELD_PIECES = 64


class Dependence:
    """Measures the design effect.

    It gets only the rows that share their unit with others; without any, all rows are independent.
    """

    def __init__(self) -> None:
        self._units: list[Array] = []
        self._sums: list[Array] = []
        """For each unit and series: the count, the sum and the sum of squares. The first series is all ones."""
        self._series: list[Hashable] = []

    def add(self, units: Array, series: Mapping[Hashable, Array]) -> None:
        """Each series has a number for each row, or NaN where the row does not count."""
        self._series = [None, *series]
        values = np.stack([np.ones(len(units)), *series.values()], axis=1)
        known = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        self._units.append(units)
        self._sums.append(np.stack([~np.isnan(values), known, known**2], axis=2))
        if len(self._units) > _HELD_PIECES:
            self._merge()

    def _merge(self) -> Array:
        units, which = np.unique(np.concatenate(self._units), return_inverse=True)
        sums = np.zeros((len(units), len(self._series), 3))
        np.add.at(sums, which, np.concatenate(self._sums))
        self._units = [units]
        self._sums = [sums]
        return sums

    def _of(self, name: Hashable) -> Array:
        return (self._merge()[:, self._series.index(name)] if self._units else np.zeros((0, 3))).T

    def worst_effect(self, rows: int, name: Hashable = None) -> float:
        """The design effect if the rows of a unit are all alike, as copies are. This is Kish's formula."""
        counts = self._of(name if name in self._series else None)[0]
        return 1 + float(counts @ (counts - 1)) / max(rows, 1)

    def effect(self, name: Hashable, moments: Moments) -> float:
        """The design effect of a series, given its moments over all rows.

        For a series that was not stored, it returns the largest effect of the others.
        """
        rows = moments.rows.value
        worst = self.worst_effect(rows, name)
        if worst == 1 or name not in self._series or not moments.variance > 0 or rows / worst < 2:
            return worst
        counts, sums, squares = self._of(name)
        between = np.sum((sums - counts * moments.mean) ** 2)
        within = np.sum(squares - 2 * moments.mean * sums + counts * moments.mean**2)
        measured = 1 + float(between - within) / (rows * moments.variance)
        # Few units measure their own spread poorly, which Student's distribution allows for.
        units = rows / worst
        caution = units / (units - 1) * (student_quantile(units - 1, SIGNIFICANCE) / normal_quantile(SIGNIFICANCE)) ** 2
        return min(max(measured * caution, 1.0), worst)
