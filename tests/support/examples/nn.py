"""Convolutions, dense layers, pools and resizing."""

from functools import partial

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


_STRIDES = {"stride_h": 2, "stride_w": 1}
_WEIGHTED = [
    ("CONV_2D", (2, 5, 6, 4), (6, 3, 2, 2), 6, _STRIDES),
    ("DEPTHWISE_CONV_2D", (2, 5, 6, 3), (1, 3, 2, 6), 6, {**_STRIDES, "depth_multiplier": 2}),
    ("FULLY_CONNECTED", (2, 3, 4), (5, 4), 5, {}),
]
for _dtype in ("float32", "int8"):
    for _row in _WEIGHTED:
        example(partial(_weighted, *_row, _dtype), f"{_row[0].lower()}_{_dtype}")
    for _op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        example(partial(_pool, _op, _dtype), f"{_op.lower()}_{_dtype}")
