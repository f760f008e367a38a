"""Nodes that few models hold: odd activations, empty tensors, rare types and the quirks of converters."""

import numpy as np
import pytest

from interpreter import Interpreter, ModelError
from tests.support.builder import Builder
from tests.support.ir_text import parse
from tests.support.layers import DYNAMIC, FLOAT, INT8, layer
from tests.support.one_node import coded, one_node, plain
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run

pytestmark = pytest.mark.parametrize("backend", ["numpy", "auto"])
curves = pytest.mark.parametrize("curve", ["TANH", "SIGN_BIT"])
UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def compare(module, rng, backend):
    assert_matches_litert(module, random_rows(module, 3, rng), backend=backend)


@curves
def test_a_dense_layer_on_floats_applies_a_curved_activation(curve, rng, backend):
    compare(layer("FULLY_CONNECTED", DYNAMIC, rng, (2, 8), (5, 8), 0, fused_activation_function=curve), rng, backend)


@curves
def test_a_quantized_dense_layer_refuses_a_curved_activation(curve, rng, backend):
    with pytest.raises(ModelError, match=f"fused activation {curve}"):
        Interpreter(layer("FULLY_CONNECTED", INT8, rng, (2, 8), (5, 8), 0, fused_activation_function=curve), backend)


@curves
@pytest.mark.parametrize("scheme", [FLOAT, INT8, DYNAMIC], ids=str)
def test_a_convolution_ignores_a_curved_activation(scheme, curve, rng, backend):
    options = {"fused_activation_function": curve, **UNIT_STRIDES}
    compare(layer("CONV_2D", scheme, rng, (1, 3, 3, 2), (4, 2, 2, 2), 0, **options), rng, backend)


@curves
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV"])
def test_arithmetic_ignores_a_curved_activation(op, curve, rng, backend):
    compare(one_node(op, [plain((5,))] * 2, plain((5,)), fused_activation_function=curve), rng, backend)


@pytest.mark.parametrize(("kernel", "stride"), [((4, 2), 1), ((2, 6), 2), ((8, 8), 3)])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("scheme", [FLOAT, INT8], ids=str)
def test_a_window_that_nowhere_fits_gives_an_empty_result(scheme, op, kernel, stride, rng, backend):
    shape, options = (1, 3, 3, 2), {"padding": "VALID", "stride_h": stride, "stride_w": stride}
    if op.endswith("POOL_2D"):
        kind = plain(shape) if scheme is FLOAT else coded(shape, "int8", 0.1)
        module = one_node(op, [kind], kind, filter_height=kernel[0], filter_width=kernel[1], **options)
    else:
        module = layer(op, scheme, rng, shape, (1, *kernel, 2), 0 if op == "CONV_2D" else 3, **options)
    compare(module, rng, backend)


@pytest.mark.parametrize(("channels", "depth"), [(3, 0), (0, 4)])
@pytest.mark.parametrize("kind", [plain, lambda shape: coded(shape, "int8", 0.1, 5)], ids=["float32", "int8"])
def test_products_with_an_empty_matrix(kind, channels, depth, rng, backend):
    x, weights = kind((2, 1, depth)), kind((channels, depth))
    for keep in (False, True):
        compare(one_node("FULLY_CONNECTED", [x, weights, None], kind(()), keep_num_dims=keep), rng, backend)
    compare(one_node("BATCH_MATMUL", [x, weights], kind(()), adj_y=True), rng, backend)


def test_select_copies_codes_of_unlike_scales(rng, backend):
    x, y = coded((3, 4), "int16", 1e-4), coded((3, 4), "int16", 3e-4)
    compare(one_node("SELECT", [plain((3, 4), "bool"), x, y], x), rng, backend)


@pytest.mark.parametrize(
    ("op", "dtype", "operand"),
    [
        ("SUM", "bool", [1]),
        ("REDUCE_PROD", "bool", [1]),
        ("REDUCE_PROD", "uint8", [1]),
        ("RESIZE_NEAREST_NEIGHBOR", "bool", [3, 5]),
        ("RESIZE_NEAREST_NEIGHBOR", "uint16", [3, 5]),
    ],
)
def test_rare_types(op, dtype, operand, rng, backend):
    compare(one_node(op, [plain((1, 2, 3, 2), dtype), operand], plain((), dtype)), rng, backend)


def test_select_on_complex_numbers(rng, backend):
    kind = plain((4,), "complex64")
    compare(one_node("SELECT_V2", [plain((4,), "bool"), kind, kind], kind), rng, backend)


@pytest.mark.parametrize("op", ["EXP", "TANH", "GELU", "LEAKY_RELU", "SQRT"])
def test_a_real_function_refuses_integers_without_a_scale(op, backend):
    with pytest.raises(ModelError, match="its input has no scale"):
        Interpreter(one_node(op, [plain((4,), "int8")], plain((4,), "int8")), backend)


@pytest.mark.parametrize(("dtype", "least"), [("uint8", 0), ("int16", -32768)])
def test_a_filler_of_int64_is_a_code(dtype, least, rng, backend):
    kind, amounts = coded((1, 2, 3, 2), dtype, 0.1, 0 if least else 130), [[0, 0], [1, 1], [1, 1], [0, 0]]
    module = one_node("PADV2", [kind, amounts, np.int64(least)], kind)
    proper = one_node("PADV2", [kind, amounts, kind | {"data": least}], kind)
    rows = random_rows(module, 3, rng)
    assert_same_outputs(run(module, rows, backend), litert_rows(proper, rows))
    with pytest.raises(ModelError, match=f"filler {least - 1} is no {dtype}"):
        Interpreter(one_node("PADV2", [kind, amounts, np.int64(least - 1)], kind), backend)


def test_float_tensors_amid_quantized_ones_need_no_conversions(rng, backend):
    def model(converted):
        b = Builder()
        x = b.input(**coded((2, 6), "uint8", 0.1, 130))
        real = b.op("DEQUANTIZE", x, out=b.tensor((2, 6))) if converted else x
        padded = b.op("PAD", real, [[0, 0], [1, 1]], out=b.tensor((2, 8)))
        codes = b.tensor(**coded((8, 2), "uint8", 0.07, 100))
        turned = b.op("TRANSPOSE", padded, [1, 0], out=b.tensor((8, 2)) if converted else codes)
        return b.finish(padded, b.op("QUANTIZE", turned, out=codes) if converted else turned)

    interpreter, rows = Interpreter(model(False), backend), random_rows(model(False), 3, rng)
    assert_same_outputs(run(interpreter, rows), litert_rows(model(True), rows))
    assert len(interpreter.simulated) == 2


@curves
def test_no_fusion_revives_an_ignored_activation(curve, rng, backend):
    module = parse(f"""
        x: float32[2, 4]; dense = FULLY_CONNECTED(x, float32[3, 4], None)
        y = MUL(dense, float32[3], fused_activation_function={curve!r}); return y
    """)
    assert_matches_litert(module, random_rows(module, 3, rng), backend=backend, passes="all")


def test_a_result_of_too_many_axes_and_a_surplus_operand_are_refused(backend):
    b = Builder()
    with pytest.raises(ModelError, match="more than 31 axes"):
        Interpreter(b.finish(b.op("RESHAPE", b.input((1,)), [1] * 40)), backend)
    b = Builder()
    with pytest.raises(ModelError, match="it has 3 inputs, not 2"):
        Interpreter(b.finish(b.op("GATHER", [1.0, 2.0], b.input((1,), "int32"), 0)), backend)
