"""LOGISTIC and TANH."""

import math
from functools import cache, partial

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import I16, QUANTIZED, Trait, operator
from interpreter.ops.families.unary import unary
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    BF16,
    FLOATS,
    centered,
    has_parameters,
    in_float_unless,
    runs_on_codes,
    saturated,
)
from interpreter.ops.numerics.fixedpoint import Multiplier, power_of_two, rounding_shift
from interpreter.ops.numerics.tables import Unary, c_math, sampled


def logistic(x: Array) -> Array:
    result: Array = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


_TYPES = (*FLOATS, BF16, *QUANTIZED)
_NOTE = "int16 in float if the output's scale is not LiteRT's"


@operator("LOGISTIC", dtypes=_TYPES, note=_NOTE, traits=Trait.UNARY | Trait.RESCALES, result_range=(0, 1))
@operator("TANH", dtypes=_TYPES, note=_NOTE, traits=Trait.UNARY | Trait.RESCALES, result_range=(-1, 1))
def sigmoid(op: Op) -> Execute:
    x = op.input(0)
    if x.dtype is I16 and runs_on_codes(x, op.output):
        in_float_unless(has_parameters(op.output, 2**-15, 0) and x.scale < 1)
    if op.rounding is Rounding.SERIES:
        return unary(op, np.tanh if op.node.op == "TANH" else logistic, _series_codes)
    if op.node.op == "TANH":
        return unary(op, np.tanh, _tanh_codes)
    return unary(op, logistic, _logistic_codes)


def _series_codes(op: Op) -> Unary:
    x = op.input(0)
    is_tanh = op.node.op == "TANH"
    function = fixedmath.tanh if is_tanh else fixedmath.logistic
    if x.dtype is I16:  # its codes are Q3, or for TANH twice those
        doubles = int(power_of_two(x.scale) == -11)
        return lambda codes: function(
            fixedmath.saturating_left_shift(codes.astype(np.int64), doubles, bits=16), 3, bits=16
        ).astype(np.int16)
    to_q4 = Multiplier.of(float(x.scale) * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(to_q4.exponent)))

    def on_codes(codes: Array) -> Array:
        steps = centered(x, codes)
        inside = rounding_shift(function(to_q4.round_twice(steps), 4), 24 if is_tanh else 23)
        return saturated(op.output, np.select([steps <= -radius, steps >= radius], [-256, 256], inside))

    return on_codes


def _logistic_codes(op: Op) -> Unary:
    if op.output.dtype is not I16:
        return sampled(op, lambda x: 1 / (1 + c_math("exp")(-x)))
    return partial(interpolated_logistic, scale=op.input(0).scale)


def _tanh_codes(op: Op) -> Unary:
    if op.output.dtype is not I16:
        return sampled(op, c_math("tanh"))
    return partial(interpolated_tanh, scale=op.input(0).scale)


def interpolated_logistic(codes: Array, scale: np.float32) -> Array:
    """The logistic function from int16 codes of that scale to codes of the scale 2**-15."""
    position = _position(codes, scale, exact_powers=(-12,))
    upper = _upper_half(position, fraction_bits=9, beyond=0x7FFF << 10)
    return np.asarray((np.where(position >= 0, upper, (1 << 25) - 1 - upper) + (1 << 9)) >> 10).astype(np.int16)


def interpolated_tanh(codes: Array, scale: np.float32) -> Array:
    position = _position(codes, scale, exact_powers=(-12, -11))
    upper = _upper_half(position, fraction_bits=8, beyond=0xFFFF << 8) - (1 << 23)  # tanh x = 2 logistic 2x - 1
    return np.asarray((np.where(position >= 0, upper, -1 - upper) + (1 << 7)) >> 8).astype(np.int16)


def _position(codes: Array, scale: np.float32, exact_powers: tuple[int, ...]) -> Array:
    """int16 codes in units of 1 / (3 * 4096), by a multiplier that is cut to 15 bits."""
    power = power_of_two(scale)
    multiplier = 3 * 4096 * (2.0**power if power is not None and power in exact_powers else float(scale))
    shift = 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier = 2 * multiplier
        shift = shift + 1
    return np.asarray((codes.astype(np.int64) * int(multiplier) + ((1 << shift) >> 1)) >> shift)


def _upper_half(position: Array, fraction_bits: int, beyond: int) -> Array:
    """The logistic of |position|, interpolated between the knots, with 16 + `fraction_bits` bits."""
    knots = _knots()
    piece, along = np.divmod(np.abs(position), 1 << fraction_bits)
    within = np.minimum(piece, 254)
    return np.where(piece > 254, beyond, (knots[within] << fraction_bits) + along * np.diff(knots)[within])


@cache
def _knots() -> Array:
    """65536 * logistic(i / 24), each raised by half of what the chord to the next knot sags below the curve."""
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    at_knots = curve[::2]
    midway = curve[1::2]
    knots = np.rint(at_knots[:-1] + (midway - (at_knots[:-1] + at_knots[1:]) / 2) / 2).astype(np.int64)
    knots[-1] = 0xFFFF
    return np.asarray(knots)
