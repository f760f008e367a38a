import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.support.ir_text import parse
from tests.support.oracle import run
from tests.support.rewrites import assert_same_bits, leaves, rewrites

CONV = "x: float32[1, 6, 6, 2]; c = CONV_2D(x, float32[3, 3, 3, 2], float32[3], **S)"
INT8_CONV = "CONV_2D({}, int8[3, 3, 3, 2](0.01), int32[3](0.001), {})"
FUSED = "fused_activation_function"


@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
def test_an_activation_joins_its_producer(activation):
    after = f"y = CONV_2D(x, float32[3, 3, 3, 2], float32[3], {FUSED}='{activation}')\nreturn y"
    (node,) = rewrites("fuse_activations", f"{CONV}; y = {activation}(c); return y", after).graphs[0]
    assert node.origins == (0, 1)
    before = f"x: int8[999](0.07, -9); a: int8(0.09, 11) = ADD(x, x); y = {activation}(a); return y"
    rewrites("fuse_activations", before, f"y = ADD(x, x, {FUSED}='{activation}')\nreturn y")


def test_a_fused_activation_keeps_the_bits_of_zeros_and_nan():
    rows = [np.float32([[-0.0, 0.0, np.nan, -np.inf, np.inf] * 8])]
    before = "x: float32[40]; a = MUL(x, 1.0); y = RELU(a); return y"
    module = parse(before)
    assert_same_bits(run(module, rows, passes="exact"), run(module, rows))


@pytest.mark.parametrize(
    "text",
    [
        f"{CONV}; y = RELU(c); return c, y",
        f"{CONV}; r = RELU(c); y = ADD(r, c); return y",
        "x: int8[4](0.1); a = ADD(x, x); y: int8(0.05, -128) = RELU(a); return y",
        f"x: float32[4]; a = ADD(x, x, {FUSED}='RELU'); y = RELU_N1_TO_1(a); return y",
    ],
)
def test_an_activation_stays_if_it_requantizes_or_its_input_is_needed(text):
    leaves("fuse_activations", text)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("MAXIMUM(x, 0.0)", "MINIMUM(6.0, a)", "RELU6"),
        ("MINIMUM(x, 6.0)", "MAXIMUM(a, 0.0)", "RELU6"),
        ("MINIMUM(x, 6.0)", "RELU(a)", "RELU6"),
        ("MAXIMUM(x, -1.0)", "MINIMUM(a, 1.0)", "RELU_N1_TO_1"),
    ],
)
def test_clamps_are_recognized(first, second, name):
    before = f"x: float32[20]; a = {first}; y = {second}; return y"
    rewrites("recognize_clamps", before, f"y = {name}(x)\nreturn y", rows=[np.arange(-10, 10, dtype=np.float32)[None]])


@pytest.mark.parametrize("clamp", ["MINIMUM(a, 5.0)", "MINIMUM(a, [[6.0]])", "MINIMUM(a, [6.0, 6.0, 6.0, 7.0])"])
def test_other_clamps_stay(clamp):
    leaves("recognize_clamps", f"x: float32[4]; a = RELU(x); y = {clamp}; return y")


PADDED = "x: {}; p = PAD(x, [[0, 0], {}, [0, 0]]); y = {}; return y"


def test_padding_joins_a_convolution():
    conv = "DEPTHWISE_CONV_2D(p, float32[1, 3, 3, 2], float32[2], padding='VALID', **S)"
    after = "y = DEPTHWISE_CONV_2D(x, float32[1, 3, 3, 2], float32[2])\nreturn y"
    (node,) = rewrites("fuse_padding", PADDED.format("float32[1, 6, 5, 2]", "[1, 1], [1, 1]", conv), after).graphs[0]
    assert node.origins == (1, 0)
    conv = INT8_CONV.format("p", "padding='VALID', stride_h=2, stride_w=2")
    before = PADDED.format("int8[1, 6, 7, 2](0.1, 9)", "[0, 1], [1, 1]", conv)
    rewrites("fuse_padding", before, "y = CONV_2D(x, int8[3, 3, 3, 2], int32[3])\nreturn y")


@pytest.mark.parametrize(("size", "amounts"), [(6, "[1, 1]"), (7, "[1, 3]"), (-1, "[1, 1]")])
def test_padding_that_same_would_not_give_stays(size, amounts):
    conv = "CONV_2D(p, float32[3, 3, 3, 2], float32[3], padding='VALID', stride_h=2, stride_w=2)"
    leaves("fuse_padding", PADDED.format(f"float32[1, {size}, 7, 2]", f"{amounts}, [1, 1]", conv))


DILATED = """
    x: {}
    s = SPACE_TO_BATCH_ND(x, [2, 3], [[2, 3], [0, 1]])
    c = {}
    y = BATCH_TO_SPACE_ND(c, [2, 3], [[0, 1], [0, {}]])
    return y
"""
FLOAT_CONV = "CONV_2D(s, {}, float32[3], padding='VALID', **S)"
AFTER_DILATION = """
    y/pad = PAD(x, [[0, 0], [2, 2], [0, 0], [0, 0]])
    y = CONV_2D(y/pad, {}, padding='VALID', dilation_w_factor=3, dilation_h_factor=2)
    return y
"""


def test_a_float_convolution_between_batch_moves_is_dilated():
    before = DILATED.format("float32[2, 7, 11, 2]", FLOAT_CONV.format("float32[3, 3, 3, 2]"), 1)
    _, conv = rewrites("fuse_float_dilation", before, AFTER_DILATION.format("float32[3, 3, 3, 2], float32[3]")).graphs[
        0
    ]
    assert conv.origins == (1, 0, 2)
    leaves("fuse_integer_dilation", before)


