"""Chooses the routine for a CONV_2D, DEPTHWISE_CONV_2D or CONV_3D."""

import math

import numpy as np

from interpreter.backends.native.kernels import byte_depthwise, depthwise, winograd
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.linear import Bytes, on_images
from interpreter.backends.native.kernels.multiplying import multiply
from interpreter.backends.native.kernels.padding import surround
from interpreter.backends.native.kernels.wide_pixels import widened
from interpreter.backends.native.kernels.winograd_schemes import beats_bytes, best_scheme
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Border, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT8
from interpreter.ops.contract.context import Op
from interpreter.ops.families.convolution import Convolution
from interpreter.ops.families.padding import Padding
from interpreter.ops.numerics.window import Window

_MOST_GROWTH = 64
"""How many times larger a volume may become by its padding."""


@lowering("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(op: Op) -> Lowered | None:
    conv = Convolution.of(op)
    window = conv.window
    border = Border(*conv.window.before, *conv.window.after)

    def contract(program: Program, filters: Filters, x: View, result: View) -> None:
        padded = x.with_border(border)
        if result.element == INT8:  # only this kernel asks for its results as bytes
            byte_depthwise.convolve(program, filters, patches_of(padded, window), result, program.zero_byte(op.output))
        elif depthwise.suits(conv):
            padded = depthwise.one_channel_each(program, padded, conv.linear.channels)
            depthwise.convolve(program, filters, patches_of(padded, window), result)
        elif x.element != INT8 and (scheme := best_scheme(conv, filters)):
            winograd.convolve(program, scheme, filters, padded, result)
        else:
            filters, patches, result = widened(program.target, conv, filters, patches_of(padded, window), result)
            patches = _grouped(patches, conv.groups).transposed(0, 1, 2, 5, 3, 4, 6)
            multiply(program, filters, patches, _grouped(result, conv.groups))

    def wants_bytes(target: Target, filters: Filters) -> Bytes:
        if depthwise.suits(conv):
            return Bytes.INPUTS_AND_RESULTS if byte_depthwise.suits(target, conv, filters) else Bytes.NONE
        neighbours = window.kernel[1] if window.dilation[1] == conv.groups == 1 else 1
        suits = filters.suit_bytes(target, conv.linear.x.shape[3] // conv.groups * neighbours, conv.groups)
        return Bytes.INPUTS if suits and not beats_bytes(target, conv, filters) else Bytes.NONE

    return on_images(conv.linear, border, contract, wants_bytes)


@lowering("CONV_3D")
def convolution_of_volumes(op: Op) -> Lowered | None:
    conv = Convolution.of(op)
    x = op.input(0)
    window = conv.window
    padding = Padding((0, *conv.window.before, 0), (0, *conv.window.after, 0))
    shape = tuple(map(sum, zip(x.shape, padding.before, padding.after)))
    if math.prod(shape) > _MOST_GROWTH * x.size or (filters := Filters.of(conv.linear)) is None:
        return None

    def build(program: Program) -> None:
        padded = program.temporary(FLOAT32, shape)
        surround(program, program.view(x), padding, np.zeros(1, np.float32), padded)
        patches = _grouped(patches_of(padded, window), conv.groups).transposed(0, 1, 2, 3, 7, 4, 5, 6, 8)
        multiply(program, filters, patches, _grouped(program.result(op.output), conv.groups))

    return Lowered(build)


def patches_of(padded: View, window: Window) -> View:
    """[image, *place, *place in the window, channel]"""
    image, *spatial, _ = padded.strides
    steps = [step * factor for factors in (window.stride, window.dilation) for step, factor in zip(spatial, factors)]
    return padded.strided((padded.shape[0], *window.output, *window.kernel, padded.shape[-1]), (image, *steps, 1))


def _grouped(view: View, groups: int) -> View:
    channels = view.shape[-1] // groups
    return view.strided((*view.shape[:-1], groups, channels), (*view.strides[:-1], channels, 1))
