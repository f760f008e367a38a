"""Sums, products and the other arithmetic on broadcast operands. Quotients are in `division`."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import reject_rows
from interpreter.ops.contract.context import Execute, Op, Tensor, require, require_supported
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import I8, I16, I32, I64, QUANTIZED, U8, Trait, operator
from interpreter.ops.families.quantize import vector_and_scalar_forms, vector_mask
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    BF16,
    FLOATS,
    arithmetic_clamp,
    broadcasting,
    centered,
    common_shape,
    gain_of,
    in_float_unless,
    in_float_unless_alike,
    operands,
    runs_on_codes,
    scaled_pair,
)
from interpreter.ops.numerics.epilogue import Clamp, Requantizer
from interpreter.ops.numerics.fixedpoint import Multiplier, power_of_two, rounding_shift
from interpreter.ops.numerics.tables import Binary, tabulated, tabulated_pairs

_NUMBERS = (*FLOATS, I32, I64, *QUANTIZED)


@dataclass(frozen=True)
class QuantizedSum:
    """ADD, SUB and SQUARED_DIFFERENCE: each operand, less its zero point and shifted left, gets a common scale."""

    left_shift: int
    zero_points: tuple[int, int]
    multipliers: tuple[Multiplier, Multiplier]
    requantizer: Requantizer

    @classmethod
    def of(cls, op: Op) -> Self:
        a, b = scaled_pair(op)
        common = 2 * float(max(a.scale, b.scale))
        reals = [float(a.scale) / common, float(b.scale) / common]
        if shifts := _shifts_to_output_scale(op):
            # Doubling first makes the first of the two roundings exact, which leaves a plain rounding shift.
            left_shift = 1
            reals = [2.0 ** (shift - 1) for shift in shifts]
            to_output = 1.0
        else:
            squared = op.node.op == "SQUARED_DIFFERENCE"
            usual = 7 if squared else 15 if a.dtype is I16 else 20
            left_shift = usual if op.numerics.left_shift is None else op.numerics.left_shift
            to_output = (common / 2**left_shift) ** (2 if squared else 1) / float(op.output.scale)
            in_float_unless(to_output < 1 or not left_shift)
            if op.numerics.shifts_first and a.size == b.size == math.prod(common_shape(a, b)):
                left_shift, reals = 0, [real * 2**left_shift for real in reals]
        multipliers = Multiplier.of(reals[0]), Multiplier.of(reals[1])
        return cls(left_shift, (a.zero_point, b.zero_point), multipliers, Requantizer.of(op, to_output))

    def rescaled(self, position: int, codes: Array) -> Array:
        return self.multipliers[position].round_twice(
            (codes.astype(np.int64) - self.zero_points[position]) << self.left_shift
        )


def _shifts_to_output_scale(op: Op) -> list[int] | None:
    """The operands' shifts, for int16 scales that are powers of two.

    One operand must be at the output's scale, and the other no coarser.
    """
    if op.output.dtype is not I16 or not op.options.get("pot_scale_int16") or op.numerics.left_shift is not None:
        return None
    a, b, output = (power_of_two(tensor.scale) for tensor in (*scaled_pair(op), op.output))
    if a is None or b is None or max(a, b) != output:
        return None
    return [a - max(a, b), b - max(a, b)]


@dataclass(frozen=True)
class NarrowSum:
    """ADD and SUB as XNNPACK has them: each operand less its zero point times a factor of 21 bits, and one shift."""

    zero_points: tuple[int, int]
    factors: tuple[int, int]
    shift: int
    clamp: Clamp
    output: Tensor

    @classmethod
    def of(cls, op: Op) -> Self:
        a, b = op.inputs
        gains = gain_of(op, a), gain_of(op, b) * (-1 if op.node.op == "SUB" else 1)
        shift = 21 - math.frexp(max(map(abs, gains)))[1]
        first, second = (round(math.ldexp(gain, shift)) for gain in gains)
        return cls((a.zero_point, b.zero_point), (first, second), shift, Clamp.of(op), op.output)

    def __call__(self, x: Array, y: Array) -> Array:
        a, b = ((codes.astype(np.int64) - zero) * k for codes, zero, k in zip((x, y), self.zero_points, self.factors))
        steps = a + b + (1 << self.shift - 1) >> self.shift
        return self.clamp(steps + self.output.zero_point).astype(self.output.dtype.numpy)


@dataclass(frozen=True)
class QuantizedProduct:
    """MUL: the product of the operands less their zero points is requantized."""

    zero_points: tuple[int, int]
    requantizer: Requantizer

    @classmethod
    def of(cls, op: Op) -> Self:
        a, b = scaled_pair(op)
        in_float_unless(runs_on_codes(a, b, op.output))
        rounding = Rounding.TWICE if op.rounding is Rounding.REFERENCE else op.rounding
        return cls((a.zero_point, b.zero_point), Requantizer.of(op, gain_of(op, a, b), rounding))

    def __call__(self, x: Array, y: Array) -> Array:
        return self.requantizer((x.astype(np.int32) - self.zero_points[0]) * (y.astype(np.int32) - self.zero_points[1]))


def _squared_difference(x: Array, y: Array) -> Array:
    difference: Array = x - y
    return np.square(difference, out=difference)


_SUMS: dict[str, Binary] = {"ADD": np.add, "SUB": np.subtract, "SQUARED_DIFFERENCE": _squared_difference}


@operator("ADD", dtypes=_NUMBERS, traits=Trait.BINARY | Trait.COMMUTES | Trait.CLAMPS | Trait.RESCALES)
@operator("SUB", dtypes=_NUMBERS, traits=Trait.BINARY | Trait.CLAMPS | Trait.RESCALES)
@operator(
    "SQUARED_DIFFERENCE", dtypes=(*FLOATS, I32, I64, I8, I16), traits=Trait.BINARY | Trait.COMMUTES | Trait.RESCALES
)
def add(op: Op) -> Execute:
    a, b = scaled_pair(op)
    if op.rounding is Rounding.NARROW:
        op.returns(shape := common_shape(a, b))
        return broadcasting(tabulated_pairs(NarrowSum.of(op), a.dtype), shape)
    if op.node.op == "SQUARED_DIFFERENCE" and a.dtype is I16:
        require_supported(a.is_quantized, "int16 without a scale")
        in_float_unless(op.numerics.left_shift is not None)
    forms = list(map(QuantizedSum.of, sum_forms(op))) if runs_on_codes(a, b, op.output) else []
    shape = common_shape(a, b)
    clamp = arithmetic_clamp(op)
    combine = _SUMS[op.node.op]
    op.returns(shape)
    if not forms:
        return broadcasting(combine if combine is _squared_difference else lambda x, y: clamp(combine(x, y)), shape)

    def kernel(form: QuantizedSum) -> Binary:
        left = tabulated(lambda codes: form.rescaled(0, codes).astype(np.int32), a.dtype)
        right = tabulated(lambda codes: form.rescaled(1, codes).astype(np.int32), a.dtype)
        return tabulated_pairs(lambda x, y: form.requantizer(combine(left(x), right(y))), a.dtype)

    if len(forms) == 1:
        return broadcasting(kernel(forms[0]), shape)
    in_vectors, rest = map(kernel, forms)
    is_in_vector = vector_mask(op)
    return broadcasting(lambda x, y: np.where(is_in_vector, in_vectors(x, y), rest(x, y)), shape)


def sum_forms(op: Op) -> tuple[Op, ...]:
    """The node itself, or its `vector_and_scalar_forms` if its last elements round otherwise than the others."""
    a, b = op.inputs
    is_broadcast = not a.size == b.size == math.prod(common_shape(a, b))
    return vector_and_scalar_forms(op) if op.depends_on_position and not is_broadcast else (op,)


@operator(
    "MUL",
    dtypes=(*_NUMBERS, DType.UINT32, DType.COMPLEX64),
    traits=Trait.BINARY | Trait.COMMUTES | Trait.CLAMPS | Trait.RESCALES,
)
def mul(op: Op) -> Execute:
    a, b = scaled_pair(op)
    if a.dtype is I16 and op.output.dtype in (I8, U8):
        return _narrowing_product(op)
    form = QuantizedProduct.of(op) if runs_on_codes(a, b, op.output) else None
    shape = common_shape(a, b)
    clamp = arithmetic_clamp(op)
    plain = op.options["fused_activation_function"] == "NONE"
    require(plain or a.dtype is not DType.COMPLEX64, "complex numbers cannot have an activation")
    op.returns(shape)
    return broadcasting(tabulated_pairs(form, a.dtype) if form else lambda x, y: clamp(x * y), shape)


def _narrowing_product(op: Op) -> Execute:
    """int16 to 8 bits, all in [-1, 1]: the last step of an unrolled LSTM cell."""
    a, b = op.inputs
    output = op.output
    in_float_unless(runs_on_codes(a, b) and runs_on_codes(output))
    in_float_unless([power_of_two(tensor.scale) for tensor in (a, b, output)] == [-15, -15, -7])
    shape = common_shape(a, b)
    clamp = Clamp.of(op)
    op.returns(shape, dtype=output.dtype)

    def product(x: Array, y: Array) -> Array:
        steps = rounding_shift(fixedmath.multiply(centered(a, x), y, bits=16), 8)
        return clamp(steps + output.zero_point).astype(output.dtype.numpy)

    return broadcasting(product, shape)


@operator("ADD_N", dtypes=(*FLOATS, I32, I64))
def add_n(op: Op) -> Execute:
    in_float_unless(not runs_on_codes(*op.inputs, op.output))
    shape = common_shape(*op.inputs)
    require(all(x.shape == shape for x in op.inputs), "its inputs differ in shape")
    op.returns(shape)
    return lambda *terms: reduce(np.add, terms)


@operator("MAXIMUM", "MINIMUM", dtypes=(*_NUMBERS, BF16), traits=Trait.BINARY | Trait.COMMUTES | Trait.PICKS)
def extremum(op: Op) -> Execute:
    a, b = operands(op, 2)
    in_float_unless_alike(a, b, op.output)
    op.returns(shape := common_shape(a, b))
    return broadcasting(np.maximum if op.node.op == "MAXIMUM" else np.minimum, shape)


@operator("ATAN2", dtypes=FLOATS)
def atan2(op: Op) -> Execute:
    in_float_unless(not runs_on_codes(*op.inputs, op.output))
    op.returns(shape := common_shape(*operands(op, 2)))
    return broadcasting(np.arctan2, shape)


@operator("POW", dtypes=(*FLOATS, I32, I64), traits=Trait.BINARY | Trait.PARTIAL_ON_CODES)
def power(op: Op) -> Execute:
    base, exponent = operands(op, 2)
    in_float_unless(not runs_on_codes(base, exponent, op.output))
    op.returns(shape := common_shape(base, exponent))
    if base.dtype.is_integer:
        return broadcasting(_integer_power, shape)
    if exponent.data is not None and exponent.size == 1 and exponent.data.item() == 2:
        return broadcasting(lambda x, _: np.square(x), shape)
    return broadcasting(np.power, shape)


def _integer_power(x: Array, exponent: Array) -> Array:
    reject_rows(exponent < 0, "an integer cannot be raised to a negative power")
    return np.asarray(np.power(x, exponent))
