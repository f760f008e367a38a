"""Runs a `Linear` in its arithmetic. The operator supplies only how activations and weights are multiplied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Tensor
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.numerics.dynamic_range import CODE_REACH, QuantizedVectors
from interpreter.ops.numerics.epilogue import Clamp, Requantizer, along_channels
from interpreter.ops.numerics.float_requantizer import FloatRequantizer
from interpreter.ops.numerics.linear import Arithmetic, Linear, Restoring
from interpreter.ops.numerics.product import holding_type, sum_bounds

LinearKernel: TypeAlias = Callable[[Array, Array, Array | None], Array]
"""Activations, weights and bias to the result."""


@dataclass(frozen=True)
class Contraction:
    """An operator's products and sums, on floats. Every array has a row axis."""

    pack: Callable[[Array], Array]
    """Weights to the form that `multiply` wants; it runs once if they are constant."""
    multiply: Callable[[Array, Array], Array]
    """Activations and packed weights to sums, in fresh memory."""
    shape: Shape
    """The shape of one row's sums, with the channels last."""
    depth: int
    """The most products in one sum."""


def linear_kernel(linear: Linear, contraction: Contraction) -> LinearKernel:
    build = {Arithmetic.FLOAT: _float, Arithmetic.INTEGER: _integer}
    return build.get(linear.arithmetic, _dynamic_range)(linear, contraction)


def code_range(tensor: Tensor) -> tuple[int, int]:
    """The least and greatest of `code - zero_point`."""
    assert tensor.quantization is not None
    least, greatest = tensor.dtype.bounds
    zero_points = tensor.quantization.zero_point
    return least - int(zero_points.max()), greatest - int(zero_points.min())


def once(tensor: Tensor, prepare: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`prepare`, done ahead if `tensor` is constant."""
    if tensor.data is None:
        return prepare
    prepared = prepare(tensor.data[None])
    return lambda _: prepared


def _bias_rows(rows: Array, shape: Shape) -> Array:
    return rows.reshape(len(rows), *[1] * (len(shape) - 1), shape[-1])


def _float_epilogue(linear: Linear, shape: Shape) -> Callable[[Array, Array | None], Array]:
    clamp = Clamp.of(linear.op)
    bias = linear.bias
    if bias is None:
        return lambda sums, _: clamp(sums)
    if not bias.is_constant:
        return lambda sums, rows: clamp(sums + _bias_rows(bias.real(np.asarray(rows)), shape))
    addend = along_channels(linear.real_bias(), shape)
    return lambda sums, _: clamp(np.add(sums, addend, out=sums))


def _float(linear: Linear, contraction: Contraction) -> LinearKernel:
    packed = once(linear.weights, lambda rows: contraction.pack(linear.real_weights(rows)))
    finish = _float_epilogue(linear, contraction.shape)
    return lambda x, weights, bias: finish(contraction.multiply(x, packed(weights)), bias)


def _exact_weights(
    linear: Linear, contraction: Contraction, low: int, high: int
) -> tuple[Callable[[Array], Array], Array]:
    """Packed integer weights in a float type that keeps the sums exact, and a bound on each channel's sums."""
    if linear.weights.is_constant:
        by_channel = np.moveaxis(linear.integer_weights(), linear.channel_axis, 0)
        bounds = sum_bounds(by_channel.reshape(linear.channels, linear.weights.size // linear.channels), low, high)
    else:
        largest = max(map(abs, code_range(linear.weights))) * max(-low, high)
        bounds = np.full(linear.channels, largest * contraction.depth)
    dtype = holding_type(bounds)
    return once(linear.weights, lambda rows: contraction.pack(linear.integer_weights(rows).astype(dtype))), bounds


def _integer_epilogue(linear: Linear, shape: Shape, bounds: Array) -> Callable[[Array, Array | None], Array]:
    requantize = linear.requantizer()
    if linear.bias is not None and not linear.bias.is_constant:
        return lambda sums, rows: requantize(sums.astype(np.int64) + _bias_rows(np.asarray(rows), shape))
    if requantize.rounding is Rounding.FLOAT64:
        addend = along_channels(linear.integer_bias().astype(np.float64), shape)
        return lambda sums, _: requantize(sums + addend)
    if requantize.rounding is Rounding.FLOAT32:
        return _float32_epilogue(requantize, linear.integer_bias(), shape, bounds)
    in_floats = FloatRequantizer.of(requantize, linear.integer_bias(), bounds, shape)
    return lambda sums, _: in_floats(sums)


def _float32_epilogue(
    requantize: Requantizer, bias: Array, shape: Shape, bounds: Array
) -> Callable[[Array, Array | None], Array]:
    if max(np.abs(bias).max(), bounds.max()) > 1 << 24:
        return lambda sums, _: requantize(sums.astype(np.int64) + bias)
    # Both terms are exact in float32, so their sum rounds as the whole number would.
    addend = along_channels(bias.astype(np.float32), shape)
    spread = replace(requantize, real=along_channels(requantize.real, shape))
    return lambda sums, _: spread.of_floats(np.add(sums, addend, out=sums))


def _integer(linear: Linear, contraction: Contraction) -> LinearKernel:
    packed, bounds = _exact_weights(linear, contraction, *code_range(linear.x))
    finish = _integer_epilogue(linear, contraction.shape, bounds)
    zero_point = linear.x.zero_point

    def execute(x: Array, weights: Array, bias: Array | None) -> Array:
        weights = packed(weights)
        centered = x.astype(weights.dtype, order="C")
        if zero_point:
            centered -= zero_point
        return finish(contraction.multiply(centered, weights), bias)

    return execute


def _weights_in_blocks(linear: Linear, contraction: Contraction) -> Callable[[Array], Array]:
    """Each code times its block's scale, which float32 holds exactly."""
    scales = linear.block_scales()[..., None]
    real = linear.weights.constant().reshape(*scales.shape[:2], -1) * scales
    packed = contraction.pack(real.reshape(1, *linear.weights.shape))
    return lambda _: packed


def _dynamic_range(linear: Linear, contraction: Contraction) -> LinearKernel:
    form, scales = linear.dynamic_range(), linear.weight_scales()
    if linear.arithmetic is Arithmetic.BLOCKWISE:
        packed = _weights_in_blocks(linear, contraction)
    else:
        packed, _ = _exact_weights(linear, contraction, -CODE_REACH, CODE_REACH)
    finish = _float_epilogue(linear, contraction.shape)

    def execute(x: Array, weights: Array, bias: Array | None) -> Array:
        vectors = QuantizedVectors.of(x, form.quantizer, form.axes)
        weights = packed(weights)
        sums = contraction.multiply(vectors.codes.astype(weights.dtype, copy=False), weights)
        sums = sums.astype(np.float32, copy=False)
        if form.restoring is Restoring.IN_TURN:
            sums *= scales
        sums *= vectors.scales * scales if form.restoring is Restoring.AT_ONCE else vectors.scales
        if form.restoring is Restoring.FUSED:  # float64 holds the product of two float32 exactly
            return finish(np.multiply(sums, scales, dtype=np.float64), bias).astype(np.float32)
        return finish(sums, bias)

    return execute
