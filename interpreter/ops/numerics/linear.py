"""The weights, bias and epilogue of convolutions and dense layers, in the form that every backend packs from."""

from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from interpreter.ir.types import Array, DType, Quantization
from interpreter.ops.contract.context import NoIntegerKernel, Op, Tensor, require, require_supported
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, QUANTIZED, U8
from interpreter.ops.numerics import xnnpack
from interpreter.ops.numerics.block_products import is_block_product
from interpreter.ops.numerics.dynamic_range import Quantizer, signed_codes
from interpreter.ops.numerics.epilogue import Clamp, Requantizer

_SHUFFLED_TILES = {"SHUFFLED4x16INT8": (4, 16), "SHUFFLED16x1FLOAT32": (16, 1)}
_MATRIX_OPERATORS = ("FULLY_CONNECTED", "BATCH_MATMUL")


class Arithmetic(Enum):
    FLOAT = "float activations; the weights are float or are dequantized"
    INTEGER = "quantized throughout"
    DYNAMIC_RANGE = "float activations that are quantized on the fly"
    BLOCKWISE = "the same, where the weights' scale changes along the sum"


class Restoring(Enum):
    """The float operations from a sum to the result."""

    AT_ONCE = "sum * (activation scale * weight scale) + bias"
    IN_TURN = "(sum * weight scale) * activation scale + bias"
    FUSED = "(sum * activation scale) * weight scale + bias, of which the last two round once"


@dataclass(frozen=True)
class DynamicRange:
    """How an operator quantizes its activations on the fly, and scales its sums back."""

    quantizer: Quantizer
    axes: tuple[int, ...]
    """The last axes, which share one range: a vector's, or an image's."""
    restoring: Restoring


