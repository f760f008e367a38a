"""Convolutions, dense layers, pools and resizing."""

from functools import partial

import numpy as np

from tests.support.builder import Builder
from tests.support.examples import example
from tests.support.oracle import random_rows


def _operand(b, shape, dtype, scale=0.05, zero_point=0):
    return b.input(shape) if dtype == "float32" else b.input(shape, dtype, scale=scale, zero_point=zero_point)


def _weighted(op, x_shape, weights_shape, channels, options, dtype, rng):
    b = Builder()
    x, weights = _operand(b, x_shape, dtype, zero_point=3), _operand(b, weights_shape, dtype, 0.01)
    bias = _operand(b, (channels,), "float32" if dtype == "float32" else "int32", 0.0005)
    out = b.tensor((), dtype, scale=None if dtype == "float32" else 0.2)
    module = b.finish(b.op(op, x, weights, bias, out=out, **options))
    return module, random_rows(module, 3, rng)


def _pool(op, dtype, rng):
    b = Builder()
    x = _operand(b, (2, 5, 6, 3), dtype)
    module = b.finish(b.op(op, x, filter_height=3, filter_width=2, stride_h=2, stride_w=1))
    return module, random_rows(module, 3, rng)


def _transposed(op, x_shape, weights_shape, shapes, options, dtype, rng):
    b = Builder()
    shape, weights = b.input((len(x_shape),), "int32"), _operand(b, weights_shape, dtype, 0.01)
    x = _operand(b, x_shape, dtype, zero_point=3)
    bias = _operand(b, shapes[0][-1:], "float32" if dtype == "float32" else "int32", 0.0005)
    out = b.tensor((), dtype, scale=None if dtype == "float32" else 0.2)
    module = b.finish(b.op(op, shape, weights, x, bias, out=out, **options))
    return module, [np.array(shapes, np.int32), *random_rows(module, 3, rng)[1:]]


def _batch_matmul(dtype, rng):
    b = Builder()
    x, y = _operand(b, (2, 1, 4, 3), dtype, zero_point=3), _operand(b, (3, 5, 4), dtype, 0.01, -2)
    out = b.tensor((), dtype, scale=None if dtype == "float32" else 0.1)
    module = b.finish(b.op("BATCH_MATMUL", x, y, out=out, adj_x=True, adj_y=True))
    return module, random_rows(module, 3, rng)


def _resize(op, dtype, rng):
    b = Builder()
    module = b.finish(b.op(op, _operand(b, (2, 3, 4, 2), dtype), b.input((2,), "int32"), half_pixel_centers=True))
    return module, [random_rows(module, 3, rng)[0], np.array([[5, 3], [2, 9], [5, 3]], np.int32)]


def _dynamic_range(op, x_shape, weights_shape, channels, options, rng):
    b = Builder()
    x, weights = b.input(x_shape), _operand(b, weights_shape, "int8", 0.01)
    module = b.finish(b.op(op, x, weights, b.input((channels,)), **options))
    x, *rest = random_rows(module, 3, rng)
    return module, [np.stack([x[0] / 100, x[1] * 100, x[2]]), *rest]


_STRIDES = {"stride_h": 2, "stride_w": 1}
_WEIGHTED = [
    ("CONV_2D", (2, 5, 6, 4), (6, 3, 2, 2), 6, _STRIDES),
    ("DEPTHWISE_CONV_2D", (2, 5, 6, 3), (1, 3, 2, 6), 6, {**_STRIDES, "depth_multiplier": 2}),
    ("FULLY_CONNECTED", (2, 3, 4), (5, 4), 5, {}),
    ("CONV_3D", (1, 3, 4, 4, 2), (2, 3, 2, 2, 3), 3, {**_STRIDES, "stride_d": 1}),
]
_TRANSPOSED = [
    ("TRANSPOSE_CONV", (2, 3, 4, 2), (3, 3, 2, 2), [(2, 6, 4, 3), (2, 5, 4, 3), (2, 6, 4, 3)], _STRIDES),
    (
        "CONV_3D_TRANSPOSE",
        (1, 2, 3, 4, 2),
        (2, 3, 2, 3, 2),
        [(1, 2, 6, 4, 3), (1, 2, 5, 4, 3), (1, 2, 6, 4, 3)],
        {**_STRIDES, "stride_d": 1},
    ),
]
for _row in _WEIGHTED[:3]:
    example(partial(_dynamic_range, *_row), f"{_row[0].lower()}_dynamic_range")
for _dtype in ("float32", "int8"):
    for _row in _WEIGHTED:
        example(partial(_weighted, *_row, _dtype), f"{_row[0].lower()}_{_dtype}")
    for _op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        example(partial(_pool, _op, _dtype), f"{_op.lower()}_{_dtype}")
    for _row in _TRANSPOSED:
        example(partial(_transposed, *_row, _dtype), f"{_row[0].lower()}_{_dtype}")
    for _op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        example(partial(_resize, _op, _dtype), f"{_op.lower()}_{_dtype}")
    example(partial(_batch_matmul, _dtype), f"batch_matmul_{_dtype}")
