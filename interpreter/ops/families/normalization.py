"""Operators that scale a vector by its own statistics, and the rotary position embedding."""

import math
from dataclasses import replace

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import broadcast_shape, with_rank
from interpreter.ops.contract.context import Execute, Op, Tensor, require, require_supported
from interpreter.ops.contract.registry import F32, I8, U8, Trait, operator
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    centered,
    has_parameters,
    holds_codes,
    in_float_unless,
    operands,
    runs_on_codes,
    saturated,
)
from interpreter.ops.numerics.epilogue import Clamp


def _require_floats(op: Op) -> None:
    in_float_unless(not any(map(holds_codes, (*op.inputs, op.output))))
    require_supported(all(x.dtype is F32 for x in op.inputs), "inputs that are not float32")


def _require_one_per_channel(parameter: Tensor, channels: int) -> None:
    fits = parameter.size in (1, channels) and parameter.size == max(parameter.shape, default=1)
    require(fits, f"{parameter.name!r} must be a vector of 1 or {channels} elements, not {list(parameter.shape)}")


def _along_last_axis(parameter: Array, rank: int) -> Array:
    return parameter.reshape(len(parameter), *[1] * (rank - 1), parameter[0].size)


def _sum_of_squares(x: Array, dtype: type[np.number]) -> Array:
    x = np.ascontiguousarray(x)
    return np.asarray(np.einsum("...i,...i->...", x, x, dtype=dtype))[..., None]


@operator("L2_NORMALIZATION", dtypes=(F32, I8, U8), traits=Trait.RESCALES, result_range=(-1, 1))
def l2_normalization(op: Op) -> Execute:
    (x,) = operands(op, 1)
    output = op.output
    require(x.rank >= 1, "its input is a scalar")
    if quantized := runs_on_codes(x, output):
        in_float_unless(has_parameters(output, 1 / 128, x.dtype.bounds[0] + 128))
    require(quantized or x.dtype is F32, "its input has no scale")
    clamp = Clamp.of(op)
    op.returns(x.shape)
    if not quantized:
        return lambda rows: clamp(rows / np.maximum(np.sqrt(_sum_of_squares(rows, np.float32)), 1e-6))

    def on_codes(codes: Array) -> Array:
        steps = centered(x, codes)
        inverse = fixedmath.inverse_sqrt(_sum_of_squares(steps, np.int64))
        if x.dtype is U8:
            return clamp(saturated(output, inverse.round_twice(steps << 7)))
        return clamp(saturated(output, replace(inverse, exponent=inverse.exponent + 7).round_twice(steps)))

    return on_codes


@operator("LOCAL_RESPONSE_NORMALIZATION", dtypes=(F32,))
def local_response_normalization(op: Op) -> Execute:
    (x,) = operands(op, 1)
    radius = op.options["radius"]
    bias, alpha, beta = (np.float32(op.options[name]) for name in ("bias", "alpha", "beta"))
    _require_floats(op)
    require(x.rank >= 1, "its input is a scalar")
    require(radius >= 0, "its radius is negative")
    op.returns(x.shape)

    def normalize(rows: Array) -> Array:
        squares = np.square(rows)
        sums = squares.copy()
        for offset in range(1, min(radius + 1, x.shape[-1])):
            sums[..., offset:] += squares[..., :-offset]
            sums[..., :-offset] += squares[..., offset:]
        return np.asarray(rows * (bias + alpha * sums) ** -beta)

    return normalize


@operator("INSTANCE_NORM", dtypes=(F32,), traits=Trait.CLAMPS_FLOATS)
def instance_norm(op: Op) -> Execute:
    x, gamma, beta = operands(op, 3)
    _require_floats(op)
    require(x.rank in (3, 4), f"its input must have rank 3 or 4, not {x.rank}")
    channels, pixel_axes = (x.shape[3], (2, 3)) if x.rank == 4 else (x.shape[1], (3,))
    for parameter in gamma, beta:
        _require_one_per_channel(parameter, channels)
    clamp = Clamp.of(op)
    epsilon = op.options["epsilon"]
    op.returns(x.shape)
    pixels = math.prod(x.shape[axis - 1] for axis in pixel_axes)

    def per_channel(parameter: Array) -> Array:
        return _along_last_axis(parameter, 4) if x.rank == 4 else _along_last_axis(parameter, 2)[..., None]

    def mean(values: Array) -> Array:
        return np.asarray(values.sum(axis=pixel_axes, keepdims=True) / pixels)

    def normalize(rows: Array, gain: Array, offset: Array) -> Array:
        deviations = rows.astype(np.float64, order="C")
        deviations -= mean(deviations)
        scaled = deviations * (per_channel(gain) / np.sqrt(mean(np.square(deviations)) + epsilon))
        return clamp((scaled + per_channel(offset)).astype(np.float32))

    return normalize


@operator("RMS_NORM", dtypes=(F32,))
def rms_norm(op: Op) -> Execute:
    x, gamma = operands(op, 2)
    _require_floats(op)
    require(x.rank >= 1, "its input is a scalar")
    _require_one_per_channel(gamma, x.shape[-1])
    op.returns(x.shape)
    epsilon = float(np.float32(op.options["epsilon"]))

    def normalize(rows: Array, gain: Array) -> Array:
        wide = rows.astype(np.float64, order="C")
        wide /= np.sqrt(_sum_of_squares(wide, np.float64) / x.shape[-1] + epsilon)
        return np.asarray(wide * _along_last_axis(gain, x.rank)).astype(np.float32)

    return normalize


@operator("ROPE", dtypes=(F32,), note="the tables are broadcast")
def rope(op: Op) -> Execute:
    x, sin, cos = operands(op, 3)
    _require_floats(op)
    require(x.rank >= 1 and x.shape[-1] % 2 == 0, "its input's last axis must have an even length")
    for table in sin, cos:
        fits = table.shape[-1:] == x.shape[-1:] and broadcast_shape(x.shape, table.shape) == x.shape
        require(fits, f"a table of {list(table.shape)} does not fit an input of {list(x.shape)}")
    require_supported(op.options["mode"] == "GPT_NEOX", f"the mode {op.options['mode']}")
    op.returns(x.shape)
    return lambda rows, sines, cosines: rotated(rows, with_rank(sines, x.rank), with_rank(cosines, x.rank))


def rotated(x: Array, sines: Array, cosines: Array) -> Array:
    """Rotates as GPT-NeoX does: each element turns with the one that lies half the last axis away."""
    half = x.shape[-1] // 2
    return np.asarray(x * cosines + np.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sines)
