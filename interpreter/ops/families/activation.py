"""The rectifiers and their smooth kin."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, QUANTIZED, U8, Trait, operator
from interpreter.ops.families.unary import rescaled, unary
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    F16,
    FLOATS,
    broadcasting,
    centered,
    common_shape,
    gain_of,
    holds_codes,
    in_float_unless,
    narrowly_scaled,
    operands,
    runs_on_codes,
    saturated,
)
from interpreter.ops.numerics.epilogue import Clamp, Requantizer
from interpreter.ops.numerics.fixedpoint import Multiplier, rounding_shift
from interpreter.ops.numerics.tables import Unary, c_math, sampled, tabulated_pairs


def rectifier_clamp(op: Op) -> Clamp:
    """The bounds of RELU and its three bounded forms."""
    if op.node.op == "RELU_0_TO_1":
        return replace(Clamp.of(op, "RELU_N1_TO_1"), low=Clamp.of(op, "RELU").low)
    return Clamp.of(op, op.node.op)


@operator(
    "RELU",
    "RELU6",
    "RELU_N1_TO_1",
    "RELU_0_TO_1",
    dtypes=(*FLOATS, *QUANTIZED, I32, I64),
    traits=Trait.UNARY | Trait.RESCALES,
)
def relu(op: Op) -> Execute:
    runs_on_codes(op.input(0), op.output)  # ahead of the clamp, which needs one scale
    clamp = rectifier_clamp(op)

    def on_numbers(x: Array) -> Array:
        return x.clip(clamp.low, clamp.high)

    def on_codes(codes: Array) -> Array:
        return clamp(rescaled(op, centered(op.input(0), codes)))

    return unary(op, on_numbers, lambda _: on_codes, on_integers=True)


def _above_zero(x: Array) -> Array:
    """`clip` with two bounds is faster than `maximum` with a scalar."""
    return x.clip(0, np.inf)


def _below_zero(x: Array) -> Array:
    return x.clip(-np.inf, 0)


def _leaky(x: Array, alpha: Array | np.float32) -> Array:
    """Leaky ReLU without a mask, which numpy is slow at."""
    result: Array = _below_zero(x) * alpha
    result += _above_zero(x)
    return result


@operator("LEAKY_RELU", dtypes=(*FLOATS, *QUANTIZED), traits=Trait.UNARY | Trait.RESCALES)
def leaky_relu(op: Op) -> Execute:
    x = op.input(0)
    output = op.output
    alpha = np.float32(op.options["alpha"])

    def on_codes(codes: Array) -> Array:
        steps = centered(x, codes)
        if op.rounding is Rounding.NARROW:
            gain = x.scale / output.scale
            return saturated(output, np.where(steps > 0, *(narrowly_scaled(steps, k) for k in (gain, gain * alpha))))
        below = Multiplier.of(float(x.scale) * abs(float(alpha)) / float(output.scale)).round_twice(steps)
        return np.where(steps >= 0, rescaled(op, steps), saturated(output, -below if alpha < 0 else below))

    return unary(op, partial(_leaky, alpha=alpha), lambda _: on_codes)


@dataclass(frozen=True)
class QuantizedPrelu:
    """Steps from the zero point go through `above`, or if negative, times alpha's steps through `below`."""

    zero_points: tuple[int, int]
    above: Requantizer
    below: Requantizer

    @classmethod
    def of(cls, op: Op) -> Self:
        x, alpha = op.inputs
        output = op.output
        in_float_unless(runs_on_codes(x, output) and holds_codes(alpha))
        in_float_unless(alpha.dtype is x.dtype or (x.dtype, alpha.dtype) == (I16, I8))
        slopes = alpha.quantization
        above = Requantizer.of(op, gain_of(op, x))
        assert slopes is not None
        if slopes.per_tensor:
            return cls((x.zero_point, alpha.zero_point), above, Requantizer.of(op, gain_of(op, x, alpha)))
        # Scales for each channel have an integer form only in ONE, for int16.
        along_channels = slopes.axis == alpha.rank - 1 and not slopes.block_size
        in_float_unless(alpha.dtype is I16 and along_channels and not slopes.zero_point.any())
        return cls((0, 0), above, Requantizer.of(op, (x.scale * slopes.scale).astype(float) / float(output.scale)))

    def __call__(self, x: Array, alpha: Array) -> Array:
        steps = x.astype(np.int32) - self.zero_points[0]
        positive = steps >= 0
        scaled = steps * (alpha.astype(np.int32) - self.zero_points[1])
        return np.where(positive, self.above(steps), self.below(scaled))


