"""CONV_2D and DEPTHWISE_CONV_2D: which routine takes a node."""

from interpreter.backends.native.kernels import depthwise, winograd
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.linear import on_images
from interpreter.backends.native.kernels.product import multiply
from interpreter.backends.native.kernels.winograd_schemes import best_scheme
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Border, View
from interpreter.backends.native.program import Program
from interpreter.ops.context import Op
from interpreter.ops.convolution import Convolution
from interpreter.ops.window import Window


@lowering("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(op: Op) -> Lowered | None:
    conv = Convolution.of(op)
    window, border = conv.window, Border(*conv.window.before, *conv.window.after)

    def contract(program: Program, filters: Filters, x: View, result: View) -> None:
        padded = x.with_border(border)
        if depthwise.suits(conv):
            padded = depthwise.one_channel_each(program, padded, conv.linear.channels)
            depthwise.convolve(program, filters, patches_of(padded, window), result)
        elif scheme := best_scheme(program.target, conv, filters):
            winograd.convolve(program, scheme, filters, padded, result)
        else:
            patches = _grouped(patches_of(padded, window), conv.groups).transposed(0, 1, 2, 5, 3, 4, 6)
            multiply(program, filters, patches, _grouped(result, conv.groups))

    return on_images(conv.linear, border, contract)


def patches_of(padded: View, window: Window) -> View:
    """[image, y, x, window's y, window's x, channel]"""
    image, line, pixel, _ = padded.strides
    steps = [
        step * factor for factors in (window.stride, window.dilation) for step, factor in zip((line, pixel), factors)
    ]
    return padded.strided((padded.shape[0], *window.output, *window.kernel, padded.shape[3]), (image, *steps, 1))


def _grouped(view: View, groups: int) -> View:
    channels = view.shape[-1] // groups
    return view.strided((*view.shape[:-1], groups, channels), (*view.strides[:-1], channels, 1))
