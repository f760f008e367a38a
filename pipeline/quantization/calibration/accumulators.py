"""Sums over calibration rows. They are stored as arrays, since they never go into an output folder."""

import math
from typing import Any

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Accumulator, Columns

_DROPPED_BITS = 16
_HELD_VALUES = 1 << 21


class Spread(Accumulator):
    """A tensor's extremes, and a sample of its values in bins of their highest 16 bits, which needs no range."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self._counts = np.zeros(1 << 32 - _DROPPED_BITS, np.int64)

    def add(self, columns: Columns) -> None:
        self._widen(columns["low"], columns["high"])
        np.add.at(self._counts, (columns["sample"].view(np.uint32) >> _DROPPED_BITS).astype(np.intp), 1)

    def stored(self) -> tuple[float, float, Array, Array]:
        bins = np.flatnonzero(self._counts)
        return self.low, self.high, bins, self._counts[bins]

    def merge(self, stored: tuple[float, float, Array, Array]) -> None:
        low, high, bins, counts = stored
        self._widen(low, high)
        self._counts[bins] += counts

    def _widen(self, low: float, high: float) -> None:
        self.low, self.high = float(np.minimum(self.low, low)), float(np.maximum(self.high, high))  # NaN stays

    def histogram(self) -> tuple[Array, Array]:
        """The centres of the bins that hold something other than 0, and their counts."""
        bins = np.flatnonzero(self._counts)
        bins = bins[bins & 0x7FFF > 0]
        centres = (bins.astype(np.uint32) << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(np.float32)
        centres[bins & 0x7FFF >= 0x7F80] = np.inf
        return centres.astype(np.float64).clip(self.low, self.high), self._counts[bins]


class Peaks(Accumulator):
    """The lowest and the highest value of each channel, widened to include 0."""

    def __init__(self) -> None:
        self.low, self.high = np.zeros(1, np.float32), np.zeros(1, np.float32)

    def add(self, columns: Columns) -> None:
        self.merge((columns["low"], columns["high"]))

    def stored(self) -> tuple[Array, Array]:
        return self.low, self.high

    def merge(self, stored: tuple[Array, Array]) -> None:
        self.low, self.high = np.minimum(self.low, stored[0]), np.maximum(self.high, stored[1])


class Gram(Accumulator):
    """Adds up a layer's input vectors, which come as `[groups, count, depth]`, and their outer products.

    Vectors longer than `width` are cut into spans, and only the products within a span are kept. The sums are in
    float64, so that the order of the rows does not change any weight's code.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._held = list[Array]()
        self.count = 0
        self._sums = list[Array]()

    def add(self, columns: Columns) -> None:
        # Adding a few vectors would cost as much memory traffic as adding many.
        self._held += columns["vectors"]
        if sum(vectors.size for vectors in self._held) >= _HELD_VALUES:
            self._settle()

    def _settle(self) -> None:
        if self._held:
            vectors = np.concatenate(self._held, axis=1, dtype=np.float64)
            self._held = []
            spans = np.array_split(vectors, math.ceil(vectors.shape[2] / self._width), axis=2)
            with np.errstate(all="ignore"):
                self.merge((vectors.shape[1], [vectors.sum(axis=1), *(span.swapaxes(1, 2) @ span for span in spans)]))

    def stored(self) -> tuple[int, list[Array]]:
        self._settle()
        return self.count, self._sums

    def merge(self, stored: Any) -> None:
        count, sums = stored
        self.count += count
        if not self._sums:
            self._sums = [np.array(gram) for gram in sums]
            return
        for total, more in zip(self._sums, sums):
            total += more

    @property
    def is_usable(self) -> bool:
        count, sums = self.stored()
        return bool(count) and all(np.isfinite(gram).all() for gram in sums)

    @property
    def mean(self) -> Array:
        count, sums = self.stored()
        return sums[0] / count

    def moments(self, *, centred: bool) -> list[Array]:
        """For each span, the mean outer products: `[groups, width, width]`."""
        count, (_, *products) = self.stored()
        means = np.array_split(self.mean, len(products), axis=1)
        share = centred * (1 - 1e-6)  # of a constant input, the whole would leave only rounding errors
        return [product / count - share * mean[:, :, None] * mean[:, None, :] for product, mean in zip(products, means)]


class Distinct(Accumulator):
    """Up to two of the rows' digests, which tells whether they differ."""

    def __init__(self) -> None:
        self.digests = list[int]()

    def add(self, columns: Columns) -> None:
        self.merge(columns["digests"])

    def stored(self) -> list[int]:
        return self.digests

    def merge(self, stored: list[int]) -> None:
        self.digests = sorted({*self.digests, *stored})[:2]
