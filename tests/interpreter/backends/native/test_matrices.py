"""Products in AMX's registers: on the CPU or on Bochs if either has them, and else spelt out."""

import os

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native.kernels.matrix_product import InMatrices
from interpreter.backends.native.kernels.offset import WithOffset
from interpreter.backends.native.kernels.product import Product
from interpreter.backends.native.kernels.schedule import Direct, Fetch
from interpreter.ir import DType, Quantization, TensorType
from tests.support.builder import Builder
from tests.support.native import MATRICES, assert_native_matches_numpy, on_target, routines_of
from tests.support.oracle import assert_same_outputs, random_rows, run
from tests.support.random_layers import Layers, seed_of


def schedules(module, inputs):
    return [routine.schedule for routine in routines_of(module, inputs, MATRICES) if isinstance(routine, Product)]


def methods(module, inputs):
    return [schedule.method for schedule in schedules(module, inputs)]


def dense(layers):
    depth = layers.pick([65, 127, 128, 131, 322])
    x, channels = layers.input(layers.pick([9, 33, 70]), depth), layers.pick([64, 70, 81, 112])
    return layers.op("FULLY_CONNECTED", x, (channels, depth), 0, asymmetric_quantize_inputs=layers.pick([False, True]))


def convolution(layers):
    depth, groups = layers.pick([23, 32, 67]), 1 if layers.dtype == "uint8" else layers.pick([1, 2])
    x = layers.input(layers.pick([1, 2]), 7, 9, groups * depth)
    stride, dilation = ([layers.pick([1, 2]) for _ in "hw"] for _ in range(2))
    shape = groups * layers.pick([32, 40, 49]), layers.pick([2, 3]), 3, depth
    return layers.convolution(x, shape, stride=stride, dilation=dilation, padding=layers.pick(["SAME", "VALID"]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CIRCLEVAL_TEST_SEEDS", 1))))
@pytest.mark.parametrize("dtype", ["int8", "uint8", "dynamic-range"])
@pytest.mark.parametrize("kind", [dense, convolution])
def test_awkward_shapes(kind, dtype, seed):
    layers = Layers(seed_of(kind.__name__, dtype, seed), dtype)
    module, inputs = layers.finish(kind(layers))
    assert methods(module, inputs) in ([InMatrices()], [WithOffset(InMatrices())])
    assert_native_matches_numpy(module, inputs, MATRICES)


def test_any_number_of_pixels_with_weights_that_have_a_zero_point(rng):
    """A single tile, each remainder of a block, and chunks of which the last is short."""
    layers = Layers(1, "uint8")
    result = layers.op("FULLY_CONNECTED", layers.input(3, 200), (40, 200), 0)
    result.producer.inputs[1].type = TensorType(DType.UINT8, (40, 200), Quantization(2e-4, 120))
    module = layers.b.finish(result)
    inputs = random_rows(module, 96, rng)
    assert methods(module, inputs) == [WithOffset(InMatrices())]
    with on_target(MATRICES):
        interpreter = Interpreter(module, "native")
        for rows in (1, 2, 3, 6, 10, 11, 14, 17, 20, 22, 33, 85, 86, 96):
            some = [inputs[0][-rows:]]
            assert_same_outputs(run(interpreter, some), run(module, some, target="litert"), 0)


def test_weights_of_four_bits_are_expanded_and_fetched_ahead():
    layers = Layers(0, "int8")
    result = layers.op("FULLY_CONNECTED", layers.input(20, 403), (331, 403), 0)
    result.producer.inputs[1].data //= 16
    module, inputs = layers.finish(result)
    (schedule,) = schedules(module, inputs)
    assert schedule.method == InMatrices() and schedule.expansion and Fetch.WEIGHTS in schedule.fetches
    assert_native_matches_numpy(module, inputs, MATRICES)


def test_the_greatest_bytes_do_not_saturate(rng):
    b, depth = Builder(), 1000
    codes = np.concatenate([np.full((1, depth), 127), np.full((1, depth), -128), rng.integers(-128, 128, (30, depth))])
    x, weights = b.input((9, depth), "int8", scale=1, zero_point=-128), b.constant(codes, "int8", scale=1)
    module = b.finish(b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((), "int8", scale=300 * depth)))
    inputs = random_rows(module, 2, rng)
    inputs[0][0] = 127
    assert methods(module, inputs) == [InMatrices()]
    assert_native_matches_numpy(module, inputs, MATRICES)


@pytest.mark.parametrize(
    ("shape", "dilation", "kind"),
    [
        ((32, 3, 3, 32), 1, InMatrices()),  # rather than Winograd's method
        ((64, 1, 1, 64), 1, InMatrices()),
        ((256, 1, 1, 48), 1, Direct()),
        ((16, 1, 1, 512), 1, Direct()),
        ((32, 1, 1, 64), 1, Direct()),
        ((64, 5, 5, 8), 2, Direct()),
    ],
)
def test_short_sums_short_runs_and_few_filters_stay_in_vectors(shape, dilation, kind):
    layers = Layers(0, "int8")
    result = layers.convolution(layers.input(1, 8, 8, shape[3]), shape, dilation=(dilation, dilation))
    assert methods(*layers.finish(result)) == [kind]
