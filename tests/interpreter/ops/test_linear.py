"""What all operators with weights share."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from interpreter.ir import DType, Quantization
from interpreter.ir.types import Sparsity
from interpreter.ops.numerics.fixedpoint import Multiplier
from tests.support.builder import Builder
from tests.support.layers import DYNAMIC, INT8, INT16X8, INT16X16, UINT8, layer, only_node
from tests.support.oracle import assert_matches_litert, random_rows, run

DEPTH = 16
UNIT = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}
FORMS = {  # the shapes of the input and the weights of two channels, the channel axis, and the options
    "CONV_2D": ((1, 1, 1, DEPTH), (2, 1, 1, DEPTH), 0, UNIT),
    "DEPTHWISE_CONV_2D": ((1, 1, DEPTH, 1), (1, 1, DEPTH, 2), 3, {**UNIT, "depth_multiplier": 2}),
    "TRANSPOSE_CONV": ((1, 1, 1, DEPTH), (2, 1, 1, DEPTH), 0, UNIT),
    "FULLY_CONNECTED": ((1, DEPTH), (2, DEPTH), 0, {}),
    "BATCH_MATMUL": ((1, DEPTH), (DEPTH, 2), 1, {}),
}
INT8_PER_TENSOR, INT16X8_PER_TENSOR, INT16X16_PER_TENSOR = (
    replace(scheme, per_channel=False) for scheme in (INT8, INT16X8, INT16X16)
)
CONVOLUTION_SCHEMES = INT8, INT8_PER_TENSOR, UINT8, INT16X8, INT16X8_PER_TENSOR
CASES = [
    *((op, scheme) for op in FORMS if "CONV" in op for scheme in CONVOLUTION_SCHEMES),
    *(("FULLY_CONNECTED", scheme) for scheme in (INT8, INT8_PER_TENSOR, INT16X16, INT16X16_PER_TENSOR)),
    *(("BATCH_MATMUL", scheme) for scheme in (INT8_PER_TENSOR, INT16X8_PER_TENSOR, INT16X16_PER_TENSOR)),
]


def telling_scales(rng, wide):
    """Two scales and a sum whose code depends on the width of the scales' product, and that code in float32."""
    a, b = rng.uniform(0.09, 0.12, (2, 20_000, 1)).astype(np.float32)
    narrow, broad = Multiplier.of(a * b), Multiplier.of(a.astype(np.float64) * b)
    if wide:
        sums, rounded = np.broadcast_to(2_000_000 + np.arange(4) * 30, (len(a), 4)), Multiplier.round_short
    else:
        sums = np.round((np.arange(100, 120) + 0.5 - 2.0 ** (narrow.exponent - 1)) / (a * b)).astype(np.int64)
        rounded = Multiplier.round_twice
    at, column = np.argwhere(rounded(narrow, sums) != rounded(broad, sums))[0]
    return a[at, 0], b[at, 0], int(sums[at, column]), rounded(narrow, sums)[at, column]


def telling_layer(op, scheme, rng):
    """A layer, one row for it, and the code that the row gives if the scales are multiplied in float32."""
    x_scale, scale, total, code = telling_scales(rng, wide=scheme.x == "int16")
    b, (x_shape, weights_shape, axis, options) = Builder(), FORMS[op]
    x, scales = b.input(x_shape, scheme.x, scale=x_scale), np.full(2 if scheme.per_channel else 1, scale)
    digits = np.moveaxis(np.zeros(weights_shape), axis, 0).shape
    codes = np.moveaxis(np.reshape([np.pad([127, 1], (0, DEPTH - 2))] * 2, digits), 0, axis)
    weights = b.constant(codes, scheme.weights, scale=scales, axis=axis)
    operands = [[1, 1, 1, 2], weights, x] if op == "TRANSPOSE_CONV" else [x, weights]
    if op != "BATCH_MATMUL":
        operands.append(b.constant([0, 0], scheme.bias, scale=scales * x_scale))
    if op == "FULLY_CONNECTED":
        options = {"quantized_bias_type": DType(scheme.bias)}
        if scheme.x == "int8":  # only its sparse kernel is in fixed point
            weights.sparsity = Sparsity((0, 1, 2), (1,), (2, (np.int32([0, 1, 2]), np.int32([0, 0])), 16))
    module = b.finish(b.op(op, *operands, out=b.tensor((), scheme.x, scale=1.0), **options))
    return module, [np.pad(divmod(total, 127), (0, DEPTH - 2)).astype(scheme.x).reshape(1, *x_shape)], code


@pytest.mark.parametrize(("op", "scheme"), CASES, ids=str)
def test_scales_are_multiplied_in_float64_as_in_litert(op, scheme, rng):
    """One random result in a million depends on it, so this sum is searched for."""
    module, inputs, _ = telling_layer(op, scheme, rng)
    assert_matches_litert(module, inputs)


@pytest.mark.parametrize("scheme", [replace(UINT8, per_channel=True), INT16X16], ids=str)
@pytest.mark.parametrize("op", [op for op in FORMS if "CONV" in op])
def test_convolutions_that_only_one_has_multiply_scales_in_float32(op, scheme, rng):
    module, inputs, code = telling_layer(op, scheme, rng)
    assert (run(module, inputs)[0] == code).all()


def requantized(module, **changes):
    weights = only_node(module).inputs[1]
    old = weights.type.quantization
    new = Quantization(**{"scale": old.scale, "zero_point": old.zero_point, "axis": old.axis, **changes})
    weights.type = replace(weights.type, quantization=new)
    return module


@pytest.mark.parametrize(
    ("op", "scheme"),
    [
        *product(["DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], [INT8, INT8_PER_TENSOR, INT16X8, DYNAMIC]),
        *product(["FULLY_CONNECTED"], [INT8, INT8_PER_TENSOR, INT16X8]),
    ],
    ids=str,
)
def test_zero_points_of_int8_weights_count_only_where_litert_reads_them(op, scheme, rng):
    *shapes, options = FORMS[op]
    result_shape = (1, 1, 1, 2) if op == "TRANSPOSE_CONV" else None
    module = layer(op, scheme, rng, *shapes, result_shape=result_shape, **options)
    assert_matches_litert(requantized(module, zero_point=57), random_rows(module, 8, rng))


def test_scales_under_a_wrong_axis_still_go_to_the_output_channels(rng):
    module = layer("CONV_2D", INT8, rng, (1, 5, 5, 2), (2, 2, 2, 2), 0, **UNIT)
    assert_matches_litert(requantized(module, axis=2), random_rows(module, 3, rng))
