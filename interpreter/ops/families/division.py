"""DIV, FLOOR_DIV and FLOOR_MOD."""

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import reject_rows
from interpreter.ops.contract.context import Execute, Op
from interpreter.ops.contract.registry import I8, I16, I32, I64, QUANTIZED, Trait, operator
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    FLOATS,
    arithmetic_clamp,
    broadcasting,
    centered,
    common_shape,
    in_float_unless,
    operands,
    runs_on_codes,
)
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.fixedpoint import Multiplier, rounding_shift
from interpreter.ops.numerics.tables import Binary, tabulated_pairs


def _refusing_zero(divide: Binary, zero: int = 0) -> Binary:
    def checked(x: Array, y: Array) -> Array:
        reject_rows(y == zero, "division by zero")
        return divide(x, y)

    return checked


def _quotient_of_codes(op: Op) -> Binary:
    """The dividend, shifted to fill 32 bits, times the divisor's reciprocal, times the ratio of the scales."""
    a, b = op.inputs
    output = op.output
    clamp = Clamp.of(op)
    to_output = Multiplier.of(float(a.scale) / (float(b.scale) * float(output.scale)))

    def on_codes(x: Array, y: Array) -> Array:
        divisor = centered(b, y)
        dividend = centered(a, x) * np.sign(divisor)
        inverse, inverse_shift = fixedmath.reciprocal(np.maximum(np.abs(divisor), 1), 31)
        headroom = 31 - fixedmath.bit_length(np.maximum(dividend, ~dividend))
        quotient = fixedmath.multiply(fixedmath.multiply(dividend << headroom, inverse), to_output.mantissa)
        # The reference shifts an int32 by this much, which is undefined beyond 31: for quotients near zero.
        shift = np.clip(inverse_shift + headroom - to_output.exponent, 0, 62)
        return clamp(rounding_shift(quotient, shift) + output.zero_point).astype(output.dtype.numpy)

    return on_codes


@operator(
    "DIV", dtypes=(*FLOATS, I32, I64, *QUANTIZED), traits=Trait.BINARY | Trait.PARTIAL_ON_CODES | Trait.CLAMPS_FLOATS
)
def div(op: Op) -> Execute:
    a, b = operands(op, 2)
    quantized = runs_on_codes(a, b, op.output)
    shape = common_shape(a, b)
    clamp = arithmetic_clamp(op)
    op.returns(shape)
    if quantized:
        return broadcasting(_refusing_zero(tabulated_pairs(_quotient_of_codes(op), a.dtype), b.zero_point), shape)
    if a.dtype.is_integer:
        return broadcasting(_refusing_zero(lambda x, y: clamp((x - np.fmod(x, y)) // y)), shape)
    return broadcasting(lambda x, y: clamp(x / y), shape)


def _floor_of_quotient(x: Array, y: Array) -> Array:
    return np.asarray(np.floor(np.divide(x, y, dtype=np.float64))).astype(x.dtype, copy=False)


@operator("FLOOR_DIV", "FLOOR_MOD", dtypes=(*FLOATS, I8, I16, I32, I64), traits=Trait.BINARY | Trait.PARTIAL)
def floor_division(op: Op) -> Execute:
    a, b = operands(op, 2)
    in_float_unless(not runs_on_codes(a, b, op.output))
    op.returns(shape := common_shape(a, b))
    whole = a.dtype.is_integer
    if op.node.op == "FLOOR_MOD":
        return broadcasting(_refusing_zero(np.mod) if whole else np.mod, shape)
    return broadcasting(_refusing_zero(np.floor_divide if whole else _floor_of_quotient), shape)
