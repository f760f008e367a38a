"""Treats neighbouring pixels as one, in a convolution whose few filters would fill only part of a vector.

Their window spans those of all the pixels, and each pixel's filters are zero outside its own. That is exact on integers
only, since zero times an infinite float is NaN.
"""

from dataclasses import replace

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.kernels.filters import FEW_CHANNELS, Filters
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.memory import View
from interpreter.backends.native.targets import Target
from interpreter.ops.families.convolution import Convolution

_VECTOR_COST, _PIXEL_COST = 5, 2
"""The cost of finishing one vector and one pixel, counted in dot products."""


def widened(
    target: Target, conv: Convolution, filters: Filters, patches: View, result: View
) -> tuple[Filters, View, View]:
    """`patches` is [image, y, x, window's y, window's x, channel]. All stay as they are unless that is slower."""
    *lines, width, height, span, depth = patches.shape
    channels = result.shape[3]
    stride = conv.window.stride[1]
    if (
        patches.element.is_float
        or conv.groups > 1
        or conv.window.dilation[1] > 1
        or not FEW_CHANNELS < channels <= target.lanes
    ):
        return filters, patches, result

    def cost(pixels: int) -> float:
        steps = height * -(-(span + (pixels - 1) * stride) * depth // simd.dot_depth(target, patches.element))
        return ((steps + _VECTOR_COST) * -(-pixels * channels // target.lanes) + _PIXEL_COST) / pixels

    if (pixels := min((count for count in (1, 2, 3, 4) if width % count == 0), key=cost)) == 1:
        return filters, patches, result
    spare = (pixels - 1) * stride
    weights = filters.weights.values().reshape(channels, height, span, depth)
    shifted = [np.pad(weights, [(0, 0), (0, 0), (at, spare - at), (0, 0)]) for at in range(0, spare + 1, stride)]
    image, line, pixel, *window = patches.strides
    return (
        replace(filters.picked(np.arange(pixels * channels) % channels), weights=Weights.of(np.concatenate(shifted))),
        patches.strided((*lines, width // pixels, height, span + spare, depth), (image, line, pixels * pixel, *window)),
        result.strided((*lines, width // pixels, pixels * channels), (*result.strides[:2], pixels * channels, 1)),
    )
