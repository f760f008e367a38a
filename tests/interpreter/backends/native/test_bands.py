"""Layers around a depthwise one, a band of lines at a time."""

import os
from collections import Counter

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import backend, bands
from tests.support.native import RUNNABLE, assert_native_matches_numpy, on_target
from tests.support.oracle import random_rows, run
from tests.support.random_layers import Layers, seed_of
from tests.support.vector_widths import plainest_and_best

SEEDS = range(int(os.environ.get("CIRCLEVAL_TEST_SEEDS", "1")))
WINDOWS = {
    "3x3": ((3, 3), {}),
    "a stride": ((3, 3), {"stride": (2, 2)}),
    "5x5 without padding": ((5, 5), {"padding": "VALID"}),
    "a dilation": ((3, 2), {"dilation": (2, 1)}),
    "a stride that skips lines": ((2, 3), {"stride": (3, 1)}),
}


@pytest.fixture
def planned(monkeypatch):
    """Makes small images count as large. It lists, for each program, how many bands each of its layers has."""
    programs = []

    def in_bands(steps):
        steps = bands.in_bands(steps)
        layers = (step.meter for step in steps if step.group is not None and isinstance(step.routine, bands.LineWise))
        programs.append(list(Counter(layers).values()))
        return steps

    monkeypatch.setattr(bands, "_LEAST_BYTES", 0)
    monkeypatch.setattr(bands, "_CACHE_BYTES", 48 << 10)
    monkeypatch.setattr(backend, "in_bands", in_bands)
    return programs


def bottleneck(layers, kernel, options):
    """The input and the three results of a block of MobileNetV2. Its inner tensors take about 70 KB in any type."""
    x = layers.input(1, layers.pick([41, 44]), 24 // np.dtype(layers.dtype).itemsize + 3, 16)
    wide = layers.convolution(x, (64, 1, 1, 16))
    filtered = layers.convolution(wide, (1, *kernel, 64), depthwise=True, **options)
    return x, wide, filtered, layers.convolution(filtered, (16, 1, 1, 64))


@plainest_and_best
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(("kernel", "options"), WINDOWS.values(), ids=WINDOWS)
def test_windows(kernel, options, dtype, seed, target, planned):
    layers = Layers(seed_of(kernel, options, dtype, seed), dtype)
    assert_native_matches_numpy(*layers.finish(bottleneck(layers, kernel, options)[-1]), target)
    assert len(planned[0]) >= 2 and min(planned[0]) > 1


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_residual_block_keeps_every_bit_and_every_nodes_time(dtype, planned):
    layers = Layers(1, dtype)
    x, wide, filtered, narrow = bottleneck(layers, (3, 3), {})
    total = layers.b.op("ADD", narrow, x, out=layers.result())
    module, inputs = layers.finish(total)
    banded = Interpreter(module, "native", "none")
    captured = Interpreter(module, "native", "none", capture=[wide.name, filtered.name])
    np.testing.assert_array_equal(run(banded, inputs)[0], run(captured, inputs)[0])
    assert [len(program) for program in planned] == [3, 0]
    assert all(timing.seconds > 0 for timing in banded.timings() if timing.op.endswith("CONV_2D"))


def test_a_chain_of_several_depthwise_layers_behind_a_pad(planned):
    layers = Layers(2, "float32")
    x = layers.convolution(layers.input(1, 90, 12, 3), (16, 3, 3, 3))
    x = layers.convolution(layers.convolution(x, (1, 3, 3, 16), depthwise=True), (16, 1, 1, 16))
    x = layers.b.op("PAD", x, [[0, 0], [2, 1], [0, 1], [0, 0]], out=layers.result())
    x = layers.convolution(x, (1, 3, 3, 16), depthwise=True, stride=(2, 2), padding="VALID")
    assert_native_matches_numpy(*layers.finish(layers.convolution(x, (8, 1, 1, 16))), RUNNABLE[0])
    assert len(planned[0]) == 5


@pytest.mark.parametrize("between", ["TRANSPOSE", "RESHAPE", "REVERSE_V2"])
def test_a_tensor_that_is_rearranged_between_the_layers(between, planned):
    layers = Layers(3, "float32")
    x = layers.convolution(layers.input(1, 40, 10, 8), (32, 1, 1, 8))
    operand = {"TRANSPOSE": [0, 2, 1, 3], "RESHAPE": [1, 50, 8, 32], "REVERSE_V2": [1]}[between]
    x = layers.b.op(between, x, operand, out=layers.result())
    x = layers.convolution(x, (1, 3, 3, 32), depthwise=True, padding=layers.pick(["VALID", "SAME"]))
    assert_native_matches_numpy(*layers.finish(layers.convolution(x, (8, 1, 1, 32))), RUNNABLE[0])


def test_rows_do_not_share_memory_when_the_arena_is_reused(planned, rng):
    layers = Layers(4, "float32")
    x = bottleneck(layers, (3, 3), {})[-1]
    for _ in range(2):
        x = layers.convolution(layers.convolution(x, (64, 1, 1, 16)), (1, 3, 3, 64), depthwise=True)
        x = layers.b.op("TANH", layers.convolution(x, (16, 1, 1, 64)))
    module = layers.b.finish(
        layers.op("FULLY_CONNECTED", layers.b.op("MEAN", x, [1, 2], out=layers.result()), (9, 16), 0)
    )
    inputs = random_rows(module, 11, rng)
    with on_target(RUNNABLE[0]):
        np.testing.assert_allclose(run(module, inputs, "native")[0], run(module, inputs)[0], atol=1e-4)
    assert len(planned[0]) == 9
