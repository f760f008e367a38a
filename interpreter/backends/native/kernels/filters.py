"""The weights and channel constants of a convolution or dense layer, and their packing in the order of use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.constants import part
from interpreter.backends.native.kernels.epilogue import (
    INT32_LIMIT,
    Epilogue,
    FloatEpilogue,
    HighProduct,
    WholeSums,
    integer_ending,
)
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.memory import is_byte_coded
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT16, Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import NeedsValue, Tensor, require_supported
from interpreter.ops.numerics.dynamic_range import CODE_REACH
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear import Arithmetic, Linear
from interpreter.ops.numerics.linear_kernel import code_range
from interpreter.trace.folding import Dequantized

INT16_MAX = (1 << 15) - 1
FEW_CHANNELS = 4
"""So few would leave most lanes of a tile idle."""
_SHUFFLED_CHANNELS = 16
_COST_OF_AN_OFFSET = 8
"""The cost of an offset for one pixel, counted in dot products."""


class Coded(NamedTuple):
    """Float weights as whole numbers times scales."""

    codes: Weights
    scales: Weights
    """Each channel's scales, one for each of the equal blocks of its weights."""


@dataclass(frozen=True)
class Filters:
    weights: Weights
    """Floats, or integers less the zero point that fit int16. Without the epilogue's gain."""
    epilogue: Epilogue
    fields: Sequence[Array]
    coded: Coded | None = None
    zero: int = 0
    """What stands for 0 if the inputs come as bytes."""

    @classmethod
    def of(cls, linear: Linear) -> Self | None:
        """None unless 32-bit sums provably give what the numpy kernel does."""
        if linear.arithmetic is Arithmetic.FLOAT:
            weights = _weights(linear, Linear.real_weights)
            return cls(weights, FloatEpilogue(Clamp.of(linear.op)), [linear.real_bias()], coded_weights(linear))
        weights = _weights(linear, Linear.integer_weights)
        if (largest := max(map(abs, weights.bounds))) > INT16_MAX:
            return None
        if linear.arithmetic is Arithmetic.DYNAMIC_RANGE:
            fits = weights.sum_span(-CODE_REACH, CODE_REACH).max() < INT32_LIMIT
            return cls(weights, WholeSums(), [np.zeros(linear.channels, np.int32)]) if fits else None
        if not (is_centered(linear.x) and is_centered(linear.op.output)):
            return None
        span = weights.sum_span(*code_range(linear.x))
        may_gain = largest * HighProduct.gain <= INT16_MAX
        ending = integer_ending(linear.requantizer(), linear.integer_bias(), span, may_gain=may_gain)
        return None if ending is None else cls(weights, *ending)

    def picked(self, channels: Array) -> Self:
        """The filters of those channels. This reads all the weights, so use it only where they are few."""
        weights = Weights.of(self.weights.values()[channels])
        return replace(self, weights=weights, fields=[field[channels] for field in self.fields], coded=None)

    def gained(self) -> Array:
        return (self.weights.values() * self.epilogue.gain).astype(self.epilogue.element.numpy)

    def suit_bytes(self, target: Target, run: int, groups: int = 1) -> bool:
        """Whether 8-bit inputs are best multiplied as bytes, where sums are over runs of so many neighbours."""
        if target.byte_dot is None or self.weights.channels // groups <= FEW_CHANNELS:
            return False
        wide, narrow = (-(-run // simd.dot_depth(target, element)) for element in (INT16, INT8))
        least, greatest = self.weights.bounds
        if least >= -128 and greatest < 128:
            return narrow < wide
        saved = self.weights.size // run * (wide - narrow) // target.lanes
        return greatest - least < 256 and groups == 1 and saved >= _COST_OF_AN_OFFSET

    @property
    def byte_offset(self) -> int:
        """The number to subtract from all the weights, so that they fit a signed byte."""
        least, greatest = self.weights.bounds
        return int(max(greatest - 127, 0) + min(least + 128, 0))

    def fields_for_bytes(self) -> list[Array]:
        """The fields with the start for sums of bytes, which lack the epilogue's gain."""
        start, *fields = self.fields
        return [(start // self.epilogue.gain - self.zero * self.weights.sums).astype(np.int32), *fields]

    def on_bytes(self) -> Self:
        """Less the `byte_offset`, and with the `fields_for_bytes`."""
        offset = self.byte_offset
        weights = self.weights.changed(offset, self.weights.shape[1:], lambda slab: slab - offset)
        return replace(self, weights=weights if offset else self.weights, fields=self.fields_for_bytes())


def _weights(linear: Linear, decode: Callable[[Linear], Array]) -> Weights:
    tensor = linear.weights
    axis = linear.channel_axis
    op = linear.op
    shape = (linear.channels, *tensor.shape[:axis], *tensor.shape[axis + 1 :])
    blocks_across = tensor.quantization and tensor.quantization.block_size and axis == tensor.rank - 1

    def read(span: slice) -> Array:
        # Shuffled weights are in tiles, and a single channel would pass for one scale in all.
        step = _SHUFFLED_CHANNELS * (tensor.quantization.block_size if tensor.quantization and blocks_across else 1)
        start = max(min(span.start, linear.channels - 2), 0) // step * step
        stop = min(-(-span.stop // step) * step, linear.channels)
        slab = decode(replace(linear, weights=part(tensor, axis, slice(start, stop)), channels=stop - start))
        return np.moveaxis(slab, axis, 0)[span.start - start : span.stop - start]

    if not tensor.is_constant:
        raise NeedsValue(tensor)
    require_supported(not (tensor.quantization and tensor.quantization.block_shape), "blocks across channels")
    meaning = decode.__name__, op.node.op, op.options.get("weights_format"), linear.arithmetic, axis
    return Weights(shape, read, (tensor, meaning))


def coded_weights(linear: Linear) -> Coded | None:
    """None unless each channel's scales go with equal blocks of its weights."""
    if isinstance(linear.weights.stored, Dequantized):
        linear = replace(linear, weights=linear.weights.stored.codes)
    tensor = linear.weights
    axis = linear.channel_axis
    if (quantization := tensor.quantization) is None or quantization.offset is not None:
        return None
    if tensor.dtype.numpy.itemsize > 1 or linear.op.options.get("weights_format", "DEFAULT") != "DEFAULT":
        return None
    if (
        axis == tensor.rank - 1
        if quantization.block_size
        else not quantization.per_tensor and quantization.axis != axis
    ):
        return None
    if not quantization.block_size:
        return Coded(_weights(linear, _centered), Weights.of(linear.weight_scales()[:, None]))
    grid = np.moveaxis(quantization.stored_scale, axis, 0)
    blocks = tensor.size // linear.channels // quantization.block_size
    scales = Weights(
        (linear.channels, blocks), lambda span: grid[span].reshape(-1, blocks).astype(np.float32), (tensor, axis)
    )
    return Coded(_weights(linear, _centered), scales)


def _centered(linear: Linear) -> Array:
    assert linear.weights.quantization is not None
    return linear.weights.quantization.centered(linear.weights.constant(), linear.weights.rank)


def is_centered(tensor: Tensor) -> bool:
    """Whether it is held as int16 in which 0 stands for 0."""
    return is_byte_coded(tensor) or (tensor.is_quantized and tensor.dtype is DType.INT16 and tensor.zero_point == 0)


def lane_channels(target: Target, element: Type, lanes: int, vectors: int) -> Array:
    """The channel in each lane of so many vectors: whole bundles, and then perhaps a single vector."""
    channels = np.arange(vectors * lanes)
    bundled = vectors // 2 * 2 * lanes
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
