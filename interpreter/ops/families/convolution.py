"""Convolutions in two and three dimensions."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import F32, QUANTIZED, Trait, operator
from interpreter.ops.numerics.linear import Linear
from interpreter.ops.numerics.linear_kernel import Contraction, linear_kernel
from interpreter.ops.numerics.product import matrix_product
from interpreter.ops.numerics.window import Window

_PATCH_BYTES = 4 << 20
"""The copied patches are many times the input's size, so a large image is multiplied in bands."""


@dataclass(frozen=True)
class Convolution:
    """A checked CONV_2D (weights OHWI), DEPTHWISE_CONV_2D (weights 1HWO) or CONV_3D (weights DHWIO)."""

    linear: Linear
    window: Window
    groups: int
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        x = op.input(0)
        weights = op.input(1)
        name = op.node.op
        rank = 5 if name == "CONV_3D" else 4
        require(x.rank == rank and weights.rank == rank, f"its input and weights must have rank {rank}")
        channel_axis, depth_axis = {"CONV_2D": (0, 3), "DEPTHWISE_CONV_2D": (3, 0), "CONV_3D": (4, 3)}[name]
        linear = Linear.of(op, x, weights, op.optional(2), channel_axis)
        depth = weights.shape[depth_axis]
        groups, rest = divmod(x.shape[-1], depth)
        fits = groups > 0 and not rest and linear.channels % groups == 0 and (depth == 1 or depth_axis != 0)
        require(fits, f"weights {list(weights.shape)} do not fit {x.shape[-1]} channels")
        window = Window.of(op.options, x.shape[1:-1], weights.shape[:3] if rank == 5 else weights.shape[1:3])
        return cls(linear, window, groups, (x.shape[0], *window.output, linear.channels))

    @property
    def depth(self) -> int:
        """The products in one sum."""
        return self.linear.weights.size // self.linear.channels


@operator("CONV_2D", "DEPTHWISE_CONV_2D", dtypes=(F32, *QUANTIZED), traits=Trait.PRODUCT | Trait.CLAMPS, bias=2)
@operator("CONV_3D", dtypes=(F32,), traits=Trait.CLAMPS_FLOATS | Trait.WEIGHS)
def convolution(op: Op) -> Execute:
    conv = Convolution.of(op)
    op.returns(conv.shape, dtype=conv.linear.result_type, macs=math.prod(conv.shape) * conv.depth)
    if conv.groups > 1 and conv.groups == conv.linear.x.shape[-1] and len(conv.shape) == 4:
        pack = _pack_depthwise
        multiply = _depthwise
    else:
        pack = _pack_matrices
        multiply = _by_patches
    kernel = linear_kernel(
        conv.linear, Contraction(partial(pack, conv), partial(multiply, conv), conv.shape, conv.depth)
    )
    return lambda x, weights, bias=None: kernel(x, weights, bias)


def _pack_matrices(conv: Convolution, weights: Array) -> Array:
    """[rows, groups, depth, channels of a group]"""
    by_channel = np.moveaxis(weights, conv.linear.channel_axis + 1, 1)
    return by_channel.reshape(len(weights), conv.groups, -1, conv.depth).swapaxes(2, 3)


def _by_patches(conv: Convolution, x: Array, weights: Array) -> Array:
    """Copy each window's patch to a vector, and multiply them all at once."""
    window = conv.window
    if conv.groups == 1 and max(window.kernel + window.stride) == 1:
        return _patch_product(conv, x[..., None, :], weights)
    patches = window.patches(window.padded(np.ascontiguousarray(x)))
    bands = min(-(-patches.nbytes // _PATCH_BYTES), window.output[0])
    if bands <= 1:
        return _patch_product(conv, patches, weights)
    return np.concatenate([_patch_product(conv, band, weights) for band in np.array_split(patches, bands, 2)], 2)


def _patch_product(conv: Convolution, patches: Array, matrices: Array) -> Array:
    positions = patches.shape[1 : len(conv.shape)]
    if conv.groups == 1:
        vectors = _contiguous(patches)
    else:
        vectors = np.moveaxis(
            patches.reshape(*patches.shape[:-1], conv.groups, patches.shape[-1] // conv.groups), -2, 1
        )
    sums = matrix_product(vectors.reshape(len(patches), conv.groups, math.prod(positions), conv.depth), matrices)
    return sums.swapaxes(1, 2).reshape(len(sums), *positions, conv.shape[-1])


def _contiguous(patches: Array) -> Array:
    """numpy copies short runs faster when it takes each for one opaque element."""
    runs = patches.reshape(*patches.shape[:-2], patches.shape[-2] * patches.shape[-1])
    if runs.strides[-1] != runs.itemsize:
        return runs
    return np.ascontiguousarray(runs.view(f"V{runs.shape[-1] * runs.itemsize}")).view(runs.dtype)


def _pack_depthwise(conv: Convolution, weights: Array) -> Array:
    """[rows, *kernel, output width * channels]: repeated for a whole line of the result."""
    taps = np.moveaxis(weights, conv.linear.channel_axis + 1, -1).reshape(len(weights), *conv.window.kernel, -1)
    return np.tile(taps, conv.window.output[1])


def _depthwise(conv: Convolution, x: Array, weights: Array) -> Array:
    """Each tap meets a whole line of pixels in one loop, which few channels alone would leave too short."""
    window = conv.window
    batch, height, width, channels = conv.shape
    if channels > conv.groups:
        x = np.repeat(x, channels // conv.groups, axis=-1)
    lines = window.padded(np.ascontiguousarray(x))
    if window.stride[1] == 1:
        tap_step = lines.strides[3] * window.dilation[1]
    else:
        columns = np.add.outer(np.arange(window.kernel[1]) * window.dilation[1], np.arange(width) * window.stride[1])
        lines = lines.take(columns, axis=3)
        tap_step = lines.strides[3]
    row_step, batch_step, line_step = lines.strides[:3]
    covered = as_strided(
        lines,
        (len(x), *window.kernel, batch, height, width * channels),
        (row_step, line_step * window.dilation[0], tap_step, batch_step, line_step * window.stride[0], lines.itemsize),
    )
    sums = np.einsum("...ijk,...ijbhk->...bhk", weights, covered)
    return np.reshape(sums, (len(sums), *conv.shape))
