"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, DType, round_half_away
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import I8, I16, QUANTIZED, U8, Trait, operator
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    FLOATS,
    has_parameters,
    holds_codes,
    in_float_unless,
    operands,
    runs_on_codes,
    saturated,
)
from interpreter.ops.numerics.fixedpoint import Multiplier, rounding_shift
from interpreter.ops.numerics.tables import Interpolation, Unary, c_math, look_up

_EXPONENT_INTEGER_BITS = 5
SUM_INTEGER_BITS = 12


def _beta(op: Op) -> float:
    return float(np.float32(op.options.get("beta", 1.0)))


def _peaks(x: Array) -> Array:
    """numpy is slow at many short reductions, so short vectors are laid side by side first."""
    if 0 < x.shape[-1] <= 32:
        return np.asarray(np.ascontiguousarray(np.moveaxis(x, -1, 0)).max(axis=0))[..., None]
    return np.asarray(x.max(axis=-1, keepdims=True)) if x.size else x


def _sums(x: Array) -> Array:
    return np.asarray(np.einsum("...i->...", np.ascontiguousarray(x)))[..., None]


def _below_peak(codes: Array) -> Array:
    """How far each code is below the greatest of its vector. That fits the unsigned type, whatever wraps on the way."""
    return np.asarray(_peaks(codes) - codes).view(f"u{codes.itemsize}")


@dataclass(frozen=True)
class Exponentials:
    """Tables for 8-bit codes, indexed by a code's distance, 0 to 255, from the greatest of its vector."""

    exponents: Array
    """Q5 -beta * scale * distance; the least int32 where that is out of range."""
    values: Array
    """Q0 exp of the above; 0 where it is out of range."""
    terms: Array
    """The values as Q12, in which they are summed."""

    @classmethod
    def of(cls, op: Op) -> Self:
        fraction_bits = 31 - _EXPONENT_INTEGER_BITS
        real = _beta(op) * float(op.input(0).scale) * 2**fraction_bits
        multiplier = Multiplier.of(min(real, 2**30 - 1))
        distances = np.arange(256)
        in_range = distances <= (2**_EXPONENT_INTEGER_BITS - 1 << fraction_bits) >> max(int(multiplier.exponent), 0)
        exponents = multiplier.round_twice(-distances * in_range)
        values = fixedmath.exp_of_negative(exponents, _EXPONENT_INTEGER_BITS) * in_range
        return cls(np.where(in_range, exponents, -(2**31)), values, rounding_shift(values, SUM_INTEGER_BITS))

    def sums(self, distances: Array) -> Array:
        return _sums(look_up(self.terms, distances))


def _softmax_8_bit(op: Op) -> Unary:
    exponentials = Exponentials.of(op)
    output = op.output
    bits = 8 * output.dtype.numpy.itemsize

    def on_codes(codes: Array) -> Array:
        distances = _below_peak(codes)
        inverse, shift = fixedmath.reciprocal(exponentials.sums(distances), SUM_INTEGER_BITS)
        shift += 31 - bits
        # Nothing is negative, so the rounded product and its rounding shift are one addition and one shift.
        shares = look_up(exponentials.values, distances)
        shares *= inverse
        shares >>= 30
        shares += 1 + (1 << shift)
        shares >>= shift + 1
        return saturated(output, shares)

    return on_codes


def float_exponentials(op: Op) -> Array:
    """A float32 table of exp for 8-bit codes, indexed by the distance from the greatest code."""
    return c_math("exp")(-op.input(0).scale * np.float32(_beta(op)) * np.arange(256, dtype=np.float32))


def _sums_in_turn(x: Array) -> Array:
    """Adds from the first to the last, since the codes depend on a float sum's last bit."""
    return np.cumsum(x, axis=-1)[..., -1:]


def _softmax_in_floats(op: Op) -> Unary:
    table = float_exponentials(op)
    output = op.output

    def on_codes(codes: Array) -> Array:
        values = look_up(table, _below_peak(codes))
        values *= 1 / (_sums_in_turn(values) * output.scale)
        return saturated(output, np.floor(values + 0.5) if output.dtype is U8 else round_half_away(values))

    return on_codes