@dataclass(frozen=True)
class Linear:
    op: Op
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    channels: int
    arithmetic: Arithmetic
    channel_axis: int

    @classmethod
    def of(cls, op: Op, x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> Self:
        """Part of a shape rule: it checks, and reads no operand's value."""
        require_supported(not is_block_product(op), "a product in blocks, which is a `BlockProduct`")
        channels = weights.shape[channel_axis]
        require(weights.size > 0, "its weights are empty")
        require(bias is None or bias.size == channels, f"its bias does not have {channels} elements")
        if (shuffle := op.options.get("weights_format", "DEFAULT")) != "DEFAULT":
            require_supported(shuffle in _SHUFFLED_TILES, f"the weights format {shuffle}")
            whole = not np.remainder(weights.shape, _SHUFFLED_TILES[shuffle]).any()
            require(whole, f"weights of {list(weights.shape)} cannot be stored as {shuffle}")
        arithmetic = _arithmetic(op, x, weights, bias, channel_axis)
        Clamp.of(op)
        return cls(op, x, weights, bias, channels, arithmetic, channel_axis)

    @property
    def result_type(self) -> DType:
        return self.op.output.dtype if self.arithmetic is Arithmetic.INTEGER else F32

    def real_weights(self, rows: Array | None = None) -> Array:
        """The real values of the constant weights, or of `rows` that are fed at run time."""
        return self.weights.real(self._unshuffled(rows))

    def real_bias(self) -> Array:
        return (
            np.zeros(self.channels, np.float32) if self.bias is None else self.bias.real(self.bias.constant()).ravel()
        )

    def integer_weights(self, rows: Array | None = None) -> Array:
        """Codes less their zero points, as int32; of the constant, or of `rows` that are fed at run time."""
        assert self.weights.quantization is not None
        codes = self._unshuffled(rows)
        if self._ignores_zero_points():
            return codes.astype(np.int32)
        if self.arithmetic is Arithmetic.DYNAMIC_RANGE and self.weights.quantization.per_tensor:
            return signed_codes(self.weights, codes).astype(np.int32, copy=False)
        by_channel = Quantization(1, self.weights.quantization.zero_point, self.channel_axis)
        return by_channel.centered(codes, self.weights.rank)

    def integer_bias(self) -> Array:
        return np.zeros(self.channels, np.int64) if self.bias is None else self.bias.constant().ravel().astype(np.int64)

    def weight_scales(self) -> Array:
        """The scale that remains to be applied to each channel's sums."""
        assert self.weights.quantization is not None
        scales = np.float32(1) if self.arithmetic is Arithmetic.BLOCKWISE else self.weights.quantization.scale
        return np.broadcast_to(scales, (self.channels,))

    def block_scales(self) -> Array:
        """[channel, block]"""
        assert self.weights.quantization is not None
        scales = self.weights.quantization.stored_scale
        return xnnpack.in_bfloat16(scales) if xnnpack.is_delegated(self.op) else scales.astype(np.float32)

    def requantizer(self) -> Requantizer:
        if self.op.rounding is Rounding.FLOAT32:
            return Requantizer.of(self.op, self.x.scale * self.weight_scales() / self.op.output.scale, Rounding.FLOAT32)
        width = np.float32 if self.op.numerics.float32_scales or self._only_in_circle() else np.float64
        product = np.multiply(self.weight_scales(), self.x.scale, dtype=width).astype(np.float64)
        return Requantizer.of(self.op, product / float(self.op.output.scale), self._rounding())

    def dynamic_range(self) -> DynamicRange:
        name = self.op.node.op
        image = tuple(range(1 - self.x.rank, 0))
        if xnnpack.is_delegated(self.op):
            by_vector = name in _MATRIX_OPERATORS or xnnpack.is_pointwise(self.op)
            return DynamicRange(Quantizer.XNNPACK, (-1,) if by_vector else image, Restoring.FUSED)
        if name in _MATRIX_OPERATORS:
            asymmetric = self.op.options["asymmetric_quantize_inputs"] or self.arithmetic is Arithmetic.BLOCKWISE
            return DynamicRange(Quantizer.of_reference(asymmetric), (-1,), Restoring.AT_ONCE)
        if name == "CONV_2D" and np.ptp(self.weight_scales()) == 0 and self.x.shape[-1] == self.weights.shape[-1]:
            return DynamicRange(Quantizer.SYMMETRIC, image, Restoring.AT_ONCE)
        restoring = Restoring.AT_ONCE if name == "DEPTHWISE_CONV_2D" else Restoring.IN_TURN
        return DynamicRange(Quantizer.ASYMMETRIC, image, restoring)

    def _unshuffled(self, rows: Array | None) -> Array:
        stored = self.weights.constant() if rows is None else rows
        if (shuffle := self.op.options.get("weights_format", "DEFAULT")) == "DEFAULT":
            return stored
        height, width = _SHUFFLED_TILES[shuffle]
        tiles = stored.reshape(-1, stored.shape[-1] // width, height, width).swapaxes(1, 2).reshape(stored.shape)
        return tiles ^ 0x80 if shuffle == "SHUFFLED4x16INT8" else tiles

    def _rounding(self) -> Rounding:
        if self.op.rounding is not Rounding.REFERENCE:
            return self.op.rounding
        name = self.op.node.op
        options = self.op.options
        if name == "FULLY_CONNECTED":
            if self.weights.dtype is I16:
                return Rounding.SHORT
            stored = self.op.node.inputs[1]
            sparse = self.op.output.dtype is I8 and stored is not None and stored.sparsity is not None
            return Rounding.TWICE if sparse or options["weights_format"] != "DEFAULT" else Rounding.FLOAT64
        narrow_sums = options.get("quantized_bias_type") is I32 and self.weights.dtype is not I16
        return Rounding.SHORT if self.x.dtype is I16 and not narrow_sums else Rounding.TWICE

    def _only_in_circle(self) -> bool:
        """Whether this is one of ONE's convolutions that LiteRT has no kernel for."""
        assert self.weights.quantization is not None
        channelwise_uint8 = self.x.dtype is U8 and not self.weights.quantization.per_tensor
        return self.op.node.op not in _MATRIX_OPERATORS and (channelwise_uint8 or self.weights.dtype is I16)

    def _ignores_zero_points(self) -> bool:
        """Whether LiteRT's kernel for this node takes int8 weights to be symmetric, whatever the file says."""
        assert self.weights.quantization is not None
        if self.weights.dtype is not I8:
            return False
        if self.op.node.op == "FULLY_CONNECTED":
            return self.arithmetic is Arithmetic.INTEGER and not self.weights.quantization.per_tensor
        return self.op.node.op in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def _arithmetic(op: Op, x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> Arithmetic:
    by_channel = weights.dtype.numpy.itemsize <= 2 and _scaled_by_channel(op, weights, channel_axis)
    if x.dtype is F32:
        for operand in filter(None, (weights, bias)):
            is_real = operand.is_quantized or operand.dtype.numpy.kind == "f"
            require_supported(
                is_real, f"float activations with {operand.name!r}, which is {operand.dtype} without scales"
            )
        if xnnpack.rounds_for_blocks(op):
            return Arithmetic.BLOCKWISE
        dynamic = by_channel and op.weight_mode != "weight-only" and not op.node.op.startswith("CONV_3D")
        return Arithmetic.DYNAMIC_RANGE if dynamic else Arithmetic.FLOAT
    require_supported(x.dtype.is_integer, f"{x.dtype} activations with these weights")
    whole_bias = bias is None or bias.dtype in (I32, I64)
    if not (by_channel and whole_bias and x.is_quantized and op.output.is_quantized and op.output.dtype in QUANTIZED):
        raise NoIntegerKernel
    require_supported(x.scale >= 0 and op.output.scale > 0, "activations whose scale is not positive")
    return Arithmetic.INTEGER


def _scaled_by_channel(op: Op, weights: Tensor, channel_axis: int) -> bool:
    """Whether all products of a sum share a scale, which can then be applied to the sum."""
    if (quantization := weights.quantization) is None or quantization.block_size:
        return False
    if op.node.op in _MATRIX_OPERATORS:
        return quantization.per_tensor or quantization.axis == channel_axis
    return quantization.scale.size in (1, weights.shape[channel_axis])  # LiteRT's convolutions never read the axis
