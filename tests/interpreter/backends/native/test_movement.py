"""Operators that copy elements: padding, joining and rearranging."""

import numpy as np
import pytest

from interpreter import Interpreter, ModelError
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy
from tests.support.oracle import random_rows, run
from tests.support.random_layers import Layers
from tests.support.vector_widths import plainest_and_best


@plainest_and_best
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_padding_around_a_convolution(dtype, target):
    layers = Layers(2, dtype)
    b = layers.b
    x = layers.convolution(layers.input(2, 4, 5, 3), (8, 1, 1, 3))
    bordered = b.op("PAD", x, [[0, 0], [0, 1], [2, 1], [0, 0]])
    filler = b.constant(np.array(7, dtype))
    filler.type = x.type.with_shape(())
    filled = b.op("PADV2", x, [[1, 0], [0, 0], [0, 0], [0, 9]], filler)
    convolved = [layers.convolution(tensor, (1, 3, 3, 8), depthwise=True) for tensor in (bordered, x)]
    assert_native_matches_numpy(*layers.finish(bordered, filled, *convolved), target)


def test_a_filler_that_is_a_plain_integer(rng):
    b = Builder()
    x = b.input((2, 3), "int16", scale=0.1)
    module = b.finish(b.op("PADV2", x, [[1, 0], [0, 2]], np.array(-32768, np.int64)))
    assert_native_matches_numpy(module, random_rows(module, 2, rng), PORTABLE)


@plainest_and_best
def test_joining_rescales_uint8(target, rng):
    b = Builder()
    x, y = b.input((1, 3, 4, 17), "uint8", scale=0.1, zero_point=9), b.input((1, 3, 4, 3), "uint8", scale=0.07)
    constant = b.constant(rng.integers(0, 256, (1, 3, 4, 1)), "uint8", scale=0.1, zero_point=9)
    module = b.finish(b.op("CONCATENATION", x, y, constant, axis=-1), b.op("PACK", x, x, axis=2, values_count=2))
    assert_native_matches_numpy(module, random_rows(module, 20, rng), target)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("GATHER", [[[3, 0], [1, 2]]], {"axis": 2}),
        ("GATHER", [[[3, 0], [1, 1]]], {"axis": 3, "batch_dims": 1}),
        ("GATHER_ND", [[[1, 3], [0, 0]]], {}),
        ("TILE", [[1, 2, 1, 3]], {}),
        ("MIRROR_PAD", [[[0, 0], [2, 1], [1, 3], [0, 0]]], {"mode": "REFLECT"}),
        ("REVERSE_V2", [[1]], {}),
        ("RESIZE_NEAREST_NEIGHBOR", [[7, 5]], {"half_pixel_centers": True}),
        ("DEPTH_TO_SPACE", [], {"block_size": 2}),
        ("SPACE_TO_DEPTH", [], {"block_size": 2}),
        ("SPACE_TO_BATCH_ND", [[2, 3], [[1, 1], [3, 0]]], {}),
        ("BATCH_TO_SPACE_ND", [[2, 1], [[1, 0], [0, 2]]], {}),
    ],
)
def test_rearranging(name, operands, options, rng):
    b = Builder()
    module = b.finish(b.op(name, b.input((2, 4, 6, 12), "int8", scale=0.1, zero_point=-5), *operands, **options))
    assert_native_matches_numpy(module, random_rows(module, 3, rng), PORTABLE)


def test_indices_that_can_be_out_of_range_are_left_to_numpy(rng):
    b = Builder()
    x = b.input((4, 3))
    module = b.finish(b.op("GATHER", x, b.input((2,), "int32")))
    inputs = [random_rows(module, 1, rng)[0], np.int32([[3, 0]])]
    assert_native_matches_numpy(module, inputs, PORTABLE, unclaimed=["GATHER"])

    b = Builder()
    module = b.finish(b.op("SOFTMAX", b.op("GATHER", b.input((4, 3)), [4]), beta=1.0))
    with pytest.raises(ModelError, match="index 4 is out of range"):
        run(Interpreter(module, "native", "none"), inputs[:1])
