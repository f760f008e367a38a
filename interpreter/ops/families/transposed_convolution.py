"""Transposed convolutions: each input pixel adds its weighted window to the result."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import F32, QUANTIZED, Trait, operator
from interpreter.ops.numerics.linear import Linear
from interpreter.ops.numerics.linear_kernel import Contraction, linear_kernel
from interpreter.ops.numerics.product import matrix_product
from interpreter.ops.numerics.window import Window


@dataclass(frozen=True)
class TransposedConvolution:
    """A checked TRANSPOSE_CONV (weights OHWI) or CONV_3D_TRANSPOSE (weights DHWOI)."""

    linear: Linear
    window: Window
    """The window of the convolution that this one reverses.

    Its `input` is the result's size, and its `output` the input's.
    """
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        weights = op.input(1)
        x = op.input(2)
        rank = 4 if op.node.op == "TRANSPOSE_CONV" else 5
        require(x.rank == rank and weights.rank == rank, f"its input and weights must have rank {rank}")
        require(weights.shape[-1] == x.shape[-1], f"weights {list(weights.shape)} do not fit {x.shape[-1]} channels")
        linear = Linear.of(op, x, weights, op.optional(3), channel_axis=0 if rank == 4 else 3)
        shape = op.input(0).ints()
        fits = len(shape) == rank and (shape[0], shape[-1]) == (x.shape[0], linear.channels) and min(shape[1:]) > 0
        require(fits, f"an input of {list(x.shape)} and weights of {list(weights.shape)} cannot give {list(shape)}")
        window = Window.of(op.options, shape[1:-1], weights.shape[1:3] if rank == 4 else weights.shape[:3])
        return cls(linear, _with_positions(window, x.shape[1:-1]), shape)


def _with_positions(window: Window, counts: Shape) -> Window:
    """ONE accepts a result of any size, and drops what falls outside it."""
    spans = zip(counts, window.stride, window.kernel, window.dilation, window.before, window.input)
    after = tuple(max((count - 1) * s + (k - 1) * d + 1 - before - size, 0) for count, s, k, d, before, size in spans)
    require(max(after) < 1 << 16, f"its result of {list(window.input)} is far too small for its input")
    return replace(window, output=counts, after=after)


@operator("TRANSPOSE_CONV", dtypes=(F32, *QUANTIZED), typed_by=2, traits=Trait.PRODUCT | Trait.CLAMPS, bias=3)
@operator("CONV_3D_TRANSPOSE", dtypes=(F32,), typed_by=2, traits=Trait.WEIGHS)
def transposed_convolution(op: Op) -> Execute:
    conv = TransposedConvolution.of(op)
    linear = conv.linear
    op.returns(conv.shape, dtype=linear.result_type, macs=math.prod(linear.x.shape[:-1]) * linear.weights.size)
    depth = linear.weights.size // linear.channels
    kernel = linear_kernel(linear, Contraction(partial(_pack, conv), partial(_scatter, conv), conv.shape, depth))
    return lambda _, weights, x, bias=None: kernel(x, weights, bias)


def _pack(conv: TransposedConvolution, weights: Array) -> Array:
    """[rows, input channels, taps * output channels]"""
    by_tap = np.moveaxis(weights, conv.linear.channel_axis + 1, -2)
    return by_tap.reshape(len(weights), -1, weights.shape[-1]).swapaxes(1, 2)


def _scatter(conv: TransposedConvolution, x: Array, matrices: Array) -> Array:
    window = conv.window
    batch = conv.shape[0]
    channels = conv.shape[-1]
    products = matrix_product(x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1]), matrices)
    products = products.reshape(len(products), batch, *window.output, math.prod(window.kernel), channels)
    sums = np.zeros((len(products), batch, *window.padded_size, channels), products.dtype)
    for index, (_, covered) in enumerate(window.taps(sums)):
        covered += products[..., index, :]
    return np.ascontiguousarray(window.interior(sums))
