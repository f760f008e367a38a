"""Convolutions, dense layers and matrix products."""

import os

import numpy as np
import pytest

from interpreter.backends.native.kernels.few_channels import FewChannels
from interpreter.backends.native.kernels.half_vectors import HalfVectors
from interpreter.backends.native.kernels.product import Product
from interpreter.backends.native.kernels.schedule import Fetch
from interpreter.backends.native.kernels.winograd_schemes import Fours, Twos
from tests.support.builder import Builder
from tests.support.native import RUNNABLE, assert_native_matches_numpy, each_target, routines_of
from tests.support.oracle import random_rows
from tests.support.random_layers import DTYPES, KINDS, Layers, dense, depthwise, matmul, seed_of
from tests.support.vector_widths import each_width

each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("CIRCLEVAL_TEST_SEEDS", 1))))


@each_target
@each_seed
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_shapes(kind, dtype, seed, target):
    layers = Layers(seed_of(kind.__name__, dtype, seed, target.name), dtype)
    assert_native_matches_numpy(*layers.finish(kind(layers)), target)


def may_pass_32_bits(node):
    """Whether a rescaled sum or the bias of an int16 layer is so large that the backend is meant to decline it."""
    (x, weights, bias), axis = node.inputs, 3 if node.op == "DEPTHWISE_CONV_2D" else 0
    reach = np.abs(np.moveaxis(weights.data, axis, 0).reshape(bias.type.size, -1).astype(int)).sum(1) * 2**15
    real = weights.type.quantization.scale * x.type.quantization.scale / node.outputs[0].type.quantization.scale
    too_steep = node.op != "FULLY_CONNECTED" and real.max() >= 2**13
    return bool(too_steep or np.abs(bias.data).max() >= 2**36 or ((reach + np.abs(bias.data)) * real).max() >= 2**31)


@each_target
@each_seed
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("kind", [depthwise, dense])
def test_extreme_multipliers_and_biases(kind, dtype, seed, target):
    layers = Layers(seed_of(kind.__name__, dtype, seed, target.name), dtype, extreme=True)
    module, inputs = layers.finish(result := kind(layers))
    declined = dtype == "int16" and may_pass_32_bits(result.producer)
    assert_native_matches_numpy(module, inputs, target, unclaimed=[result.producer.op] * declined)


@each_target
@each_seed
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("constant", [False, True])
def test_batch_matmul(constant, dtype, seed, target):
    layers = Layers(seed_of(constant, dtype, seed, target.name), dtype)
    assert_native_matches_numpy(*layers.finish(matmul(layers, constant)), target)


@each_target
@each_seed
@pytest.mark.parametrize("dtype", DTYPES)
def test_few_filters(dtype, seed, target):
    layers = Layers(seed_of(dtype, seed, target.name), dtype)
    x = layers.input(1, 5, 7, layers.pick([17, 24, 40]))
    convolutions = [layers.convolution(x, (channels, 3, 3, x.type.shape[3]), stride=(2, 2)) for channels in (1, 3)]
    module, inputs = layers.finish(
        *convolutions, *(layers.op("FULLY_CONNECTED", x, (n, 7 * x.type.shape[3]), 0) for n in (2, 4))
    )
    assert sum(isinstance(routine, FewChannels) for routine in routines_of(module, inputs, target)) >= 3
    assert_native_matches_numpy(module, inputs, target)


