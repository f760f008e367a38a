from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from interpreter.ir import DType, Quantization, clone_module
from interpreter.ops.families import convolution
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
    paddings,
    real_values,
    seeds,
    unlike_rows,
)
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}
INT4 = replace(INT8, weights="int4")
INT16_NARROW_SUMS = replace(INT16X8, bias="int32")
COMMON = [FLOAT, INT8, replace(INT8, per_channel=False), UINT8, INT16X8, DYNAMIC]


@st.composite
def windows(draw, axes="hw", dilated=True):
    """An input's size, a kernel's size, and options under which the kernel fits."""
    size, kernel, options = [], [], {"padding": draw(paddings), "fused_activation_function": draw(activations)}
    for axis in axes:
        kernel.append(draw(st.integers(1, 4)))
        options[f"stride_{axis}"] = draw(st.integers(1, 3))
        dilation = options[f"dilation_{axis}_factor"] = draw(st.integers(1, 3)) if dilated else 1
        least = (kernel[-1] - 1) * dilation + 1 if options["padding"] == "VALID" else 1
        size.append(least + draw(st.integers(0, 14 // len(axes))))
    return size, kernel, {name: value for name, value in options.items() if dilated or "dilation" not in name}


def sum_type(scheme):
    return {"quantized_bias_type": DType.INT32} if scheme == INT16_NARROW_SUMS else {}


def tolerance(scheme):
    """Dynamic range follows the reference's float operations one by one."""
    return 1e-5 if scheme.weights == "float32" else 0


def plain(op, scheme, rng, size=6, channels=5, **options):
    x_shape, options = (1, size, size, channels), {**UNIT_STRIDES, **options}
    if op == "DEPTHWISE_CONV_2D":
        return layer(op, scheme, rng, x_shape, (1, 3, 3, channels), 3, depth_multiplier=1, **options)
    result_shape = x_shape if op == "TRANSPOSE_CONV" else None
    return layer(op, scheme, rng, x_shape, (channels, 3, 3, channels), 0, result_shape=result_shape, **options)


OPERATORS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]


@pytest.mark.parametrize("scheme", [*COMMON, INT4, INT16_NARROW_SUMS, DYNAMIC_PER_TENSOR], ids=str)
@given(seed=seeds, window=windows(), groups=st.integers(1, 3), depth=st.integers(1, 5), width=st.integers(1, 5))
def test_conv_2d(scheme, seed, window, groups, depth, width):
    rng, (size, kernel, options) = np.random.default_rng(seed), window
    groups = 1 if scheme == DYNAMIC_PER_TENSOR else groups  # LiteRT would read past its one scale
    shapes = (1 + seed % 2, *size, groups * depth), (groups * width, *kernel, depth)
    module = layer("CONV_2D", scheme, rng, *shapes, 0, **options, **sum_type(scheme))
    assert_matches_litert(module, unlike_rows(module, rng), tolerance(scheme))


@pytest.mark.parametrize("scheme", [*COMMON, INT4], ids=str)
@given(seed=seeds, window=windows(), depth=st.integers(1, 9), multiplier=st.integers(1, 3))
def test_depthwise_conv_2d(scheme, seed, window, depth, multiplier):
    rng, (size, kernel, options) = np.random.default_rng(seed), window
    shapes = (1 + seed % 2, *size, depth), (1, *kernel, depth * multiplier)
    module = layer("DEPTHWISE_CONV_2D", scheme, rng, *shapes, 3, depth_multiplier=multiplier, **options)
    assert_matches_litert(module, unlike_rows(module, rng), tolerance(scheme))


@pytest.mark.parametrize("scheme", [*COMMON, INT16_NARROW_SUMS, replace(INT8, bias=None)], ids=str)
@given(seed=seeds, window=windows(dilated=False), depth=st.integers(1, 5), width=st.integers(1, 5))
def test_transpose_conv(scheme, seed, window, depth, width):
    rng, (size, kernel, options), batch = np.random.default_rng(seed), window, 1 + seed % 2
    shapes = (batch, *forward_size(size, kernel, options, "hw"), depth), (width, *kernel, depth)
    options = {**options, **sum_type(scheme), "result_shape": (batch, *size, width)}
    module = layer("TRANSPOSE_CONV", scheme, rng, *shapes, 0, **options)
    assert_matches_litert(module, random_rows(module, 3, rng))


def forward_size(size, kernel, options, axes):
    def positions(n, k, axis):
        reach = (k - 1) * options.get(f"dilation_{axis}_factor", 1) if options["padding"] == "VALID" else 0
        return len(range(0, n - reach, options[f"stride_{axis}"]))

    return list(map(positions, size, kernel, axes))


@given(seed=seeds, window=windows("dhw"), bias=st.sampled_from(["float32", None]))
def test_conv_3d_and_its_transpose(seed, window, bias):
    rng, (size, kernel, options), scheme = np.random.default_rng(seed), window, replace(FLOAT, bias=bias)
    forward = layer("CONV_3D", scheme, rng, (2, *size, 3), (*kernel, 3, 2), 4, **options)
    x_shape = (2, *forward_size(size, kernel, options, "dhw"), 2)
    back = layer("CONV_3D_TRANSPOSE", scheme, rng, x_shape, (*kernel, 3, 2), 3, result_shape=(2, *size, 3), **options)
    for module in (forward, back):
        assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("scheme", [INT8, UINT8, INT16X8], ids=str)
@pytest.mark.parametrize("op", OPERATORS)
def test_rounding_on_a_hundred_thousand_results(op, scheme, rng):
    module = plain(op, scheme, rng, size=48, channels=16)
    assert_matches_litert(module, random_rows(module, 3, rng))


@pytest.mark.parametrize("op", OPERATORS)
def test_dynamic_range_is_taken_within_a_row(op, rng):
    module = plain(op, DYNAMIC, rng)
    bias = only_node(module).inputs[-1]
    bias.data = np.zeros_like(bias.data)
    assert_matches_litert(module, unlike_rows(module, rng))


@pytest.mark.parametrize("op", OPERATORS)
def test_each_uint8_channel_with_its_own_zero_point_is_a_uint8_layer(op, rng):
    module = plain(op, replace(UINT8, per_channel=True), rng, size=24)
    inputs = random_rows(module, 2, rng)
    (got,) = run(module, inputs)
    for channel in range(got.shape[-1]):
        uniform = clone_module(module)
        for value in only_node(uniform).inputs:
            if (q := value.type.quantization) and not q.per_tensor:
                value.type = replace(value.type, quantization=Quantization(q.scale[channel], q.zero_point[channel]))
        np.testing.assert_array_equal(got[..., channel], np.array(litert_rows(uniform, inputs)[0])[..., channel])


@pytest.mark.parametrize("op", OPERATORS)
def test_16_bit_weights_follow_the_float_layer(op, rng):
    module = plain(op, INT16X16, rng, size=12)
    (x,), graph = random_rows(module, 2, rng), module.graphs[0]
    real = real_values(x, graph.inputs[0].type.quantization).astype(np.float32)
    assert_within_a_step(run(module, [x])[0], litert_rows(in_float(module), [real])[0], graph.outputs[0].type)


@pytest.mark.parametrize("weights", ["int8", "uint8", "int4", "uint4", "int16", "float16"])
@pytest.mark.parametrize("op", OPERATORS)
def test_weight_only_leaves_the_activations_in_float(op, weights, rng):
    module = plain(op, replace(DYNAMIC, weights=weights), rng)
    inputs = unlike_rows(module, rng)
    assert_same_outputs(run(module, inputs, weight_mode="weight-only"), litert_rows(in_float(module), inputs))


@pytest.mark.parametrize("groups", [1, 2])
def test_a_large_image_is_multiplied_in_bands(groups, rng, monkeypatch):
    monkeypatch.setattr(convolution, "_PATCH_BYTES", 10_000)
    module = layer("CONV_2D", INT8, rng, (2, 17, 9, 4), (6, 3, 3, 4 // groups), 0, stride_h=2, stride_w=1)
    assert_matches_litert(module, random_rows(module, 3, rng))


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize("scheme", [FLOAT, INT8], ids=str)
def test_an_empty_batch_gives_an_empty_result(op, scheme, rng):
    module = plain(op, scheme, rng)
    x = module.graphs[0].inputs[0]
    x.type = x.type.with_shape((0, 6, 6, 5))
    assert run(module, random_rows(module, 2, rng))[0].shape == (2, 0, 6, 6, 5)


def test_transpose_conv_drops_what_falls_outside_a_smaller_result(rng):
    options = {"stride_h": 2, "stride_w": 2, "padding": "VALID"}
    whole = layer("TRANSPOSE_CONV", FLOAT, rng, (1, 3, 3, 2), (2, 3, 3, 2), 0, result_shape=(1, 7, 7, 2), **options)
    cut, inputs = clone_module(whole), random_rows(whole, 2, rng)
    only_node(cut).inputs[0].data = np.array([1, 4, 6, 2], np.int32)
    assert_same_outputs(run(cut, inputs), [np.array(litert_rows(whole, inputs)[0])[:, :, :4, :6]])


@pytest.mark.parametrize(
    ("op", "x_shape", "weights_shape", "options", "message"),
    [
        ("CONV_2D", (1, 4, 4, 3), (2, 1, 1, 2), {}, "do not fit 3 channels"),
        ("CONV_2D", (1, 4, 4, 4), (3, 1, 1, 2), {}, "do not fit 4 channels"),
        ("CONV_2D", (4, 4, 2), (2, 1, 1, 2), {}, "must have rank 4"),
        ("CONV_2D", (1, 4, 4, 2), (2, 6, 1, 2), {"padding": "VALID"}, "larger than its input"),
        ("CONV_2D", (1, 4, 4, 2), (2, 1, 1, 2), {"stride_h": 0}, "must be positive"),
        ("DEPTHWISE_CONV_2D", (1, 4, 4, 2), (2, 1, 1, 2), {}, "do not fit 2 channels"),
        ("DEPTHWISE_CONV_2D", (1, 4, 4, 2), (1, 1, 1, 4), {}, "bias does not have 4"),
        ("TRANSPOSE_CONV", (1, 4, 4, 2), (2, 1, 1, 3), {"result_shape": (1, 4, 4, 2)}, "do not fit 2 channels"),
        ("TRANSPOSE_CONV", (1, 4, 4, 2), (2, 1, 1, 2), {"result_shape": (1, 4, 4, 3)}, "cannot give"),
    ],
)
def test_refusals(op, x_shape, weights_shape, options, message, rng):
    with pytest.raises(ModelError, match=message):
        Interpreter(layer(op, FLOAT, rng, x_shape, weights_shape, 0, **{**UNIT_STRIDES, **options}), "numpy")
