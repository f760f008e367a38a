"""The steps around a dynamic-range product, with the float operations of `ops.dynamic_range` in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula, walk
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear import DynamicRange, Linear

_PARAMETERS = 4
"""A vector's scale, the inverse of that, and its least and greatest code less the zero point."""


@dataclass(frozen=True)
class Ranges(Routine):
    """Arguments: the vectors, and their parameters. A vector that is not finite gets NaN for its scale."""

    asymmetric: bool
    vectors: int
    size: int
    row_stride: int

    def emit(self, code: Code) -> None:
        lanes = 2 * code.target.lanes
        axes = [(self.vectors, (self.size, _PARAMETERS))]
        rows = code.rows, (self.row_stride, self.vectors * _PARAMETERS)
        for x, parameters in walk(code, code.arguments(FLOAT32, FLOAT32), [rows, *axes]):
            low, high, flaw = (code.variable(code.constant(FLOAT32.times(lanes), 0)) for _ in range(3))
            for at, count in code.pieces(self.size, lanes):
                values = (x + at).load(lanes, count)
                low.set(low.get().at_most(values))
                high.set(high.get().at_least(values))
                flaw.set(flaw.get() + values * 0)
            ends = simd.across(low.get(), Expr.at_most), simd.across(high.get(), Expr.at_least)
            scale, *others = (_asymmetric if self.asymmetric else _symmetric)(*ends)
            parameters.store(vector_of([scale + simd.across(flaw.get(), Expr.__add__), *others]))


def _symmetric(low: Expr, high: Expr) -> list[Expr]:
    reach, top = high.at_least(-low), low.like(127)
    reach = reach.equals(0).select(top, reach)
    return [reach / top, top / reach, -top, top]


def _asymmetric(low: Expr, high: Expr) -> list[Expr]:
    step = (high - low).to(FLOAT64) / 255
    step = low.equals(high).select(step.like(1), step)
    below, above = low.to(FLOAT64) / step, high.to(FLOAT64) / step
    nearer_end = (-below + 128 < above + 127).select(-below - 128, -above + 127)
    zero_point, scale = _nearest_within(nearer_end, step.like(-128), step.like(127)).to(FLOAT32), step.to(FLOAT32)
    return [scale, scale.like(1) / scale, -zero_point - 128, -zero_point + 127]


def _nearest_within(x: Expr, low: Expr, high: Expr) -> Expr:
    """As int32, halves away from zero. NaN gives `low`."""
    x = (x > low).select(x, low).at_most(high)
    almost_half = math.nextafter(0.5, 0) if x.type.bits == 64 else 0.5 - 2.0**-25
    return (x + x.like(almost_half).intrinsic("copysign", x)).to(INT32)


@dataclass(frozen=True)
class Codes(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda x, inverse, low, high: _nearest_within(x * inverse, low, high).to(INT16)


@dataclass(frozen=True)
class Restore(Formula):
    scales_in_turn: bool
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(sums: Expr, of_vector: Expr, of_channel: Expr, bias: Expr) -> Expr:
            x = sums.to(FLOAT32)
            scaled = x * of_channel * of_vector if self.scales_in_turn else x * (of_vector * of_channel)
            return clamped(scaled + bias, self.clamp)

        return compute


@dataclass(frozen=True)
class Scaling:
    """In all the views here, the first axis counts the vectors that have a range of their own."""

    form: DynamicRange
    weight_scales: Array
    bias: Array
    clamp: Clamp

    @classmethod
    def of(cls, linear: Linear) -> Self:
        return cls(linear.dynamic_range(), linear.weight_scales(), linear.real_bias(), Clamp.of(linear.op))

    def quantize(self, program: Program, dense: View, codes: View) -> View:
        """Returns the vectors' scales."""
        vectors, *rest = dense.shape
        parameters = program.temporary(FLOAT32, (vectors, _PARAMETERS))
        program.call(Ranges(self.form.asymmetric, vectors, math.prod(rest), dense.block.row_stride), dense, parameters)
        shape, strides = (vectors, *[1] * len(rest)), (_PARAMETERS, *[0] * len(rest))
        scales, *others = (parameters.strided(shape, strides, at) for at in range(_PARAMETERS))
        program.map(Codes(), [dense, *others], codes)
        return scales

    def restore(self, program: Program, sums: View, scales: View, result: View) -> None:
        per_channel = map(View.of_constant, (self.weight_scales, self.bias))
        program.map(Restore(self.form.scales_in_turn, self.clamp), [sums, scales, *per_channel], result)
