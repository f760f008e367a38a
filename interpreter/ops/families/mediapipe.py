"""MediaPipe's custom operators, which LiteRT runs through XNNPACK. Their options are TFLite's C structs as bytes."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.registry import F32, I32, operator
from interpreter.ops.families.transposed_convolution import transposed_convolution
from interpreter.ops.numerics.elementwise import operands

MEDIAPIPE_OPERATORS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
_PADDINGS = {1: "SAME", 2: "VALID"}


def _options(op: Op, *names: str) -> dict[str, Any]:
    """The struct's first field is the padding, and the `names` are those of the positive numbers that follow."""
    stored = bytes(op.options["data"])
    require(len(stored) >= 4 * (1 + len(names)), "its options are cut short")
    padding, *numbers = struct.unpack_from(f"<{1 + len(names)}i", stored)
    require(padding in _PADDINGS and min(numbers) > 0, "its options are not a padding and positive sizes")
    return {"padding": _PADDINGS[padding], **dict(zip(names, numbers))}


def _transposed_options(op: Op) -> tuple[dict[str, Any], Shape]:
    """The options and the result's shape of the TRANSPOSE_CONV that equals this Convolution2DTransposeBias."""
    x, weights, _ = operands(op, 3)
    options = _options(op, "stride_w", "stride_h")
    require(x.rank == weights.rank == 4, "its input and weights must have rank 4")
    strides = options["stride_h"], options["stride_w"]
    sizes = [
        size * stride if options["padding"] == "SAME" else (size - 1) * stride + kernel
        for size, stride, kernel in zip(x.shape[1:3], strides, weights.shape[1:3])
    ]
    # XNNPACK goes by the file's shape, which may be up to a stride off.
    stated = op.node.outputs[0].type.shape
    is_stated = len(stated) == 4 and all(abs(a - b) < stride for a, b, stride in zip(stated[1:3], sizes, strides))
    return options, (x.shape[0], *(stated[1:3] if is_stated else sizes), weights.shape[0])


@operator("Convolution2DTransposeBias", dtypes=(F32,), custom=True)
def transposed_convolution_with_bias(op: Op) -> Execute:
    options, shape = _transposed_options(op)
    x, weights, bias = op.inputs
    sizes = Tensor("shape", I32, None, (4,), np.array(shape, np.int32))
    execute = transposed_convolution(
        replace(op.seen_as("TRANSPOSE_CONV", **options), operands=[sizes, weights, x, bias])
    )
    return lambda rows, weight_rows, bias_rows: execute(None, weight_rows, rows, bias_rows)


def _window(op: Op) -> tuple[int, int]:
    options = _options(op, "stride_w", "stride_h", "width", "height")
    height, width = options["height"], options["width"]
    require((options["stride_h"], options["stride_w"]) == (height, width), "its windows must lie side by side")
    require(op.input(0).rank == 4, "its input must have rank 4")
    return height, width


@operator("MaxPoolingWithArgmax2D", dtypes=(F32,), custom=True)
def max_pool_with_places(op: Op) -> Execute:
    """The second result has each maximum's place in its window, counted column by column as XNNPACK does."""
    (x,) = operands(op, 1)
    height, width = _window(op)
    batch, rows, columns, channels = x.shape
    require(rows % height == columns % width == 0, f"its window of {height} by {width} must divide its input")
    place_type = op.outputs[-1].dtype
    require(place_type in (F32, I32), f"its places must be float32 or int32, not {place_type}")
    shape = batch, rows // height, columns // width, channels
    op.returns(shape, shape, dtype=(F32, place_type))

    def execute(values: Array) -> tuple[Array, Array]:
        cells = values.reshape(len(values), batch, shape[1], height, shape[2], width, channels)
        windows = cells.transpose(0, 1, 2, 4, 6, 5, 3).reshape(len(values), *shape, width * height)
        return windows.max(axis=-1), windows.argmax(axis=-1).astype(place_type.numpy)

    return execute


@operator("MaxUnpooling2D", dtypes=(F32,), custom=True)
def max_unpool(op: Op) -> Execute:
    x, places = operands(op, 2)
    height, width = _window(op)
    require(places.shape == x.shape and places.dtype in (F32, I32), "it needs a place for each value")
    batch, rows, columns, channels = x.shape
    shape = batch, rows * height, columns * width, channels
    op.returns(shape, dtype=F32)
    place_of_cell = np.arange(width * height).reshape(width, height).T[:, None, :, None]

    def execute(values: Array, chosen: Array) -> Array:
        is_chosen = chosen[:, :, :, None, :, None] == place_of_cell
        spread = np.where(is_chosen, values[:, :, :, None, :, None], np.float32(0))
        return spread.reshape(len(spread), *shape)

    return execute
