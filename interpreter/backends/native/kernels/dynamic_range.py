"""The steps around a dynamic-range product, with the float operations of `ops.dynamic_range` in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.memory import NO_BORDER, Border, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula, walk
from interpreter.backends.native.targets import ByteDot, Target
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT8, INT16, INT32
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
class ByteCodes(Formula):
    """Each vector's least code becomes the least byte of the target's products."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        least = _least_byte(constants.code.target)
        return lambda x, inverse, low, high: (_nearest_within(x * inverse, low, high) - (low.to(INT32) - least)).to(
            INT8
        )


def _least_byte(target: Target) -> int:
    return -128 if target.byte_dot is ByteDot.SIGNED else 0


@dataclass(frozen=True)
class Restore(Formula):
    """Sums of `ByteCodes` have two more operands: the vector's least code, and the sum of the channel's weights."""

    scales_in_turn: bool
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        least = _least_byte(constants.code.target)

        def compute(sums: Expr, of_vector: Expr, of_channel: Expr, bias: Expr, *of_bytes: Expr) -> Expr:
            x = (sums + (of_bytes[0].to(INT32) - least) * of_bytes[1] if of_bytes else sums).to(FLOAT32)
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

    def quantize(self, program: Program, x: View, border: Border = NO_BORDER, *, in_bytes: bool) -> tuple[View, ...]:
        """The codes, with the border that `x` must have, and the vectors' ranges. Layers of one input share them."""
        if (key := (self.form.asymmetric, x, border, in_bytes)) not in program.shared:
            codes = View.allocate(INT8 if in_bytes else INT16, x.shape, border)
            # The border is quantized too, since a byte's zero differs between images. Every range includes 0.
            source, destination = (view if border == NO_BORDER else view.with_border(border) for view in (x, codes))
            dense, (vectors, *rest) = program.compact(source), source.shape
            ranges = program.temporary(FLOAT32, (vectors, _PARAMETERS))
            program.call(Ranges(self.form.asymmetric, vectors, math.prod(rest), dense.block.row_stride), dense, ranges)
            program.map(ByteCodes() if in_bytes else Codes(), [dense, *_parameters(ranges, x)[1:]], destination)
            program.shared[key] = codes, ranges
        return program.shared[key]

    def restore(self, program: Program, sums: View, ranges: View, of_bytes: Weights | None, result: View) -> None:
        scale, _, low, _ = _parameters(ranges, sums)
        operands = [sums, scale, *map(View.of_constant, (self.weight_scales, self.bias))]
        operands += [low, View.of_constant(of_bytes.sums.astype(np.int32))] if of_bytes else []
        program.map(Restore(self.form.scales_in_turn, self.clamp), operands, result)


def _parameters(ranges: View, like: View) -> list[View]:
    rest = len(like.shape) - 1
    return [ranges.strided((like.shape[0], *[1] * rest), (_PARAMETERS, *[0] * rest), at) for at in range(_PARAMETERS)]
