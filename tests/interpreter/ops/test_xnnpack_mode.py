"""The weight mode `xnnpack` against LiteRT's default kernels, live."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, load, optimize, save
from interpreter.ir import Quantization
from tests.support.layers import DYNAMIC, DYNAMIC_PER_TENSOR, blockwise_dense, layer, only_node
from tests.support.oracle import assert_same_outputs, litert_rows, run

TOLERANCE = 1e-6
"""A few roundings of float32. One activation's code that is off gives a thousand times as much."""
INT4, INT2 = (replace(DYNAMIC, weights=weights) for weights in ("int4", "int2"))
IMAGES = (2, 6, 6, 8)


def dense(scheme, depth=64, **options):
    return lambda rng: layer("FULLY_CONNECTED", scheme, rng, (5, depth), (24, depth), 0, **options)


def matmul(scheme, x, y, axis, **options):
    return lambda rng: layer("BATCH_MATMUL", replace(scheme, bias=None), rng, x, y, axis, **options)


def convolution(scheme, weights, stride=1, op="CONV_2D", axis=0, x=IMAGES, **options):
    return lambda rng: layer(op, scheme, rng, x, weights, axis, stride_h=stride, stride_w=stride, **options)


def in_blocks(block, **options):
    return partial(blockwise_dense, x_shape=(5, 128), channels=24, block=block, **options)


def changed(build, **quantization):
    def rebuilt(rng):
        weights = only_node(module := build(rng)).inputs[1]
        weights.type = replace(weights.type, quantization=Quantization(**quantization))
        return module

    return rebuilt


def with_fed_bias(rng):
    bias = only_node(module := dense(DYNAMIC)(rng)).inputs[2]
    bias.data = None
    module.graphs[0].inputs.append(bias)
    return module


transposed = partial(convolution, op="TRANSPOSE_CONV")
DELEGATED = {
    "dense": dense(DYNAMIC, fused_activation_function="RELU"),
    "dense, asymmetric": dense(DYNAMIC, asymmetric_quantize_inputs=True),
    "dense, one scale, odd depth": dense(DYNAMIC_PER_TENSOR, 63),
    "dense, int4": dense(INT4),
    "dense, int4, one scale": dense(replace(INT4, per_channel=False, bias=None)),
    "dense, int2": dense(INT2),
    "blocks of 32": in_blocks(32, fused_activation_function="RELU"),
    "blocks of 128": in_blocks(128),
    "matmul": matmul(DYNAMIC, (2, 5, 32), (32, 24), 1),
    "matmul, two batch axes": matmul(DYNAMIC_PER_TENSOR, (3, 2, 5, 32), (3, 2, 24, 32), 2, adj_y=True),
    "matmul, adjoint": matmul(DYNAMIC, (2, 32, 5), (32, 24), 1, adj_x=True),
    "convolution": convolution(DYNAMIC, (24, 3, 3, 8)),
    "convolution, one scale": convolution(DYNAMIC_PER_TENSOR, (24, 3, 3, 8), 2),
    "pointwise": convolution(DYNAMIC, (24, 1, 1, 8)),
    "pointwise, strided": convolution(DYNAMIC, (24, 1, 1, 8), 2),
    "pointwise, grouped": convolution(DYNAMIC, (24, 1, 1, 4)),
    "pointwise, one channel": convolution(DYNAMIC, (1, 1, 1, 1), x=(2, 6, 6, 1)),
    "transposed": transposed(DYNAMIC, (24, 3, 3, 8), 2, result_shape=(2, 12, 12, 24)),
    "transposed, pointwise": transposed(DYNAMIC_PER_TENSOR, (24, 1, 1, 8), result_shape=(2, 6, 6, 24)),
}
DECLINED = {
    "depthwise": convolution(DYNAMIC, (1, 3, 3, 8), op="DEPTHWISE_CONV_2D", axis=3, depth_multiplier=1),
    "pointwise, int4": convolution(INT4, (24, 1, 1, 8)),
    "pointwise, TANH": convolution(DYNAMIC, (24, 1, 1, 8), fused_activation_function="TANH"),
    "pointwise, a scale of 0": changed(convolution(DYNAMIC, (3, 1, 1, 8)), scale=[0.1, 0.2, 0]),
    "dense, int4, odd depth": dense(INT4, 63),
    "dense, int2, one scale": dense(replace(INT2, per_channel=False)),
    "dense, TANH": dense(DYNAMIC, fused_activation_function="TANH"),
    "dense, fed bias": with_fed_bias,
}


