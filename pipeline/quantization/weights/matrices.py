"""Reshapes any layer's weights to `[groups, channels, depth]`, with one line for each output channel."""

import numpy as np

from interpreter.ir.types import Array
from pipeline.quantization.layers import Weights


def as_matrices(weights: Weights, groups: int, data: Array | None = None) -> Array:
    """Arranges the weights' own data as matrices, or `data` if that is given in the weights' shape."""
    by_channel = np.moveaxis(weights.data if data is None else data, weights.axis, 0)
    return by_channel.reshape(groups, weights.channels // groups, -1)


def as_stored(weights: Weights, matrices: Array) -> Array:
    shape = np.moveaxis(weights.data, weights.axis, 0).shape
    return np.ascontiguousarray(np.moveaxis(matrices.reshape(shape), 0, weights.axis))