def test_a_quantized_convolution_between_batch_moves_is_dilated():
    before = DILATED.format("int8[1, 7, 11, 2](0.1, 9)", INT8_CONV.format("s", "padding='VALID', **S"), 1)
    rewrites("fuse_integer_dilation", before, AFTER_DILATION.format("int8[3, 3, 3, 2], int32[3]"))


@pytest.mark.parametrize(("weights", "crop"), [("float32[3, 3, 3, 2]", 2), ("int8[3, 3, 3, 2](0.1)", 1)])
def test_no_dilation_with_a_larger_crop_or_dynamic_ranges(weights, crop):
    leaves("fuse_float_dilation", DILATED.format("float32[1, 7, 11, 2]", FLOAT_CONV.format(weights), crop))


LAYERS = {
    "CONV_2D(x, float32[3, 1, 1, 3], {})": "**S",
    "DEPTHWISE_CONV_2D(x, float32[1, 3, 3, 3], {})": "**S",
    "TRANSPOSE_CONV([1, 3, 3, 3], float32[3, 2, 2, 3], x, {})": "**S",
    "FULLY_CONNECTED(x, float32[3, 3], {})": "",
    "INSTANCE_NORM(x, float32[3], {})": "",
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("rule", "step"),
    [("fuse_scale", "MUL(k, a"), ("fuse_scale", "DIV(a, k"), ("fuse_shift", "ADD(a, k"), ("fuse_shift", "SUB(a, k")],
)
def test_a_constant_for_each_channel_joins_the_layer(layer, rule, step):
    call = layer.format(f"float32[3], {LAYERS[layer]}")
    before = f"x: float32[1, 3, 3, 3]; k = float32[1, 3]; a = {call}; y = {step}, {FUSED}='RELU'); return y"
    after = layer.format(f"float32[3], {FUSED}='RELU'")
    (node,) = rewrites(rule, before, f"y = {after}\nreturn y").graphs[0]
    assert node.origins == (0, 1)


def test_a_layer_without_bias_gets_one_only_for_a_shift():
    before = "x: float32[2, 4]; a = FULLY_CONNECTED(x, float32[3, 4], None); y = {}(a, 2.0); return y"
    rewrites("fuse_scale", before.format("MUL"), "y = FULLY_CONNECTED(x, float32[3, 4], None)\nreturn y")
    rewrites("fuse_shift", before.format("ADD"), "y = FULLY_CONNECTED(x, float32[3, 4], float32[3])\nreturn y")


def test_shared_weights_stay_as_they_are_for_their_other_reader():
    rewrites(
        "fuse_scale",
        """
        x: float32[1, 4]; w = float32[4, 4]
        a = FULLY_CONNECTED(x, w); b = MUL(a, 2.0); y = FULLY_CONNECTED(b, w); return y
        """,
        "b = FULLY_CONNECTED(x, float32[4, 4])\ny = FULLY_CONNECTED(b, float32[4, 4])\nreturn y",
    )


@pytest.mark.parametrize(("rule", "op"), [("fuse_scale", "DIV"), ("fuse_shift", "SUB")])
@pytest.mark.parametrize(
    "text",
    [
        "a = FULLY_CONNECTED(x, w); y = OP(a, float32[3, 1]); return y",
        "a = FULLY_CONNECTED(x, w); y = OP(a, float32[1, 1, 3]); return y",
        "a = FULLY_CONNECTED(x, w); y = OP(float32[3], a); return y",
        "a = FULLY_CONNECTED(x, w); y = OP(a, float32[3]); return a, y",
        f"a = FULLY_CONNECTED(x, w, {FUSED}='RELU'); y = OP(a, float32[3]); return y",
        "a = FULLY_CONNECTED(x, w); b = OP(a, float32[3]); y: int8(0.1) = QUANTIZE(b); return y",
        "a = FULLY_CONNECTED(x, w); b = OP(a, float32[3]); y = FULLY_CONNECTED(b, int8[3, 3](0.1)); return y",
    ],
)
def test_other_arithmetic_stays(rule, op, text):
    leaves(rule, "x: float32[3, 3]; w = float32[3, 3]; " + text.replace("OP", op))


def test_shuffled_weights_are_not_scaled():
    layer = "FULLY_CONNECTED(x, float32[16, 2], weights_format='SHUFFLED16x1FLOAT32')"
    leaves("fuse_scale", f"x: float32[1, 2]; a = {layer}; y = MUL(a, float32[16]); return y")


@pytest.mark.parametrize(
    ("custom", "builtin"),
    [
        ("CUSTOM(x, x, code='AddV2')", "ADD(x, x)"),
        ("CUSTOM(x, x, code='BatchMatMulV2', data=D(dict(adj_x=True)))", "BATCH_MATMUL(x, x, adj_x=True)"),
        ("CUSTOM(x, x, code='MatMul', data=D(dict(transpose_b=True)))", "BATCH_MATMUL(x, x, adj_y=True)"),
        ("CUSTOM(x, [4, 2, 3], code='BroadcastTo')", "BROADCAST_TO(x, [4, 2, 3])"),
        ("CUSTOM(x, [2], 0, code='SplitV')", "SPLIT_V(x, [2], 0, num_splits=1)"),
    ],
)
def test_tensorflows_operators_become_builtins(custom, builtin):
    before = f"x: float32[2, 3]; y = {custom}; return y"
    rewrites("resolve_custom_operators", before, f"y = {builtin}\nreturn y", D=lambda x: bytes(flexbuffers.Dumps(x)))


def test_other_custom_operators_stay():
    leaves("resolve_custom_operators", "x: float32[2]; y = CUSTOM(x, x, code='Add'); return y")