def built(build, rng):
    """The model, and rows for it. XNNPACK takes only what states the shape of its result."""
    (graph,) = (module := build(rng)).graphs
    rows = [rng.standard_normal((3, *value.type.shape), np.float32) for value in graph.inputs]
    rows[0] *= np.float32([0.01, 100, 1]).reshape(3, *[1] * (rows[0].ndim - 1))
    graph.outputs[0].type = graph.outputs[0].type.with_shape(run(module, rows)[0].shape[1:])
    return module, rows


def with_corners(x, rng):
    """More rows: one sign alone, halves under a step of exactly 1, which the reference rounds otherwise, and zeros."""
    halves = (rng.integers(-128, 127, x.shape[1:]) + 0.5).astype(np.float32)
    halves[..., 0, :], halves[..., 1, :] = -128, 127
    if halves.shape[-1] > 2:
        halves[..., :2] = -128, 127
    return np.concatenate([x, [abs(x[2]), -abs(x[2]), halves, 0 * x[2]]])


@pytest.mark.parametrize("name", DELEGATED)
def test_what_xnnpack_takes_agrees_with_it_in_this_mode_alone(name, rng):
    module, (x,) = built(DELEGATED[name], rng)
    # Of zeros and blocks XNNPACK makes the bias plus the noise of two large float sums that should cancel.
    rows = [with_corners(x, rng)[: -1 if name.startswith("blocks") else None]]
    want = litert_rows(module, rows, OpResolverType.AUTO)
    assert_same_outputs(run(module, rows, weight_mode="xnnpack"), want, TOLERANCE)
    for other in ("dynamic-range", "weight-only"):
        with pytest.raises(AssertionError):
            assert_same_outputs(run(module, rows, weight_mode=other), want, 100 * TOLERANCE)


@pytest.mark.parametrize("name", DECLINED)
def test_what_xnnpack_declines_keeps_the_arithmetic_of_litert(name, rng):
    module, rows = built(DECLINED[name], rng)
    got = run(module, rows, weight_mode="xnnpack")
    assert_same_outputs(got, run(module, rows, weight_mode="dynamic-range"), 0)
    # TANH flattens sums that are hundreds of times its result, with their roundings.
    small = [[output[0][0], output[0][2]] for output in (got, litert_rows(module, rows, OpResolverType.AUTO))]
    assert_same_outputs(small[:1], small[1:], TOLERANCE)


def test_short_blocks_go_to_a_kernel_of_litert_that_keeps_their_scales_whole(rng):
    module, rows = built(in_blocks(16), rng)
    want = litert_rows(module, rows, OpResolverType.AUTO)
    assert_same_outputs(run(module, rows, weight_mode="xnnpack"), want, TOLERANCE)


@pytest.mark.parametrize("details", [{"scale": np.full((24, 4), 0.1)}, {"scale": np.ones((24, 4)), "zero_point": 2}])
def test_blocks_that_litert_would_misread_are_dequantized(details, rng):
    module, rows = built(changed(in_blocks(32), block_size=32, **details), rng)
    assert_same_outputs(run(module, rows, weight_mode="xnnpack"), run(module, rows, weight_mode="weight-only"), 0)
    assert Interpreter(module, target="litert").departures


@pytest.mark.parametrize("name", ["blocks of 32", "matmul, two batch axes"])
def test_a_fault_of_the_reference_is_no_departure_from_xnnpack(name, rng):
    module = DELEGATED[name](rng)
    assert Interpreter(module, target="litert-reference").departures
    assert not Interpreter(module, target="litert").departures


@pytest.mark.parametrize("name", ["blocks of 32", "dense", "pointwise"])
def test_an_optimized_and_saved_model_means_the_same_here_and_on_xnnpack(name, rng, tmp_path):
    module, rows = built(DELEGATED[name], rng)
    want = run(module := module.with_weight_mode("xnnpack"), rows)
    for file in ("a.circle", "b.tflite", "c.tflite"):
        save(optimize(module, "all"), tmp_path / file)
        assert_same_outputs(run(module := load(tmp_path / file), rows), want, 0)
    assert_same_outputs(litert_rows(tmp_path / "c.tflite", rows, OpResolverType.AUTO), want, TOLERANCE)
