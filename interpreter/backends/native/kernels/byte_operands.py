"""Products of bytes, on the CPUs that do twice or four times as many of them as of int16.

The inputs are copied to bytes first, less a base that brings them into the instruction's range. The base times each
filter's sum goes into the bias.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.memory import View
from interpreter.backends.native.permute import Narrow
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import ByteDot, Target
from interpreter.backends.native.types import INT8, INT16

_COPY_COST = 3
"""Of a vector's worth of inputs, in dot products."""


@dataclass(frozen=True)
class ByteOperands:
    filters: Filters
    """With int8 weights. Its sums lack the epilogue's gain."""
    base: int

    @classmethod
    def of(cls, target: Target, filters: Filters, patches: View, channels: int, run: int) -> Self | None:
        """None if the target or the operands do not allow it, or the copy would cost more than it saves."""
        if target.byte_dot is None or filters.least_input is None or min(patches.strides) < 0:
            return None
        wide, narrow = (-(-run // simd.dot_depth(target, element)) for element in (INT16, INT8))
        saved = math.prod(patches.shape) // run * (wide - narrow) * -(-channels // target.lanes)
        if saved <= _COPY_COST * _extent(patches) / target.lanes:
            return None
        base = filters.least_input + (128 if target.byte_dot is ByteDot.SIGNED else 0)
        start, *fields = filters.fields
        start = start // filters.epilogue.gain + base * filters.weights.reshape(len(start), -1).sum(1, np.int64)
        return cls(
            replace(filters, weights=filters.weights.astype(np.int8), fields=[start.astype(np.int32), *fields]), base
        )

    def convert(self, program: Program, patches: View) -> View:
        """The same patches, over a copy of all that lies between their first input and their last."""
        size = _extent(patches)
        copy = program.temporary(INT8, (size + simd.dot_depth(program.target, INT8),))  # a run is read in fours
        program.map(
            Narrow(), [patches.strided((size,), (1,))], copy.sliced(0, 0, size), np.array([-self.base], np.int16)
        )
        return copy.strided(patches.shape, patches.strides)


def _extent(view: View) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides))
