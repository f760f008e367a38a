"""Operators that only change how their operand is read."""

import itertools
import math

import numpy as np
import pytest

from interpreter.backends.native.memory import View
from interpreter.backends.native.types import INT32
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy
from tests.support.oracle import random_rows
from tests.support.random_layers import Layers
from tests.support.vector_widths import each_width


def test_regrouping_copies_exactly_when_numpy_does():
    whole, numbers = View.allocate(INT32, (4, 6, 4)), np.arange(96).reshape(4, 6, 4)
    shapes = [shape for shape in itertools.product([1, 2, 3, 4, 6, 8, 12, 48], repeat=3) if math.prod(shape) == 48]
    for axis, order, shape in itertools.product(range(3), itertools.permutations(range(3)), shapes):
        half = whole.shape[axis] // 2
        view = whole.sliced(axis, 0, half).transposed(*order).regrouped(shape)
        wanted = np.split(numbers, 2, axis)[0].transpose(order).reshape(shape)
        assert (view is not None) == np.shares_memory(wanted, numbers)
        assert view is None or view.layout.offsets(list(map(np.arange, shape)), 1).tolist() == wanted.ravel().tolist()


@each_width
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_views_of_views_feed_products(dtype, target):
    layers = Layers(1, dtype)
    b, x = layers.b, layers.input(2, 6, 5, 8)
    turned = b.op("TRANSPOSE", x, [0, 2, 1, 3])
    backwards = b.op("STRIDED_SLICE", turned, [1, -1, 0], [2, 0, 6], [1, -2, 1])
    convolved = layers.convolution(backwards, (3, 1, 2, 8), padding="VALID")
    _, second = b.op("SPLIT", 0, x, out=[b.tensor(()), b.tensor(())], num_splits=2)
    for piece in second.producer.outputs:
        piece.type = x.type
    dense = layers.op("FULLY_CONNECTED", b.op("RESHAPE", second, [10, 24]), (5, 24), 0)
    repeated = b.op("BROADCAST_TO", b.op("SLICE", x, [0, 1, 2, 3], [2, 1, 1, 4]), [2, 3, 1, 4])
    flat = b.op("EXPAND_DIMS", b.op("RESHAPE", turned, [-1]), 0)
    assert_native_matches_numpy(*layers.finish(convolved, dense, b.op("SQUEEZE", repeated), flat), target)


def test_another_zero_point_is_left_to_numpy(rng):
    b = Builder()
    x = b.input((2, 3), "int8", scale=0.1, zero_point=3)
    module = b.finish(b.op("RESHAPE", x, [6], out=b.tensor((), "int8", scale=0.1)))
    assert_native_matches_numpy(module, random_rows(module, 2, rng), PORTABLE, unclaimed=["RESHAPE"])


@each_width
@pytest.mark.parametrize(("dtype", "shape"), [("float32", (17, 2, 11)), ("uint8", (8, 3, 21)), ("int64", (5, 2, 9))])
def test_transposing_in_squares(dtype, shape, target, rng):
    b = Builder()
    x = b.input(shape, dtype, **({"scale": 0.1, "zero_point": 7} if dtype == "uint8" else {}))
    module = b.finish(b.op("TRANSPOSE", x, [2, 1, 0]))
    assert_native_matches_numpy(module, random_rows(module, 3, rng), target, tolerance=0)