@operator("PRELU", dtypes=(*FLOATS, *QUANTIZED), traits=Trait.BINARY | Trait.RESCALES)
def prelu(op: Op) -> Execute:
    x, alpha = operands(op, 2)
    form = QuantizedPrelu.of(op) if any(map(holds_codes, (x, alpha, op.output))) else None
    require(form or not x.dtype.is_integer, "its input has no scale")
    shape = common_shape(x, replace(alpha, dtype=x.dtype) if form else alpha)
    require(shape == x.shape, f"an alpha of {list(alpha.shape)} does not fit an input of {list(x.shape)}")
    op.returns(shape)
    if form is None:
        return broadcasting(_leaky, shape)
    return broadcasting(tabulated_pairs(form, x.dtype), shape)


def _elu(x: Array) -> Array:
    result: Array = np.expm1(_below_zero(x))
    result += _above_zero(x)
    return result


@operator("ELU", dtypes=(*FLOATS, I8), traits=Trait.UNARY | Trait.RESCALES)
def elu(op: Op) -> Execute:
    return unary(op, _elu, lambda op: sampled(op, lambda x: np.where(x < 0, c_math("expm1")(x), x)))


TAIL_SCALE = 0.3
TAIL_SERIES = (
    -0.0208330599,
    0.113561845,
    -0.230827492,
    0.195214755,
    -0.0822206792,
    0.0976224515,
    0.077897662,
    0.110337173,
    0.119560078,
    0.119687264,
)
"""P(Z > z) * exp(z**2 / 2) / t for a standard normal Z, as a polynomial in t = 1 / (1 + 0.3 z), highest power first.

A least-squares fit of the relative error on z in [0, 15], where that error stays under 1e-8.
"""


def _gelu(x: Array) -> Array:
    """x * P(Z < x), as max(x, 0) - |x| * P(Z > |x|), which keeps its precision in the negative tail."""
    z = np.abs(x).clip(0, 40)
    t = z * TAIL_SCALE
    t += 1
    np.divide(1, t, out=t)
    tail = t * TAIL_SERIES[0]
    for coefficient in TAIL_SERIES[1:]:
        tail += coefficient
        tail *= t
    tail *= z
    z *= z
    z *= -0.5
    tail *= np.exp(z, out=z)
    result: Array = np.subtract(_above_zero(x), tail, out=tail)
    return result


def _gelu_by_tanh(x: Array, tanh: Unary = np.tanh) -> Array:
    result: Array = 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return result


@operator("GELU", dtypes=(F32, F16, *QUANTIZED), traits=Trait.UNARY | Trait.RESCALES)
def gelu(op: Op) -> Execute:
    if op.options["approximate"]:
        return unary(op, _gelu_by_tanh, lambda op: sampled(op, partial(_gelu_by_tanh, tanh=c_math("tanh"))))
    return unary(op, _gelu, lambda op: sampled(op, lambda x: 0.5 * x * c_math("erfc")(x * -math.sqrt(0.5))))


def _hard_swish(x: Array) -> Array:
    result: Array = x + 3
    np.clip(result, 0, 6, out=result)
    result *= x
    result /= 6
    return result


def _hard_swish_codes(op: Op) -> Unary:
    """Hard swish in 16-bit fixed point.

    It multiplies x, at the output's scale, by a gate that rises from 0 to 1 as x goes from -3 to 3.
    """
    x = op.input(0)
    output = op.output
    fine_scale = x.scale / 128
    to_output = Multiplier.of(fine_scale / output.scale)
    to_gate = Multiplier.of(fine_scale / np.float32(3 / 32768))

    def on_codes(codes: Array) -> Array:
        fine = centered(x, codes) << 7
        exponent = int(to_gate.exponent)
        gate = fixedmath.saturating_left_shift(fine, max(exponent - 1, 0), bits=16)
        gate = fixedmath.multiply(gate, to_gate.short_mantissa, bits=16)
        gate = fixedmath.saturating_left_shift(gate, 1, bits=16) if exponent > 0 else rounding_shift(gate, -exponent)
        product = ((gate + (1 << 15)) >> 1) * fixedmath.multiply(fine, to_output.short_mantissa, bits=16)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return saturated(output, rounding_shift(truncated, -to_output.exponent))

    return on_codes


@operator("HARD_SWISH", dtypes=(*FLOATS, I8, U8), traits=Trait.UNARY | Trait.RESCALES)
def hard_swish(op: Op) -> Execute:
    if runs_on_codes(x := op.input(0), op.output):
        in_float_unless(x.scale / 128 / op.output.scale < 1)
    return unary(op, _hard_swish, _hard_swish_codes)
