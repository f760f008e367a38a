"""Arithmetic on two broadcast operands."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.batching import broadcast_shape, with_rank
from interpreter.ops.context import Execute, Op, require
from interpreter.ops.epilogue import Clamp, Requantizer
from interpreter.ops.fixedpoint import Multiplier
from interpreter.ops.registry import F32, I16, I32, I64, QUANTIZED, operator


@dataclass(frozen=True)
class QuantizedSum:
    """ADD and SUB: each operand, less its zero point and shifted left, is brought to a common scale."""

    left_shift: int
    zero_points: tuple[int, int]
    multipliers: tuple[Multiplier, Multiplier]
    requantizer: Requantizer

    @classmethod
    def of(cls, op: Op) -> Self:
        a, b = op.input(0), op.input(1)
        left_shift = 15 if a.dtype is I16 else 20
        common = 2 * float(max(a.scale, b.scale))
        multipliers = Multiplier.of(float(a.scale) / common), Multiplier.of(float(b.scale) / common)
        requantizer = Requantizer.of(op, common / (2**left_shift * float(op.output.scale)))
        return cls(left_shift, (a.zero_point, b.zero_point), multipliers, requantizer)

    def rescaled(self, position: int, codes: Array) -> Array:
        return self.multipliers[position].round_twice(
            (codes.astype(np.int64) - self.zero_points[position]) << self.left_shift
        )


@operator("ADD", "SUB", dtypes=(F32, I32, I64, *QUANTIZED))
def add(op: Op) -> Execute:
    a, b = op.inputs
    require(a.dtype is b.dtype, f"its inputs are {a.dtype} and {b.dtype}")
    shape = broadcast_shape(a.shape, b.shape)
    clamp, rank, combine = Clamp.of(op), len(shape), np.add if op.node.op == "ADD" else np.subtract
    op.returns(shape)
    if not a.is_quantized:
        return lambda x, y: clamp(combine(with_rank(x, rank), with_rank(y, rank)))
    form = QuantizedSum.of(op)
    return lambda x, y: form.requantizer(
        combine(form.rescaled(0, with_rank(x, rank)), form.rescaled(1, with_rank(y, rank)))
    )
