"""Large products: in pairs, in parts, with narrow weights, and with the steps that they take over."""

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import driver
from interpreter.backends.native.kernels.arithmetic import Function
from interpreter.backends.native.kernels.attention import Attention
from interpreter.backends.native.kernels.epilogue import SumOfProducts
from interpreter.backends.native.kernels.offset import WithOffset
from interpreter.backends.native.kernels.paired import Paired
from interpreter.backends.native.kernels.sums import Plane
from interpreter.backends.native.narrowing import Narrow, Widen
from interpreter.backends.native.slicing import Slicing
from interpreter.ir import DType, Quantization, TensorType, Value
from tests.support.builder import Builder
from tests.support.native import (
    PAIRING,
    RUNNABLE,
    assert_native_matches_numpy,
    each_float_target,
    formulas_of,
    on_target,
    routines_of,
)
from tests.support.oracle import random_rows, run
from tests.support.random_layers import Layers
from tests.support.vector_widths import each_width, plainest_and_best

ON_BYTES = [target for target in RUNNABLE if target.byte_dot]
each_byte_target = pytest.mark.parametrize("target", ON_BYTES, ids=lambda target: target.name)


def products(module, inputs, target):
    return [routine for routine in routines_of(module, inputs, target) if isinstance(routine, SumOfProducts)]


def dense_of(weights, vectors):
    b = Builder()
    return b.finish(b.op("FULLY_CONNECTED", b.input((vectors, weights.shape[1])), b.constant(weights, "float32"), None))


@pytest.mark.parametrize(("depth", "channels"), [(96, 64), (101, 75), (149, 97)])
def test_pairs_on_awkward_shapes(depth, channels):
    layers = Layers(depth, "float32")
    x = layers.input(1, 5, 4, depth)
    module, inputs = layers.finish(
        layers.op("FULLY_CONNECTED", x, (channels, depth), 0), layers.convolution(x, (channels, 2, 1, depth))
    )
    assert {routine.schedule.method for routine in products(module, inputs, PAIRING)} == {Paired()}
    assert_native_matches_numpy(module, inputs, PAIRING)


@pytest.mark.parametrize("case", ["positive", "outliers", "unlike inputs", "unlike pixels", "unlike channels"])
def test_pairs_keep_the_digits_of_every_result(case, rng):
    """Each is held against its own products, not against the largest result, which would hide the small ones."""
    x, weights = rng.standard_normal((24, 768)), rng.standard_normal((64, 768))
    sizes = 10.0 ** rng.uniform(-8, 8, 768)
    x, weights = {
        "positive": (np.abs(x) + 3, np.abs(weights) + 1),
        "outliers": (x * np.where(np.arange(768) % 250 == 3, 300, 1), weights),
        "unlike inputs": (x * sizes, weights / sizes),
        "unlike pixels": (x * 10.0 ** np.linspace(-30, 30, 24)[:, None], weights),
        "unlike channels": (x, weights * sizes[:64, None]),
    }[case]
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    with on_target(PAIRING):
        (got,) = run(dense_of(weights, 24), [x[None]], "native")
    error = np.abs(got[0] - x.astype(float) @ weights.T) / (np.abs(x).astype(float) @ np.abs(weights).T)
    assert error.max() < 2e-6


def test_pairs_keep_zeros_exact_and_nan_in_its_pixel(rng):
    x, weights = rng.standard_normal((1, 9, 96), np.float32), rng.standard_normal((64, 96), np.float32)
    x[0, 2], x[0, 4, 7], weights[5] = 0, np.nan, 0
    with on_target(PAIRING):
        got = run(dense_of(weights, 9), [x], "native")[0][0]
    assert not got[2].any() and not np.delete(got[:, 5], 4).any()
    assert np.isnan(got).any(axis=1).tolist() == [pixel == 4 for pixel in range(9)]


def test_an_infinite_weight_is_multiplied_directly(rng):
    weights = rng.standard_normal((64, 96), np.float32)
    weights[3, 3] = np.inf
    assert_native_matches_numpy(module := dense_of(weights, 3), random_rows(module, 2, rng), PAIRING)


