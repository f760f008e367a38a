"""Several nodes in one region: shared memory, borders, slices of rows, capture and timing."""

from time import perf_counter

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import memory
from interpreter.backends.native.memory import Block, View
from interpreter.backends.native.types import FLOAT32
from tests.support.native import PORTABLE, assert_native_matches_numpy, each_target
from tests.support.oracle import random_rows, run
from tests.support.random_layers import Layers, dense


def network(dtype):
    """Its first result is read with two borders and with none."""
    layers = Layers(3, dtype)
    stem = layers.convolution(layers.input(1, 9, 8, 3), (8, 3, 3, 3), stride=(2, 2))
    wide = layers.convolution(stem, (1, 1, 5, 8), depthwise=True)
    deep = layers.convolution(stem, (8, 3, 3, 8))
    total = layers.b.op("ADD", wide, deep, out=layers.result())
    module = layers.b.finish(*(layers.op("FULLY_CONNECTED", x, (5, 160), 0) for x in (total, stem)))
    return module, [value.name for value in (stem, wide, deep, total)]


@each_target
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_many_slices_of_rows(dtype, target, rng):
    module, _ = network(dtype)
    assert_native_matches_numpy(module, random_rows(module, 203, rng), target)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_neither_capture_nor_an_earlier_batch_changes_a_bit(dtype, rng):
    module, inner = network(dtype)
    inputs, capturing = random_rows(module, 5, rng), Interpreter(module, "native", "none", capture=inner)
    run(capturing, [np.full((9, *inputs[0].shape[1:]), np.nan if dtype == "float32" else 127, dtype)])
    np.testing.assert_array_equal(run(capturing, inputs), run(module, inputs, "native"))


def test_every_node_and_permute_is_timed(rng):
    module, _ = network("int8")
    interpreter, inputs = Interpreter(module, "native", "none"), random_rows(module, 4, rng)
    start = perf_counter()
    run(interpreter, inputs)
    elapsed, timings = perf_counter() - start, interpreter.timings()
    assert [timing.node for timing in timings] == [None, *range(6), None, None]
    assert all(timing.seconds >= 0 and timing.rows == 4 for timing in timings)
    assert 0 < sum(timing.seconds for timing in timings) < elapsed


def test_results_are_the_callers_own(rng):
    module, _ = network("int8")
    interpreter = Interpreter(module, "native")
    first = run(interpreter, random_rows(module, 2, rng))
    kept = np.copy(first)
    run(interpreter, random_rows(module, 2, rng))
    np.testing.assert_array_equal(first, kept)


def test_weights_that_are_fed_stay_with_numpy():
    layers = Layers(0, "float32")
    result = layers.b.op("FULLY_CONNECTED", layers.input(2, 3), layers.input(4, 3), None, out=layers.result())
    assert_native_matches_numpy(*layers.finish(result), PORTABLE, unclaimed=["FULLY_CONNECTED"])


def test_a_border_that_dwarfs_its_image_stays_with_numpy():
    layers = Layers(0, "int8")
    result = layers.convolution(layers.input(1, 2, 2, 1), (1, 2, 2, 1), dilation=(1, 500))
    assert_native_matches_numpy(*layers.finish(result), PORTABLE, unclaimed=["CONV_2D"])


def test_nan_and_infinity_stay_in_their_rows():
    layers = Layers(1, "float32")
    module, inputs = layers.finish(dense(layers))
    inputs[0][0].flat[0], inputs[0][1].flat[0] = np.nan, np.inf
    assert_native_matches_numpy(module, inputs, PORTABLE)


def test_blocks_that_live_together_do_not_overlap(rng):
    starts = rng.integers(0, 30, 60).tolist()
    lives = {Block(FLOAT32, int(rng.integers(1, 500))): range(at, at + rng.integers(1, 6)) for at in starts}
    offsets, total = memory.arrange(lives, lambda _: 3)
    assert total < sum(block.bytes_for(3) for block in lives) / 2
    for step in range(35):
        spans = sorted((offsets[b], offsets[b] + b.bytes_for(3)) for b, life in lives.items() if step in life)
        assert np.all(np.diff([*np.ravel(spans), total]) >= 0)


@pytest.mark.parametrize(("shape", "strides", "skip"), [((13,), (1,), 0), ((2, 2), (6, 6), 0), ((2,), (-1,), 0)])
def test_no_view_reaches_outside_its_block(shape, strides, skip):
    with pytest.raises(ValueError, match="does not fit"):
        View.allocate(FLOAT32, (3, 4)).strided(shape, strides, skip)


@each_target
def test_the_callers_floats_keep_their_subnormals(target):
    layers = Layers(1, "float32")
    assert_native_matches_numpy(*layers.finish(dense(layers)), target)
    assert (np.float32(2.0**-126) / np.float32(2)).view(np.int32) == 1 << 22