@dataclass(frozen=True)
class Softmax16:
    """int16: exp over [-10, 0] and 1 / (1 + x) over [0, 1] are interpolated, with Q0 results."""

    multiplier: Multiplier
    """Converts a difference of codes to steps of 10 / 65535."""
    exp: Interpolation
    inverse: Interpolation

    @classmethod
    def of(cls, op: Op) -> Self:
        width = np.float32 if op.numerics.float32_scales else np.float64
        step = width(1) / 65535
        return cls(
            Multiplier.of(float(op.input(0).scale) * _beta(op) / (10 / 65535)),
            Interpolation.of(c_math("exp") if width is np.float32 else np.exp, width(10) / 65535, 32767, 2 * step),
            Interpolation.of(lambda x: 1 / (1 + x), step, -32768, 2 * step),
        )

    def exp_by_distance(self) -> Array:
        return self.exp(np.maximum(self.multiplier.round_twice(-np.arange(65536)) + 32767, -32768).clip(max=32767))

    def normalized(self, values: Array) -> Array:
        sums = _sums(values.astype(np.int64))
        length = fixedmath.bit_length(sums)
        fraction = (((sums << 18) >> length) + 1 >> 1) - (3 << 15)
        shares = values.astype(np.int32) * self.inverse(np.clip(fraction, -32768, 32767))
        return np.asarray(np.clip((shares + (1 << (length - 2))) >> (length - 1), 0, 32767)).astype(np.int16)


def _softmax_16_bit(op: Op) -> Unary:
    form = Softmax16.of(op)
    table = form.exp_by_distance()
    return lambda codes: form.normalized(look_up(table, _below_peak(codes)))


def _vectors(op: Op) -> Tensor:
    (x,) = operands(op, 1)
    require(x.rank >= 1, "its input is a scalar")
    require(x.is_quantized or not x.dtype.is_integer, "its input has no scale")
    return x


def _less_peak(x: Array) -> Array:
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    return np.asarray(wide - _peaks(wide))


@operator(
    "SOFTMAX",
    dtypes=(*FLOATS, *QUANTIZED),
    note="in float if the output's scale is not LiteRT's",
    traits=Trait.RESCALES,
    result_range=(0, 1),
)
def softmax(op: Op) -> Execute:
    x = _vectors(op)
    output = op.output
    beta = _beta(op)
    if holds_codes(x) or holds_codes(output):
        in_float_unless(runs_on_codes(x) and x.size and beta > 0 and output.dtype in (x.dtype, I16))
        least, greatest = (0, 32767) if x.dtype is I16 else output.dtype.bounds
        # Converters write near misses such as 1/65535 after 8-bit inputs. After int16 ones, only ONE and TICO do,
        # and mean them.
        tolerance = 1e-6 if x.dtype is I16 else 1e-3
        takes_any_scale = op.rounding is Rounding.FLOAT32_AWAY and output.dtype is U8 and output.zero_point == 0
        in_float_unless(takes_any_scale or has_parameters(output, 1 / (greatest - least + 1), least, tolerance))
        op.returns(x.shape, dtype=output.dtype)
        if op.rounding is Rounding.FLOAT32_AWAY:
            return _softmax_in_floats(op)
        return _softmax_16_bit(op) if x.dtype is I16 else _softmax_8_bit(op)
    op.returns(x.shape)

    def on_numbers(rows: Array) -> Array:
        result = _less_peak(rows)
        if beta != 1:
            result *= beta
        np.exp(result, out=result)
        result /= _sums(result)
        return result.astype(rows.dtype, copy=False)

    return on_numbers


def _log_softmax_8_bit(op: Op) -> Unary:
    exponentials = Exponentials.of(op)
    output = op.output

    def on_codes(codes: Array) -> Array:
        distances = _below_peak(codes)
        sums = np.minimum(exponentials.sums(distances), DType.INT32.bounds[1])
        logs = look_up(exponentials.exponents, distances) - fixedmath.log(
            sums, SUM_INTEGER_BITS, _EXPONENT_INTEGER_BITS
        )
        return saturated(output, rounding_shift(logs, 31 - _EXPONENT_INTEGER_BITS - 4))

    return on_codes


def _log_softmax_in_floats(op: Op) -> Unary:
    table = float_exponentials(op)
    x = op.input(0)
    output = op.output

    def on_codes(codes: Array) -> Array:
        logs = c_math("log")(_sums_in_turn(look_up(table, _below_peak(codes))))
        offsets = (x.scale * _peaks(codes).astype(np.float32) + logs) / output.scale
        return saturated(output, np.rint(x.scale / output.scale * codes.astype(np.float32) - offsets))

    return on_codes


@operator(
    "LOG_SOFTMAX",
    dtypes=(*FLOATS, I8, U8),
    note="in float if the output's scale is not LiteRT's",
    traits=Trait.RESCALES,
    result_range=(-16, 0),
)
def log_softmax(op: Op) -> Execute:
    x = _vectors(op)
    output = op.output
    if runs_on_codes(x, output):
        in_float_unless(x.size and has_parameters(output, 1 / 16, x.dtype.bounds[1]))
        op.returns(x.shape)
        return _log_softmax_in_floats(op) if op.rounding is Rounding.FLOAT32 else _log_softmax_8_bit(op)
    op.returns(x.shape)

    def on_numbers(rows: Array) -> Array:
        result = _less_peak(rows)
        result -= np.log(_sums(np.exp(result)))
        return result.astype(rows.dtype, copy=False)

    return on_numbers
