"""The weights and channel constants of a convolution or dense layer, and their packing in the order of use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.kernels.epilogue import (
    INT32_LIMIT,
    Epilogue,
    FloatEpilogue,
    HighProduct,
    WholeSums,
    integer_ending,
)
from interpreter.backends.native.memory import is_byte_coded
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Tensor
from interpreter.ops.numerics.dynamic_range import CODE_REACH
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear import Arithmetic, Linear
from interpreter.ops.numerics.linear_kernel import code_range

INT16_MAX = (1 << 15) - 1


@dataclass(frozen=True)
class Filters:
    weights: Array
    """Channels first; float32, or int16 less the zero point. Without the epilogue's gain."""
    epilogue: Epilogue
    fields: Sequence[Array]
    least_input: int | None = None
    """Set if both the weights and the inputs less this number fit in bytes."""

    @classmethod
    def of(cls, linear: Linear) -> Self | None:
        """None unless 32-bit sums provably give what the numpy kernel does."""
        if linear.arithmetic is Arithmetic.FLOAT:
            weights = np.moveaxis(linear.real_weights(), linear.channel_axis, 0)
            return cls(weights, FloatEpilogue(Clamp.of(linear.op)), [linear.real_bias()])
        weights = np.moveaxis(linear.integer_weights(), linear.channel_axis, 0)
        least, greatest = int(weights.min()), int(weights.max())
        if (largest := max(greatest, -least)) > INT16_MAX:
            return None
        weights = weights.astype(np.int16)
        if linear.arithmetic is Arithmetic.DYNAMIC_RANGE:
            fits = sum_span(weights, -CODE_REACH, CODE_REACH).max() < INT32_LIMIT
            return cls(weights, WholeSums(), [np.zeros(linear.channels, np.int32)]) if fits else None
        if not (is_centered(linear.x) and is_centered(linear.op.output)):
            return None
        span, may_gain = sum_span(weights, *code_range(linear.x)), largest * HighProduct.gain <= INT16_MAX
        ending = integer_ending(linear.requantizer(), linear.integer_bias(), span, may_gain=may_gain)
        in_bytes = is_byte_coded(linear.x) and least >= -128 and greatest < 128
        return None if ending is None else cls(weights, *ending, code_range(linear.x)[0] if in_bytes else None)

    def picked(self, channels: Array | slice) -> Self:
        return replace(self, weights=self.weights[channels], fields=[field[channels] for field in self.fields])

    def gained(self) -> Array:
        return self.weights if self.epilogue.gain == 1 else self.weights * np.int16(self.epilogue.gain)


def sum_span(weights: Array, low: int, high: int) -> Array:
    """The least and the greatest sum of each channel, for inputs in `low..high`."""
    axes = tuple(range(1, weights.ndim))
    positive = np.maximum(weights, 0).sum(axes, np.int64)
    negative = weights.sum(axes, np.int64) - positive
    return np.stack([positive * low + negative * high, positive * high + negative * low])


def is_centered(tensor: Tensor) -> bool:
    """Whether it is held as int16 in which 0 stands for 0."""
    return is_byte_coded(tensor) or (tensor.is_quantized and tensor.dtype is DType.INT16 and tensor.zero_point == 0)


def lane_channels(target: Target, element: Type, lanes: int, vectors: int) -> Array:
    """The channel in each lane of so many vectors: whole bundles, and then perhaps a single vector."""
    channels, bundled = np.arange(vectors * lanes), vectors // 2 * 2 * lanes
    channels[:bundled] = channels[:bundled].reshape(-1, 2 * lanes)[:, simd.bundle_order(target, element, lanes)].ravel()
    return channels


def in_lanes(per_channel: Array, channels: Array) -> Array:
    """Lanes beyond the last channel repeat it. Their results are never stored."""
    return np.take(per_channel, channels, axis=0, mode="clip")


def packed_fields(fields: Sequence[Array], channels: Array, lanes: int) -> Array:
    vectors = [in_lanes(field, channels).view(np.int32).reshape(len(channels) // lanes, -1) for field in fields]
    return np.concatenate(vectors, axis=1).ravel()


def in_dot_groups(weights: Array, depth: int) -> Array:
    """Split the last axis into groups of `depth`, filling the last group up with zeros."""
    if missing := -weights.shape[-1] % depth:
        weights = np.pad(weights, [*[(0, 0)] * (weights.ndim - 1), (0, missing)])
    return weights.reshape(*weights.shape[:-1], -1, depth)