@each_float_target
def test_long_sums_go_in_parts(target):
    layers = Layers(5, "float32")
    x = layers.input(1, 4, 3, 200)
    module, inputs = layers.finish(
        layers.op("FULLY_CONNECTED", x, (70, 2400), 0), layers.convolution(x, (80, 3, 3, 200))
    )
    assert max(routine.schedule.tiling.depth for routine in products(module, inputs, target)) <= 1200
    assert_native_matches_numpy(module, inputs, target)


NARROW = {
    "blocks of int4": (DType.INT4, 32, False, 4),
    "blocks of uint4 with zero points": (DType.UINT4, 16, True, 4),
    "channels of int8": (DType.INT8, 0, False, 8),
    "channels of uint8 with zero points": (DType.UINT8, 0, True, 8),
}


@each_float_target
@pytest.mark.parametrize("case", NARROW)
def test_narrow_weights_under_floats_stay_narrow(case, target, rng):
    (dtype, block, shifted, bits), b = NARROW[case], Builder()
    channels, depth = (110, 1216) if block else (331, 403)
    grid, (low, high) = (channels, depth // block) if block else channels, dtype.bounds
    quantization = Quantization(rng.uniform(0.5, 2, grid), rng.integers(low, high + 1, grid) * shifted, 0, block)
    weights = Value.constant("w", rng.integers(low, high + 1, (channels, depth)), dtype, quantization)
    module = b.finish(b.op("FULLY_CONNECTED", b.input((11, depth)), weights, None)).with_weight_mode("weight-only")
    inputs = random_rows(module, 2, rng)
    assert {(x.schedule.expansion.bits, x.schedule.expansion.adds) for x in products(module, inputs, target)} == {
        (bits, shifted)
    }
    assert_native_matches_numpy(module, inputs, target)


@each_width
@pytest.mark.parametrize(("dtype", "reach"), [("int8", 128), ("int8", 8), ("uint8", 128), ("dynamic-range", 8)])
def test_narrow_weights_under_codes_stay_narrow(dtype, reach, target):
    layers = Layers(reach, dtype)
    result = layers.op("FULLY_CONNECTED", layers.input(7, 447), (331, 447), 0)
    result.producer.inputs[1].data //= 128 // reach
    module, inputs = layers.finish(result)
    (product,) = products(module, inputs, target)
    assert product.schedule.channel_bytes <= (448 if reach == 128 else 224) + 16
    assert_native_matches_numpy(module, inputs, target)


@each_byte_target
@pytest.mark.parametrize("zero_point", [0, 97, 255])
def test_weights_with_a_zero_point_are_multiplied_as_bytes(zero_point, target):
    layers = Layers(zero_point, "uint8")
    result = layers.convolution(layers.input(1, 5, 7, 23), (70, 2, 3, 23), stride=(1, 2))
    weights = result.producer.inputs[1]
    weights.type = TensorType(DType.UINT8, weights.type.shape, Quantization(2e-5, zero_point))
    module, inputs = layers.finish(result)
    assert [isinstance(routine.schedule.method, WithOffset) for routine in products(module, inputs, target)] == [True]
    assert_native_matches_numpy(module, inputs, target)


def residual_network(dtype, *, all_outputs=False):
    layers = Layers(2, dtype)
    made = [layers.convolution(layers.input(1, 6, 7, 8), (16, 1, 1, 8))]
    for side in (1, 3):
        branch = layers.convolution(layers.convolution(made[-1], (16, 1, 1, 16)), (16, side, side, 16))
        made += [branch, layers.b.op("ADD", branch, made[-1], out=layers.result())]
    return layers.finish(*(made if all_outputs else made[-1:]))


@each_width
@pytest.mark.parametrize("dtype", ["float32", "int8", "dynamic-range"])
def test_a_product_takes_over_the_sum_that_follows_and_no_bit_changes(dtype, target):
    (joined, inputs), (apart, _) = residual_network(dtype), residual_network(dtype, all_outputs=True)
    routines = routines_of(joined, inputs, target)
    assert [x for x in routines if {Function, Plane} & {*formulas_of(x)} and not isinstance(x, SumOfProducts)] == []
    assert_native_matches_numpy(joined, inputs, target)
    with on_target(target):
        np.testing.assert_array_equal(run(joined, inputs, "native")[0], run(apart, inputs, "native")[-1])


@each_byte_target
def test_codes_between_products_of_bytes_are_stored_as_bytes_alone(target):
    layers = Layers(0, "int8")
    x = layers.convolution(layers.input(1, 5, 6, 8), (16, 2, 2, 8))
    total = layers.b.op("ADD", layers.convolution(x, (16, 2, 2, 16)), x, out=layers.result())
    module, inputs = layers.finish(layers.convolution(total, (8, 1, 1, 16)))
    links = [formulas_of(routine) for routine in routines_of(module, inputs, target)]
    assert [link[-1] for link in links if link] == [Narrow] * 4 and sum(Widen in link for link in links) == 2
    assert_native_matches_numpy(module, inputs, target)


def attention(dtype, tokens, *, all_outputs=False):
    layers = Layers(tokens, dtype)
    b, x = layers.b, layers.input(tokens, 3 * 36)
    queries, keys, values = (
        b.op("TRANSPOSE", b.op("RESHAPE", b.op("SLICE", x, [0, 36 * at], [tokens, 36]), [tokens, 2, 18]), [1, 0, 2])
        for at in range(3)
    )
    scores = b.op("BATCH_MATMUL", queries, keys, out=layers.result(), adj_y=True)
    masked = b.op("ADD", scores, layers.input(tokens, tokens), out=layers.result())
    coded = {"scale": 1 / 256, "zero_point": -128} if dtype == "int8" else {}
    shares = b.op("SOFTMAX", masked, out=b.tensor((), dtype, **coded), beta=1.0)
    mixed = b.op("TRANSPOSE", b.op("BATCH_MATMUL", shares, values, out=layers.result()), [1, 0, 2])
    return layers.finish(*([scores, masked, shares] if all_outputs else []), mixed)


@plainest_and_best
@pytest.mark.parametrize(("dtype", "tokens"), [("float32", 67), ("int8", 40)])
def test_attention_is_one_routine_and_no_bit_changes(dtype, tokens, target):
    (joined, inputs), (apart, _) = attention(dtype, tokens), attention(dtype, tokens, all_outputs=True)
    assert [bool(x.mix) for x in routines_of(joined, inputs, target) if isinstance(x, Attention)] == [True]
    assert_native_matches_numpy(joined, inputs, target)
    with on_target(target):
        np.testing.assert_array_equal(run(joined, inputs, "native")[0], run(apart, inputs, "native")[-1])


def test_late_layers_take_more_rows_at_a_time_than_early_ones(monkeypatch, rng):
    layers, slicings = Layers(0, "int8"), []
    x = layers.convolution(layers.input(1, 64, 64, 3), (16, 3, 3, 3))
    x = layers.convolution(x, (32, 1, 1, 16), stride=(16, 16))
    module = layers.b.finish(x, layers.op("FULLY_CONNECTED", x, (200, 512), 0))
    monkeypatch.setattr(driver.Slicing, "of", lambda *given, of=Slicing.of: slicings.append(of(*given)) or slicings[-1])
    module.target = "litert"
    interpreter, inputs = Interpreter(module, "native"), random_rows(module, 53, rng)
    for count in (53, 1, 8):
        for got, wanted in zip(run(interpreter, [inputs[0][:count]]), run(module, [inputs[0][:count]])):
            np.testing.assert_array_equal(got, wanted)
    assert slicings[0].early > 0 and 1 < slicings[0].parts <= slicings[0].rows < 53
    assert_native_matches_numpy(module, inputs, RUNNABLE[0])


def test_a_softmax_of_floats_takes_the_scores_of_codes():
    layers = Layers(0, "int8")
    b, scores = (
        layers.b,
        layers.b.op("BATCH_MATMUL", layers.input(2, 9, 5), layers.input(2, 5, 72), out=layers.result()),
    )
    module, inputs = layers.finish(b.op("SOFTMAX", b.op("DEQUANTIZE", scores, out=b.tensor(())), beta=1.0))
    assert [x.mix for x in routines_of(module, inputs, RUNNABLE[0]) if isinstance(x, Attention)] == [None]
    assert_native_matches_numpy(module, inputs, RUNNABLE[0])
