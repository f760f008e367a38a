from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from interpreter.ir import DType, Quantization, clone_module
from interpreter.ir.types import Sparsity
from tests.support.builder import Builder
from tests.support.layers import (
    DYNAMIC,
    DYNAMIC_PER_TENSOR,
    FLOAT,
    INT8,
    INT16X8,
    INT16X16,
    UINT8,
    activations,
    assert_within_a_step,
    in_float,
    layer,
    only_node,
    real_values,
    seeds,
    unlike_rows,
)
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run

INTEGER = [
    INT8,
    replace(INT8, per_channel=False, bias=None),
    replace(INT8, weights="int4"),
    replace(INT8, weights="int2"),
    UINT8,
    replace(UINT8, result="int16"),
    INT16X8,
    replace(INT16X8, bias="int32"),
    INT16X16,
    replace(INT16X16, per_channel=False),
]


def dense(scheme, rng, x_shape, channels, **options):
    if scheme.x == "int16":
        options["quantized_bias_type"] = DType(scheme.bias)
    return layer("FULLY_CONNECTED", scheme, rng, x_shape, (channels, x_shape[-1]), 0, **options)


@pytest.mark.parametrize("scheme", [FLOAT, *INTEGER], ids=str)
@given(
    seed=seeds,
    x_shape=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    channels=st.integers(1, 17),
    keep=st.booleans(),
    activation=activations,
)
def test_fully_connected(scheme, seed, x_shape, channels, keep, activation):
    rng = np.random.default_rng(seed)
    module = dense(scheme, rng, x_shape, channels, keep_num_dims=keep, fused_activation_function=activation)
    assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("scheme", INTEGER, ids=str)
def test_rounding_on_a_hundred_thousand_results(scheme, rng):
    module = dense(scheme, rng, (500, 16), 100)
    assert_matches_litert(module, random_rows(module, 2, rng))


def test_the_input_is_cut_into_vectors_of_the_weights_depth(rng):
    module = layer("FULLY_CONNECTED", INT8, rng, (2, 3, 4), (5, 6), 0)
    assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("scheme", [DYNAMIC, DYNAMIC_PER_TENSOR, replace(DYNAMIC, weights="int4", bias=None)], ids=str)
@given(seed=seeds, depth=st.integers(1, 70), asymmetric=st.booleans(), activation=activations)
def test_dynamic_range_gives_the_same_floats(scheme, seed, depth, asymmetric, activation):
    rng = np.random.default_rng(seed)
    module = dense(
        scheme, rng, (4, depth), 9, asymmetric_quantize_inputs=asymmetric, fused_activation_function=activation
    )
    (x,) = unlike_rows(module, rng)
    x[:, 1], x[:, 2] = 0, np.abs(x[:, 2])
    assert_matches_litert(module, [x], tolerance=0)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_rounds_halves_as_litert_does(asymmetric, rng):
    module = dense(DYNAMIC, rng, (20, 67), 9, asymmetric_quantize_inputs=asymmetric)
    x = (rng.integers(-200, 200, (2, 20, 67)) / 2).astype(np.float32)
    x[..., :2] = -100, 155 if asymmetric else 127  # a step of exactly 1
    assert_matches_litert(module, [x], tolerance=0)


def test_dynamic_range_reads_old_uint8_weights_as_int8(rng):
    b = Builder()
    weights = b.constant(rng.integers(-127, 128, (5, 8)).astype(np.int8).view(np.uint8), scale=0.01)
    module = b.finish(b.op("FULLY_CONNECTED", b.input((2, 8)), weights, None))
    assert_matches_litert(module, unlike_rows(module, rng), tolerance=0)


def test_sums_past_float32_stay_exact():
    """The two halves cancel, but for a rest that float32 would have lost on the way."""
    b, half = Builder(), 2000
    weights = b.constant(np.repeat([[127, -127]] * 4, half, axis=1), "int8", scale=1.0)
    x = b.input((4, 2 * half), "int8", scale=1.0, zero_point=-128)
    module = b.finish(b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((), "int8", scale=1.0)))
    rows = np.full((2, 4, 2 * half), 127, np.int8)
    rows[..., 0] = 126
    assert (run(module, [rows])[0] == -127).all()


@pytest.mark.parametrize("weights", ["int8", "uint8", "int4", "uint4", "int2", "int16", "float16"])
def test_weight_only_leaves_the_activations_in_float(weights, rng):
    module = dense(replace(DYNAMIC, weights=weights), rng, (3, 10), 7)
    inputs = unlike_rows(module, rng)
    assert_same_outputs(run(module, inputs, weight_mode="weight-only"), litert_rows(in_float(module), inputs))


