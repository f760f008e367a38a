"""Two-dimensional convolutions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.context import Execute, Op, require, require_supported
from interpreter.ops.epilogue import Clamp
from interpreter.ops.linear import Arithmetic, Linear
from interpreter.ops.registry import F32, QUANTIZED, operator
from interpreter.ops.window import Window


@dataclass(frozen=True)
class Convolution:
    """A checked CONV_2D (weights OHWI) or DEPTHWISE_CONV_2D (weights 1HWO)."""

    linear: Linear
    window: Window
    groups: int
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        x, weights = op.input(0), op.input(1)
        require(x.rank == 4 and weights.rank == 4, "its input and weights must have rank 4")
        depthwise = op.node.op == "DEPTHWISE_CONV_2D"
        linear = Linear.of(op, x, weights, op.optional(2), channel_axis=3 if depthwise else 0)
        depth = weights.shape[0 if depthwise else 3]
        groups = x.shape[3] // max(depth, 1)
        fits = groups > 0 and groups * depth == x.shape[3] and linear.channels % groups == 0
        require(
            fits and (depth == 1 or not depthwise), f"weights {list(weights.shape)} do not fit {x.shape[3]} channels"
        )
        window = Window.of(op.options, x.shape[1:3], weights.shape[1:3])
        return cls(linear, window, groups, (x.shape[0], *window.output, linear.channels))


@operator("CONV_2D", "DEPTHWISE_CONV_2D", dtypes=(F32, *QUANTIZED))
def convolution(op: Op) -> Execute:
    conv = Convolution.of(op)
    linear, window, groups = conv.linear, conv.window, conv.groups
    require_supported(linear.arithmetic is not Arithmetic.DYNAMIC_RANGE, "dynamic-range weights")
    op.returns(conv.shape, macs=math.prod(conv.shape[:3]) * linear.weights.size)
    integer = linear.arithmetic is Arithmetic.INTEGER
    weights = linear.integer_weights().astype(np.float64) if integer else linear.real_weights()
    if op.node.op == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    grouped = weights.reshape(groups, -1, *weights.shape[1:])

    def sums(x: Array) -> Array:
        padded = window.padded(x)
        total = sum(
            np.einsum(
                "...gi,goi->...go", view.reshape(*view.shape[:-1], groups, -1), grouped[:, :, i, j], optimize=True
            )
            for (i, j), view in window.taps(padded)
        )
        return np.reshape(total, (len(x), *conv.shape))

    if integer:
        requantize, bias, zero = linear.requantizer(), linear.integer_bias(), float(linear.x.zero_point)
        return lambda x, *_: requantize(sums(x - zero).astype(np.int64) + bias)
    clamp, bias = Clamp.of(op), linear.real_bias()
    return lambda x, *_: clamp(sums(x) + bias)
