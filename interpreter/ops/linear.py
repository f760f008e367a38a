"""The weights, bias and epilogue of convolutions and dense layers, in the form that every backend packs from."""

from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.context import NoIntegerKernel, Op, Tensor, require, require_supported
from interpreter.ops.epilogue import Clamp, Requantizer, Rounding
from interpreter.ops.registry import F32, I16, U8


class Arithmetic(Enum):
    FLOAT = "float activations; the weights are float or are dequantized"
    INTEGER = "quantized throughout"
    DYNAMIC_RANGE = "float activations that are quantized on the fly"


@dataclass(frozen=True)
class Linear:
    op: Op
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    channels: int
    arithmetic: Arithmetic

    @classmethod
    def of(cls, op: Op, x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> Self:
        """Part of a shape rule: it checks, and reads no operand's value."""
        channels = weights.shape[channel_axis]
        require(bias is None or bias.size == channels, f"its bias does not have {channels} elements")
        if (quantization := weights.quantization) and not quantization.per_tensor and not quantization.block_size:
            require(quantization.axis == channel_axis, "its weights are not quantized along the output channels")
        blockwise = quantization is not None and quantization.block_size > 0
        if x.dtype is F32:
            require_supported(quantization or not weights.dtype.is_integer, "integer weights without scales")
            dynamic = quantization and not blockwise and op.weight_mode == "dynamic-range"
            arithmetic = Arithmetic.DYNAMIC_RANGE if dynamic else Arithmetic.FLOAT
        elif blockwise or not (x.is_quantized and quantization and op.output.is_quantized):
            raise NoIntegerKernel
        else:
            arithmetic = Arithmetic.INTEGER
        Clamp.of(op)
        return cls(op, x, weights, bias, channels, arithmetic)

    def real_weights(self) -> Array:
        return self.weights.real(self.weights.constant())

    def real_bias(self) -> Array:
        return (
            np.zeros(self.channels, np.float32) if self.bias is None else self.bias.real(self.bias.constant()).ravel()
        )

    def integer_weights(self) -> Array:
        """Codes less their zero points, as int32."""
        assert self.weights.quantization is not None
        return self.weights.quantization.centered(self.weights.constant(), self.weights.rank)

    def integer_bias(self) -> Array:
        return np.zeros(self.channels, np.int64) if self.bias is None else self.bias.constant().ravel().astype(np.int64)

    def weight_scales(self) -> Array:
        assert self.weights.quantization is not None
        return np.broadcast_to(self.weights.quantization.scale, (self.channels,))

    def requantizer(self) -> Requantizer:
        scales, dense = self.weight_scales(), self.op.node.op == "FULLY_CONNECTED"
        # The legacy uint8 convolutions multiply the scales in float32; all else is in float64.
        product = (
            scales * self.x.scale if self.x.dtype is U8 and not dense else scales.astype(float) * float(self.x.scale)
        )
        rounding = Rounding.FLOAT64 if dense else Rounding.SHORT if self.x.dtype is I16 else Rounding.TWICE
        return Requantizer.of(self.op, product.astype(float) / float(self.op.output.scale), rounding)