@pytest.mark.parametrize(("dtype", "zero_point"), [("int4", 0), ("ggml_q4_0", 8), ("ggml_q8_0", 0)])
def test_blockwise_weights_are_dequantized(dtype, zero_point, rng):
    b, codes, scales = Builder(), rng.integers(-8, 8, (3, 64)), rng.uniform(0.1, 1, (3, 2)).astype(np.float32)
    weights = b.constant(codes + zero_point, dtype)
    weights.type = replace(weights.type, quantization=Quantization(scales, zero_point, block_size=32))
    module = b.finish(b.op("FULLY_CONNECTED", b.input((2, 64)), weights, None))
    (x,) = unlike_rows(module, rng)
    want = x @ (codes.reshape(3, 2, 32) * scales[..., None]).reshape(3, 64).T
    assert_same_outputs(run(module, [x]), [want.astype(np.float32)])


def test_uint8_channels_with_their_own_zero_points_follow_the_float_layer(rng):
    module = dense(replace(UINT8, per_channel=True), rng, (50, 12), 7)
    (x,), graph = random_rows(module, 2, rng), module.graphs[0]
    real = real_values(x, graph.inputs[0].type.quantization).astype(np.float32)
    assert_within_a_step(run(module, [x])[0], litert_rows(in_float(module), [real])[0], graph.outputs[0].type)


@pytest.mark.parametrize("scheme", [FLOAT, INT8, replace(INT8, per_channel=False), DYNAMIC], ids=str)
def test_sparse_weights(scheme, rng):
    module = dense(scheme, rng, (500, 64), 40)
    weights, kept = only_node(module).inputs[1], rng.random((40, 4)) < 0.6
    weights.data = weights.data * np.repeat(kept, 16, axis=1)
    blocks = np.cumsum([0, *kept.sum(axis=1)], dtype=np.int32), np.nonzero(kept)[1].astype(np.int32)
    weights.sparsity = Sparsity((0, 1, 2), (1,), (40, blocks, 16))
    assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("batch", [1, 4])
def test_shuffled_uint8_weights(batch, rng):
    b = Builder()
    x = b.input((batch, 48), "uint8", scale=1 / 128, zero_point=128)
    weights = b.constant(rng.integers(1, 256, (2000, 48)), "uint8", scale=0.0123, zero_point=128)
    bias = b.constant(rng.integers(-9999, 9999, 2000), "int32", scale=0.0123 / 128)
    out = [b.tensor((), "int16", scale=1 / 1024), b.tensor((batch, 48), "uint8")]
    module = b.finish(b.op("FULLY_CONNECTED", x, weights, bias, out=out, weights_format="SHUFFLED4x16INT8")[0])
    assert_matches_litert(module, random_rows(module, 3, rng))


def test_shuffled_float_weights(rng):
    module = dense(FLOAT, rng, (2, 5), 32)
    node = only_node(shuffled := clone_module(module))
    node.options["weights_format"], matrix = "SHUFFLED16x1FLOAT32", node.inputs[1].data
    stored = [matrix[top + row, column] for top in (0, 16) for column in range(5) for row in range(16)]
    node.inputs[1].data = np.reshape(stored, matrix.shape)
    inputs = random_rows(module, 2, rng)
    assert_same_outputs(run(shuffled, inputs), litert_rows(module, inputs))


@pytest.mark.parametrize(
    ("x_shape", "weights_shape", "options", "message"),
    [
        ((2, 5), (3, 4), {}, "does not fit"),
        ((2, 6), (3, 4), {"keep_num_dims": True}, "does not fit"),
        ((2, 4), (3, 4, 1), {}, "must be a matrix"),
        ((2, 4), (3, 4), {"weights_format": "SHUFFLED16x1FLOAT32"}, "cannot be stored as"),
    ],
)
def test_refusals(x_shape, weights_shape, options, message, rng):
    with pytest.raises(ModelError, match=message):
        Interpreter(layer("FULLY_CONNECTED", FLOAT, rng, x_shape, weights_shape, 0, **options), "numpy")


def test_integer_weights_that_are_meant_alone_need_scales():
    b = Builder()
    module = b.finish(b.op("FULLY_CONNECTED", b.input((1, 2)), np.ones((2, 2), np.int8), None))
    with pytest.raises(ModelError, match="int8 without scales"):
        Interpreter(module, "numpy", weight_mode="weight-only")
