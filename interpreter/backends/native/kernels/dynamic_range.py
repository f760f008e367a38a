"""The steps around a dynamic-range product, with the float operations of `ops.dynamic_range` in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.memory import NO_BORDER, Border, View, dense_strides
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula, walk
from interpreter.backends.native.targets import ByteDot, Target
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT8, INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.numerics.dynamic_range import Quantizer
from interpreter.ops.numerics.epilogue import NO_FRACTIONS, Clamp
from interpreter.ops.numerics.linear import DynamicRange, Linear, Restoring

_PARAMETERS = 4
"""A vector's scale, the inverse of that, and its least and greatest code less the zero point."""
_GROUP = 8
_SHORT_VECTOR = 256


@dataclass(frozen=True)
class Ranges(Routine):
    """Arguments: the vectors, and their parameters. A vector that is not finite gets NaN for its scale."""

    quantizer: Quantizer
    vectors: int
    size: int
    row_stride: int

    def emit(self, code: Code) -> None:
        """Short vectors, such as pixels, go in groups, whose parameters are worked out in the lanes of one register."""
        is_grouped = self.size <= _SHORT_VECTOR and self.vectors >= _GROUP
        group = _GROUP if is_grouped else 1
        rows = code.rows, (self.row_stride, self.vectors * _PARAMETERS)
        for x, parameters in walk(code, code.arguments(FLOAT32, FLOAT32), [rows]):
            for start in code.loop(self.vectors, group):
                first = start.at_most(code.size(self.vectors - group))  # the last group overlaps the one before it
                ends = [self._ends(x + (first + at) * self.size) for at in range(group)]
                low, high = (vector_of(side) for side in zip(*ends)) if is_grouped else ends[0]
                scale, *others = _PARAMETERS_OF[self.quantizer](low, high)
                found = [scale + high * 0, *others]
                in_order = [entry.lane(at) for at in range(group) for entry in found] if is_grouped else found
                (parameters + first * _PARAMETERS).store(vector_of(in_order))

    def _ends(self, x: Pointer) -> tuple[Expr, Expr]:
        """The least and the greatest of a vector and 0. The greatest is infinite if any value is not finite."""
        code = x.code
        lanes = code.target.lanes * (1 if self.size <= _SHORT_VECTOR else 2)
        low, high, flaw = (code.variable(code.constant(FLOAT32.times(lanes), 0)) for _ in range(3))
        for at, count in code.pieces(self.size, lanes):
            values = (x + at).load(lanes, count)
            low.set(low.get().at_most(values))
            high.set(high.get().at_least(values))
            flaw.set(values.intrinsic("fmuladd", 0, flaw.get()))
        greatest = flaw.get().equals(0).select(high.get(), high.get().like(math.inf))
        return simd.across(low.get(), Expr.at_most), simd.across(greatest, Expr.at_least)


def _symmetric(low: Expr, high: Expr) -> list[Expr]:
    reach = high.at_least(-low)
    top = low.like(127)
    reach = reach.equals(0).select(top, reach)
    return [reach / top, top / reach, -top, top]


def _asymmetric(low: Expr, high: Expr) -> list[Expr]:
    step = (high - low).to(FLOAT64) / 255
    step = low.equals(high).select(step.like(1), step)
    below, above = low.to(FLOAT64) / step, high.to(FLOAT64) / step
    nearer_end = (-below + 128 < above + 127).select(-below - 128, -above + 127)
    zero_point, scale = _nearest_within(nearer_end, step.like(-128), step.like(127)).to(FLOAT32), step.to(FLOAT32)
    return [scale, scale.like(1) / scale, -zero_point - 128, -zero_point + 127]


def _as_xnnpack(low: Expr, high: Expr) -> list[Expr]:
    inverse = low.like(255) / (high - low)
    # Without a range all codes are 0. The scale of 0 then hides what rounding leaves of a float sum of their bytes.
    scale = low.like(1) / inverse
    inverse = inverse.equals(math.inf).select(low.like(1), inverse)
    below, above = low * inverse, high * inverse
    nearer_end = ((below - 128) + (above + 127) > 0).select(-below - 128, -above + 127)
    zero_point = _even_within(nearer_end, low.like(-128), low.like(127)).to(FLOAT32)
    return [scale, inverse, -zero_point - 128, -zero_point + 127]


_PARAMETERS_OF = {Quantizer.SYMMETRIC: _symmetric, Quantizer.ASYMMETRIC: _asymmetric, Quantizer.XNNPACK: _as_xnnpack}


def _even_within(x: Expr, low: Expr, high: Expr) -> Expr:
    """Rounds to an int32 within the bounds, halves to even. NaN gives `low`."""
    return ((x > low).select(x, low).at_most(high) + NO_FRACTIONS - NO_FRACTIONS).to(INT32)


