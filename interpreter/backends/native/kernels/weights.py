"""Weights that are read only to be packed, a slab of channels at a time, and only if the cache lacks the packing."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from interpreter.backends.native import cache
from interpreter.backends.native.compiler import GENERATOR_VERSION
from interpreter.backends.native.constants import identity
from interpreter.ir.types import Array, Shape

_FEWEST_KEPT = 1 << 14
"""Fewer weights are packed faster than a file is opened."""
_SLAB_WEIGHTS = 1 << 17


class Summary(NamedTuple):
    """Statistics of each channel's weights, as float64."""

    least: Array
    greatest: Array
    positive: Array
    """The sum of those above 0."""
    negative: Array


@dataclass(frozen=True, eq=False)
class Weights:
    shape: Shape
    """Channels first."""
    read: Callable[[slice], Array]
    """Some channels, between bounds that lie within the shape."""
    origin: object
    """Decides the values entirely; see `constants.identity`."""

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, array.__getitem__, array)

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Array:
        return self.read(slice(0, self.channels))

    def changed(self, how: object, shape: Shape, change: Callable[[Array], Array]) -> "Weights":
        """`change` gives each channel's weights this shape, and `how` must decide what it does."""
        return Weights((self.channels, *shape), lambda span: change(self.read(span)), (self.origin, how))

    def columns(self, start: int, stop: int) -> "Weights":
        """That range of each channel's weights, taken as one vector."""
        return self.changed((start, stop), (stop - start,), lambda slab: slab.reshape(len(slab), -1)[:, start:stop])

    def slabs(self, multiple: int = 16, start: int = 0, stop: int | None = None) -> Iterator[slice]:
        step = max(_SLAB_WEIGHTS * self.channels // self.size // multiple, 1) * multiple
        stop = self.channels if stop is None else stop
        return (slice(at, min(at + step, stop)) for at in range(start, stop, step))

    def kept(self, layout: object, make: cache.Maker) -> Array:
        """The bytes that `make` gives, which must follow from these weights and from `layout`."""
        if self.size < _FEWEST_KEPT:
            return cache.private(make)
        key = hashlib.sha256(f"{GENERATOR_VERSION} {self._identity} {identity(layout)}".encode()).hexdigest()
        return cache.current().entry(f"Weights_{key[:32]}", make)

    @cached_property
    def summary(self) -> Summary:
        def make() -> Iterator[Array]:
            for span in self.slabs():
                slab = self.read(span).reshape(span.stop - span.start, -1)
                total = slab.sum(1, np.float64)
                positive = np.maximum(slab, 0).sum(1, np.float64)
                yield np.stack([slab.min(1), slab.max(1), positive, total - positive], 1, dtype=np.float64)

        return Summary(*self.kept("summary", make).view(np.float64).reshape(-1, 4).T)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.summary.least.min(), self.summary.greatest.max()

    @property
    def sums(self) -> Array:
        """The sum of each channel's integers."""
        return np.asarray(self.summary.positive + self.summary.negative, np.int64)

    def sum_span(self, low: int, high: int) -> Array:
        """The least and the greatest sum of each channel, for integers in `low..high`."""
        positive = self.summary.positive.astype(np.int64)
        negative = self.summary.negative.astype(np.int64)
        return np.stack([positive * low + negative * high, positive * high + negative * low])

    @cached_property
    def _identity(self) -> str:
        return identity(self.origin)
