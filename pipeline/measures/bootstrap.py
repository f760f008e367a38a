"""Intervals for metrics of the whole set, by drawing rows again. Models get the same draws: changes are paired."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.measures.accumulators import Columns
from pipeline.measures.statistics import FEWEST_ROWS, Interval, student_quantile

BLOCKS = 2048
"""Of more rows than this, random blocks are drawn, which bounds time and memory."""
_DRAWS, _DRAWS_OF_MANY_ROWS = 1000, 250


class Pool(ABC):
    """One model's stored scores, for the metrics that are no mean over rows. It takes them in the rows' order."""

    stems: ClassVar[Sequence[str]]
    """The result columns that it reads, as far as there are such."""

    @abstractmethod
    def add(self, columns: Columns, blocks: Array) -> None: ...

    def figures(self) -> dict[str, float]:
        """Those that the task's tally does not give."""
        return {}

    def replicates(self, weights: Array) -> dict[str, Array]:
        """A metric's value for each row of `weights`, which says how often each block counts."""
        return {}

    def intervals(self, baseline: Self | None = None) -> dict[str, Interval]:
        """Those that it makes by itself: of its metrics, or of their changes from the baseline's."""
        return {}

    def against(self, baseline: Self) -> dict[str, float]:
        """How far it agrees with the baseline, whatever the labels."""
        return {}


class SummedPool(Pool):
    """One that holds less than it was given, so that workers can each fill one from a stretch of the rows."""

    @abstractmethod
    def merge(self, later: Self) -> None: ...


class Draws:
    """They follow from the rows' numbers alone, and so are the same for any sharding."""

    def __init__(self, total_rows: int) -> None:
        self._is_hashed, self._rows = total_rows > BLOCKS, np.zeros(BLOCKS, np.int64)

    @property
    def rows(self) -> int:
        return int(self._rows.sum())

    def admit(self, rows: Array) -> Array:
        """The block of each."""
        blocks = np.asarray(rows, np.uint64)
        if self._is_hashed:  # SplitMix64, since neighbouring or evenly spaced rows are often alike
            for shift, factor in ((0, 0x9E3779B97F4A7C15), (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
                blocks = (blocks ^ (blocks >> np.uint64(shift)) if shift else blocks + np.uint64(1)) * np.uint64(factor)
            blocks = (blocks >> np.uint64(40)) % np.uint64(BLOCKS)
        self._rows += np.bincount(blocks := blocks.astype(np.int64), minlength=BLOCKS)
        return blocks

    def merge(self, other: Self) -> None:
        self._rows = self._rows + other._rows  # an array that has come through Ray is read-only

    def weights(self) -> Array:
        filled, count = np.flatnonzero(self._rows), _DRAWS_OF_MANY_ROWS if self._is_hashed else _DRAWS
        picks = filled[np.random.default_rng(0).integers(0, max(len(filled), 1), (count, len(filled)))]
        places = (picks + BLOCKS * np.arange(count)[:, None]).ravel()
        return np.bincount(places, minlength=count * BLOCKS).reshape(count, BLOCKS).astype(np.float32)

    def interval(self, value: float, replicates: Array | None, scale: float) -> Interval:
        """`value` ± t standard errors. Two rows that lose or gain all of `scale` are added, for where few differ."""
        known = np.empty(0) if replicates is None else replicates[np.isfinite(replicates)]
        if self.rows < FEWEST_ROWS or len(known) < 2:
            return math.nan, math.nan
        spread = student_quantile(self.rows - 1) * math.sqrt(known.var(ddof=1) + 2 * (scale / self.rows) ** 2)
        return value - spread, value + spread