def _nearest_within(x: Expr, low: Expr, high: Expr) -> Expr:
    """Rounds to an int32 within the bounds, halves away from zero. NaN gives `low`."""
    x = (x > low).select(x, low).at_most(high)
    almost_half = math.nextafter(0.5, 0) if x.type.bits == 64 else 0.5 - 2.0**-25
    return (x + x.like(almost_half).intrinsic("copysign", x)).to(INT32)


@dataclass(frozen=True)
class Codes(Formula):
    quantizer: Quantizer

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda x, inverse, low, high: self.rounded(x * inverse, low, high).to(INT16)

    def rounded(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return (_even_within if self.quantizer is Quantizer.XNNPACK else _nearest_within)(x, low, high)


@dataclass(frozen=True)
class ByteCodes(Codes):
    """Each vector's least code becomes the least byte of the target's products."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        least = _least_byte(constants.code.target)
        return lambda x, inverse, low, high: (self.rounded(x * inverse, low, high) - (low.to(INT32) - least)).to(INT8)


def _least_byte(target: Target) -> int:
    return -128 if target.byte_dot is ByteDot.SIGNED else 0


@dataclass(frozen=True)
class Restore(Formula):
    """Sums of `ByteCodes` have two more operands: the vector's least code, and the sum of the channel's weights."""

    restoring: Restoring
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        least = _least_byte(constants.code.target)

        def compute(sums: Expr, of_vector: Expr, of_channel: Expr, bias: Expr, *of_bytes: Expr) -> Expr:
            x = (sums + (of_bytes[0].to(sums.type) - least) * of_bytes[1] if of_bytes else sums).to(FLOAT32)
            if self.restoring is Restoring.FUSED:
                return clamped((x * of_vector).intrinsic("fmuladd", of_channel, bias), self.clamp)
            in_turn = self.restoring is Restoring.IN_TURN
            scaled = x * of_channel * of_vector if in_turn else x * (of_vector * of_channel)
            return clamped(scaled + bias, self.clamp)

        return compute


@dataclass(frozen=True)
class Scaling:
    """In all the views here, the axes ahead of the form's count the vectors that have a range of their own."""

    form: DynamicRange
    weight_scales: Array
    bias: Array
    clamp: Clamp

    @classmethod
    def of(cls, linear: Linear) -> Self:
        return cls(linear.dynamic_range(), linear.weight_scales(), linear.real_bias(), Clamp.of(linear.op))

    def quantize(self, program: Program, x: View, border: Border = NO_BORDER, *, in_bytes: bool) -> tuple[View, ...]:
        """The codes, with the border that `x` must have, and the vectors' ranges. Layers of one input share them."""
        if (key := (self.form.quantizer, self.form.axes, x, border, in_bytes)) not in program.shared:
            codes = View.allocate(INT8 if in_bytes else INT16, x.shape, border)
            # The border is quantized too, since a byte's zero differs between images. Every range includes 0.
            source, destination = (view if border == NO_BORDER else view.with_border(border) for view in (x, codes))
            dense = program.compact(source)
            vectors = math.prod(x.shape[: -len(self.form.axes)])
            ranges = program.temporary(FLOAT32, (vectors, _PARAMETERS))
            quantizer = self.form.quantizer
            size = math.prod(source.shape) // vectors
            program.call(Ranges(quantizer, vectors, size, dense.block.row_stride), dense, ranges)
            formula = ByteCodes(quantizer) if in_bytes else Codes(quantizer)
            program.map(formula, [dense, *self._parameters(ranges, x)[1:]], destination)
            program.shared[key] = codes, ranges
        return program.shared[key]

    def restore(self, program: Program, sums: View, ranges: View, of_bytes: Array | None, result: View) -> None:
        """`of_bytes` has the sum of each channel's weights, if the codes were bytes."""
        scale, _, low, _ = self._parameters(ranges, sums)
        operands = [sums, scale, *map(View.of_constant, (self.weight_scales, self.bias))]
        operands += [] if of_bytes is None else [low, View.of_constant(of_bytes.astype(sums.element.numpy))]
        program.map(Restore(self.form.restoring, self.clamp), operands, result)

    def _parameters(self, ranges: View, like: View) -> list[View]:
        vectors = like.shape[: -len(self.form.axes)]
        rest = len(self.form.axes)
        shape = (*vectors, *[1] * rest)
        strides = (*dense_strides((*vectors, _PARAMETERS))[:-1], *[0] * rest)
        return [ranges.strided(shape, strides, at) for at in range(_PARAMETERS)]
