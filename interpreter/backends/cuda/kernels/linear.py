"""Convolutions and matrix products, in float32 and on 8-bit codes."""

import math
import os

import cupy
import numpy as np

from interpreter.backends.cuda.generation import Constants, clamp_constants, generate, window_constants
from interpreter.backends.cuda.lowering import DeviceArray, Lowered, lowering
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, U8
from interpreter.ops.families.convolution import Convolution
from interpreter.ops.families.dense import Dense
from interpreter.ops.families.matmul import MatrixProduct
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear import Arithmetic, Linear
from interpreter.ops.numerics.window import Window

_PIXELS = 4
_POINTWISE = Window((1, 1), (1, 1), (1, 1), (1, 1), (1, 1), (0, 0), (0, 0))


@lowering("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(op: Op) -> Lowered | None:
    conv = Convolution.of(op)
    return _product(conv.linear, conv.window, conv.groups, conv.shape)


@lowering("FULLY_CONNECTED")
def fully_connected(op: Op) -> Lowered | None:
    dense = Dense.of(op)
    return _product(dense.linear, _POINTWISE, 1, dense.shape) if len(op.outputs) == 1 else None


@lowering("BATCH_MATMUL")
def batch_matmul(op: Op) -> Lowered | None:
    # cuBLAS keeps float32 whole unless the user has told CuPy otherwise.
    if any(x.dtype is not F32 for x in op.inputs) or os.environ.get("CUPY_TF32", "0") not in ("", "0"):
        return None
    form = MatrixProduct.of(op)
    return Lowered(lambda a, b: cupy.matmul(form.oriented(0, a), form.oriented(1, b)))


def _product(linear: Linear, window: Window, groups: int, shape: Shape) -> Lowered | None:
    x = linear.x
    output = linear.op.output
    channels = linear.channels
    integer = linear.arithmetic is Arithmetic.INTEGER and x.dtype in (I8, U8)
    if x.is_constant or not (integer or (linear.arithmetic is Arithmetic.FLOAT and output.dtype is F32)):
        return None
    stored = linear.integer_weights() if integer else linear.real_weights()
    weights = np.moveaxis(stored, linear.channel_axis, 0).reshape(channels, -1)
    in_channels = groups * weights.shape[1] // math.prod(window.kernel)
    depthwise = groups == channels == in_channels and channels % 4 == 0
    if (described := _integer_channels(linear, weights, depthwise) if integer else _float_channels(linear)) is None:
        return None
    records, arithmetic = described
    if depthwise:
        tile = 8 if channels % 8 == 0 else 4
        packed = (weights.T & 0xFFFF) << (np.arange(channels, dtype=np.int32) % 2 * 16) if integer else weights.T
    else:
        width = channels // groups
        tile = next((size for size in (16, 8, 4) if width % size == 0), 16 if width > 24 else 4)
        words = _in_words(weights - records[:, 1:2]) if integer else weights
        packed = _in_tiles(words, groups, tile).T
        records = _in_tiles(records, groups, tile)
    sizes = {"IN_C": in_channels, "OUT_C": channels, "GROUPS": groups}
    sizes |= {"PIXELS": _PIXELS, "TILE": tile, "WHOLE_TILES": len(records) == channels}
    clamp = clamp_constants(Clamp.of(linear.op), output.dtype)
    launch = generate(
        ["window.cuh", "linear.cuh", "depthwise.cu" if depthwise else "product.cu"],
        {"In": x.dtype, "Out": output.dtype, **sizes, **arithmetic, **window_constants(window), **clamp},
        shape,
    )
    tables = [cupy.asarray(np.ascontiguousarray(table)) for table in (packed, records)]
    pixels = math.prod(shape) // channels
    tiles = len(records) // tile

    def kernel(rows: DeviceArray, *_: DeviceArray) -> DeviceArray:
        return launch(math.ceil(len(rows) * pixels / _PIXELS) * tiles, len(rows) * pixels, rows, *tables)

    return Lowered(kernel, packed=(1, 2))


def _float_channels(linear: Linear) -> tuple[Array, Constants]:
    """A `Channel` record of four words for each output channel, and the constants that go with them."""
    records = np.zeros((linear.channels, 4), np.float32)
    records[:, 0] = linear.real_bias()
    return records, dict.fromkeys(
        ("IN_ZERO", "OUT_ZERO", "WEIGHTS_OFFSET", "ROUNDS_IN_FLOAT64", "ROUNDS_IN_FLOAT32"), 0
    )


def _integer_channels(linear: Linear, weights: Array, depthwise: bool) -> tuple[Array, Constants] | None:
    """The packed weights and constants of an integer layer.

    None unless the weights have 8 bits and every sum fits in 32 bits.
    """
    x = linear.x
    bias = linear.integer_bias()
    requantizer = linear.requantizer().per_channel(linear.channels)
    least, greatest = x.dtype.bounds
    bound = np.abs(bias) + 255 * np.abs(weights).sum(axis=1, dtype=np.int64)
    narrow = np.ptp(weights, axis=1).max() <= 255 and np.abs(weights).max() < 1 << 15
    if (
        not narrow
        or bound.max() >= 1 << 31
        or not least <= x.zero_point <= greatest
        or requantizer.rounding is Rounding.SHORT
    ):
        return None
    records = np.zeros((linear.channels, 4), np.int32)
    records[:, 0] = bias - (x.zero_point - least - 128) * weights.sum(axis=1, dtype=np.int64)
    if not depthwise:
        records[:, 1] = np.clip(0, weights.max(axis=1) - 127, weights.min(axis=1) + 128)
    rounding = requantizer.rounding
    if rounding is Rounding.FLOAT64:
        records.view(np.float64)[:, 1] = requantizer.real
    elif rounding is Rounding.FLOAT32:
        records.view(np.float32)[:, 2] = requantizer.real
    else:
        records[:, 2] = requantizer.multiplier.mantissa
        records.view(np.int16)[:, 6] = requantizer.multiplier.exponent
        records.view(np.int16)[:, 7] = requantizer.multiplier.rounds_away
    return records, {
        "IN_ZERO": x.zero_point,
        "OUT_ZERO": requantizer.zero_point,
        "WEIGHTS_OFFSET": bool(records[:, 1].any()),
        "ROUNDS_IN_FLOAT64": rounding is Rounding.FLOAT64,
        "ROUNDS_IN_FLOAT32": rounding is Rounding.FLOAT32,
    }


def _in_words(weights: Array) -> Array:
    return np.ascontiguousarray(np.pad(weights.astype(np.int8), [(0, 0), (0, -weights.shape[1] % 4)])).view(np.int32)


def _in_tiles(by_channel: Array, groups: int, tile: int) -> Array:
    """The array with each group's channels padded to whole tiles."""
    grouped = by_channel.reshape(groups, -1, by_channel.shape[1])
    return np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % tile), (0, 0)]).reshape(-1, by_channel.shape[1])
