"""Reductions, and the normalizations that are built on them."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy
from tests.support.oracle import random_rows
from tests.support.random_layers import CHANNELS, Layers, seed_of
from tests.support.vector_widths import each_width, plainest_and_best


@each_width
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
def test_awkward_axes(dtype, target):
    layers = Layers(seed_of(dtype, target.name), dtype)
    b, x = layers.b, layers.input(2, layers.pick([1, 5]), 11, layers.pick(CHANNELS))
    outputs = (
        b.op("MEAN", x, layers.pick([[1, 2], [0, 2]]), out=layers.result(), keep_dims=True),
        b.op("SUM", x, layers.pick([[-1], [0, 3], [0, 1, 2, 3]]), out=layers.result()),
        b.op(layers.pick(["REDUCE_MAX", "REDUCE_MIN"]), x, layers.pick([[0], [2], [1, 3]])),
        b.op(layers.pick(["ARG_MAX", "ARG_MIN"]), x, layers.pick([0, 2, 3]), out=b.tensor((), "int64")),
    )
    module, (rows,) = layers.finish(*outputs)
    # The tolerance is relative to a result, so the terms of a float sum must not cancel.
    assert_native_matches_numpy(module, [rows + 1 if dtype == "float32" else rows], target)


@plainest_and_best
def test_ties_and_nan(target, rng):
    b = Builder()
    x = b.input((4, 9))
    positions = [b.op(name, x, axis, out=b.tensor((), "int32")) for axis, name in enumerate(["ARG_MIN", "ARG_MAX"])]
    rows = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, -1]), (60, 4, 9), p=[0.03] * 3 + [0.3, 0.3, 0.31])
    assert_native_matches_numpy(b.finish(*positions, b.op("REDUCE_MAX", x, [1])), [rows], target)


def test_a_position_beyond_16_bits():
    b = Builder()
    module = b.finish(b.op("ARG_MAX", b.input((70_000,), "int8", scale=1), 0, out=b.tensor((), "int32")))
    assert_native_matches_numpy(module, [(np.arange(70_000)[None] > 66_000).astype(np.int8)], PORTABLE)


def test_truth_values(rng):
    b = Builder()
    x = b.input((9, 2), "bool")
    module = b.finish(b.op("REDUCE_ANY", x, [1]), b.op("REDUCE_ALL", x, [1]))
    assert_native_matches_numpy(module, random_rows(module, 5, rng), PORTABLE)


@plainest_and_best
def test_normalizations(target, rng):
    b = Builder()
    images, lines = b.input((2, 3, 4, 5)), b.input((2, 5, 17))
    gain, offset = (b.constant(rng.standard_normal(5), "float32") for _ in range(2))
    module = b.finish(
        b.op("INSTANCE_NORM", images, gain, offset, epsilon=1e-3, fused_activation_function="RELU"),
        b.op("INSTANCE_NORM", lines, gain, [0.5], epsilon=1e-3),
        b.op("RMS_NORM", images, gain, epsilon=0.1),
        b.op("L2_NORMALIZATION", lines),
    )
    inputs = random_rows(module, 3, rng)
    inputs[0][0] += 1000
    inputs[1][0] *= 1e-9
    assert_native_matches_numpy(module, inputs, target)


@plainest_and_best
def test_local_response_normalization(target, rng):
    b = Builder()
    x, cases = b.input((1, 3, 2, 21)), [(0, 0.5), (2, 0.75), (5, 0.6), (17, 0.5)]
    results = (b.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=r, bias=2.0, alpha=0.3, beta=beta) for r, beta in cases)
    module = b.finish(*results)
    assert_native_matches_numpy(module, random_rows(module, 3, rng), target, unclaimed=["LOCAL_RESPONSE_NORMALIZATION"])
