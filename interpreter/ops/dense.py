"""FULLY_CONNECTED."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Shape
from interpreter.ops.context import Execute, Op, require, require_supported
from interpreter.ops.epilogue import Clamp
from interpreter.ops.linear import Arithmetic, Linear
from interpreter.ops.registry import F32, QUANTIZED, operator


@dataclass(frozen=True)
class Dense:
    """A checked FULLY_CONNECTED: `batch` vectors of `depth` elements times weights of [channels, depth]."""

    linear: Linear
    batch: int
    depth: int
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        x, weights = op.input(0), op.input(1)
        require(weights.rank == 2 and weights.shape[1] > 0, "its weights must be a matrix")
        channels, depth = weights.shape
        keep = op.options["keep_num_dims"]
        fits = x.shape[-1:] == (depth,) if keep else x.size % depth == 0
        require(fits, f"an input of {list(x.shape)} does not fit weights of {list(weights.shape)}")
        shape = (*x.shape[:-1], channels) if keep else (x.size // depth, channels)
        return cls(Linear.of(op, x, weights, op.optional(2), channel_axis=0), x.size // depth, depth, shape)


@operator("FULLY_CONNECTED", dtypes=(F32, *QUANTIZED))
def fully_connected(op: Op) -> Execute:
    dense = Dense.of(op)
    linear, depth, shape = dense.linear, dense.depth, dense.shape
    require_supported(linear.arithmetic is not Arithmetic.DYNAMIC_RANGE, "dynamic-range weights")
    require_supported(op.options["weights_format"] == "DEFAULT", "shuffled weights")
    op.returns(shape, dtype=op.output.dtype if linear.x.is_quantized else F32, macs=dense.batch * linear.weights.size)
    if linear.arithmetic is Arithmetic.INTEGER:
        weights, bias = linear.integer_weights().T.astype(np.float64), linear.integer_bias()
        requantize, zero = linear.requantizer(), float(linear.x.zero_point)
        return lambda x, *_: requantize((x.reshape(-1, depth) - zero) @ weights + bias).reshape(len(x), *shape)
    weights, bias, clamp = linear.real_weights().T, linear.real_bias(), Clamp.of(op)
    return lambda x, *_: clamp(x.reshape(-1, depth) @ weights + bias).reshape(len(x), *shape)
