"""Large constants that are computed only when they are read, and then only the part that is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from interpreter.ir.types import Array, Shape

LEAST_DEFERRED = 1 << 15
"""Elements. A smaller constant is not worth the wait."""


@dataclass(frozen=True, eq=False)
class Deferred:
    shape: Shape
    dtype: np.dtype[Any]
    origin: tuple[object, ...]
    """The constants and the plain values that decide its content."""
    part: Callable[[int, slice], Array]
    """So much of it along an axis, between bounds that lie within the shape. Nothing is kept."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def whole(self) -> Array:
        array = np.ascontiguousarray(self.part(0, slice(0, self.shape[0])))
        array.flags.writeable = False
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.whole,)


Stored: TypeAlias = Array | Deferred


def whole_of(stored: Stored | None) -> Array | None:
    return stored.whole if isinstance(stored, Deferred) else stored


def part_of(stored: Stored, axis: int, span: slice) -> Array:
    return stored.part(axis, span) if isinstance(stored, Deferred) else stored[(*[slice(None)] * axis, span)]