@each_width
@pytest.mark.parametrize(("vectors", "depth"), [(1, 3), (3, 9), (3, 26)])
def test_floats_in_half_vectors_keep_an_infinite_neighbour_out(vectors, depth, target):
    layers = Layers(depth, "float32")
    shape = (max(vectors * target.lanes // 2 - depth % 2, 5), 3, 3, depth)
    module, inputs = layers.finish(
        layers.convolution(layers.input(2, 5, 8, depth), shape, stride=(2, 2), padding="VALID")
    )
    inputs[0][:, :, :, -1] = np.inf  # no window reaches this column, which follows the last window in memory
    (product,) = (routine for routine in routines_of(module, inputs, target) if isinstance(routine, Product))
    assert (product.schedule.method == HalfVectors()) == (target.lanes > 4 and shape[0] <= vectors * target.lanes // 2)
    assert_native_matches_numpy(module, inputs, target)


@each_target
@each_seed
def test_volumes(seed, target):
    layers = Layers(seed_of(seed, target.name), "float32")
    depth, options = layers.pick([1, 3, 17]), {"padding": layers.pick(["SAME", "VALID"])}
    for axis in "dhw":
        options |= {f"stride_{axis}": layers.pick([1, 2]), f"dilation_{axis}_factor": layers.pick([1, 2])}
    shape = *(layers.pick([1, 2, 3]) for _ in "dhw"), depth, layers.pick([1, 3, 17])
    result = layers.op("CONV_3D", layers.input(2, 5, 6, 7, depth), shape, 4, **options)
    assert_native_matches_numpy(*layers.finish(result), target)


@pytest.mark.parametrize(("size", "depth", "scheme"), [(7, 115, Fours), (7, 116, Twos), (6, 8, Twos)])
def test_winograd_at_the_limits_of_its_integers(size, depth, scheme, rng):
    """With 115 channels the greatest sums are just under 2**25. The signs of the third row make inputs grow most."""
    b, target = Builder(), next(target for target in RUNNABLE if target.byte_dot is None)
    x = b.input((1, size, size, depth), "int8", scale=1, zero_point=-128)
    codes = np.concatenate([np.full((1, 3, 3, depth), 127), np.full((1, 3, 3, depth), -127)])
    weights = b.constant(np.concatenate([codes, rng.integers(-128, 128, (15, 3, 3, depth))]), "int8", scale=1)
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    module = b.finish(b.op("CONV_2D", x, weights, None, out=b.tensor((), "int8", scale=2345.6 * depth), **options))
    inputs, signs = random_rows(module, 3, rng), np.resize([1, -1, -1, 1], size)
    inputs[0][1], inputs[0][2] = 127, np.where(np.outer(signs, signs) > 0, 127, -128)[..., None]
    assert scheme() in [getattr(routine, "scheme", None) for routine in routines_of(module, inputs, target)]
    assert_native_matches_numpy(module, inputs, target)


@each_target
def test_weights_beyond_the_cache_are_prefetched_and_not_overrun(target):
    layers = Layers(0, "float32")
    module, inputs = layers.finish(layers.op("FULLY_CONNECTED", layers.input(30, 520), (130, 520), 0))
    products = (routine for routine in routines_of(module, inputs, target) if isinstance(routine, Product))
    assert any(Fetch.WEIGHTS in product.schedule.fetches for product in products)
    assert_native_matches_numpy(module, inputs, target)


@each_width
@pytest.mark.parametrize("dtype", ["int8", "uint8", "dynamic-range"])
def test_neighbouring_pixels_share_a_vector(dtype, target):
    layers, channels = Layers(seed_of(dtype), dtype), 5 if target.lanes < 16 else 8
    x = layers.convolution(layers.input(2, 5, 24, 2), (channels, 3, 3, 2), stride=(1, 1 + target.lanes // 16))
    module, inputs = layers.finish(layers.convolution(x, (1, 3, 3, channels), depthwise=True))
    (product,) = (routine for routine in routines_of(module, inputs, target) if isinstance(routine, Product))
    assert (product.schedule.tiling.channels > channels) == (target.lanes > 4)
    assert_native_matches_numpy(module, inputs, target)


@each_width
def test_neighbouring_pixels_of_one_channel_with_many_filters(target):
    layers = Layers(0, "int8")
    result = layers.convolution(layers.input(1, 6, 16, 1), (1, 3, 3, 8), depthwise=True, stride=(2, 2))
    assert_native_matches_numpy(*layers.finish(result), target)
