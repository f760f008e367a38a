"""Whatever is saved as `.tflite` gives in LiteRT what the module gives here."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interpreter import Interpreter, UnsupportedError, infer_shapes, optimize, save
from interpreter.ir import DType, Quantization, Value
from tests.support.builder import Builder
from tests.support.examples import EXAMPLES
from tests.support.ir_text import parse
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run
from tests.support.rewrites import UNIT_STRIDES, litert_rows_after_saving, saved

SCALES = [0.1, 0.2, 0.3]
GRU = "GRU(x, float32[12, 5], float32[12], float32[12, 4], {}, float32[2, 4], {})"


def assert_litert_agrees(module, rows=None):
    rows, before = rows or random_rows(module, 2, np.random.default_rng(0)), str(module)
    assert_same_outputs(litert_rows_after_saving(module, rows), run(module, rows))
    assert str(module) == before


@pytest.mark.parametrize(
    "text",
    [
        "x: float32[2, 4, 5, 3]; y = INSTANCE_NORM(x, float32[3], float32[1], fused_activation_function='RELU')",
        "x: float32[-1, 3, 5]; y = INSTANCE_NORM(x, float32[3], float32[3], epsilon=0.1)",
        "x: float32[2, -1, 8]; y = RMS_NORM(x, float32[8], epsilon=0.1)",
        "x: uint8[2, 8](0.1, 128); y: uint8(0.05, 120) = RMS_NORM(x, uint8[8](0.01, 3), epsilon=0.1)",
        "x: float32[1, 2, 3, 4]; sin: float32[3, 4]; y = ROPE(x, sin, float32[1, 1, 3, 4])",
        "x: float32[1, -1, 3, 4]; y = ROPE(x, float32[4], float32[4])",
        "x: float32[3, 2, 5]; y = " + GRU.format("float32[12]", "return_sequences=True"),
        "x: float32[3, 2, 5]; y = " + GRU.format(None, "fused_activation_function='RELU'"),
        "x: float32[2, 3, 5]; y = " + GRU.format(None, "return_sequences=True"),
        "x: float32[2, 3]; y = FULLY_CONNECTED(x, float32[32, 3], None, weights_format='SHUFFLED16x1FLOAT32')",
        "x: float32[1, 4, 4, 2]; y = CONV_2D(x, float32[3, 1, 1, 2], None, **S)",
        "x: int8[1, 4, 4, 2](0.1); y = CONV_2D(x, int8[3, 1, 1, 2](np.array(K) / 50), None, **S)",
        "x: float32[2, 3]; a = TRANSPOSE(x, np.int64([1, 0])); y = MEAN(a, np.int64([1]))",
        "x: float32[4]; y = STRIDED_SLICE(x, np.int64([1]), np.int64([2**63 - 1]), np.int64([2]))",
        "x: int16[2](0.1); y = PADV2(x, [[1, 2]], np.int64(-32768))",
        "x: int8[1, 3, 3, 2](0.1); w: int8[1, 1, 1, 2](0.01, 9); y = DEPTHWISE_CONV_2D(x, w, None, **S)",
        "x: bool[6, 2]; y = REDUCE_MAX(x, [1])",
        "x: float32[3]; y = BROADCAST_TO(x, [2, 3])",
        "x: uint8[256](0.03, 128); y: uint8(0.0037) = LOGISTIC(x)",
        "x: uint8[1, 4, 4, 2](0.1, 128); y: uint8(0.03, 99) = MAX_POOL_2D(x, filter_height=2, filter_width=2, **S)",
        "x: int16[2, 9](0.001); y: int16(0.01) = FULLY_CONNECTED(x, uint4[3, 9](K, [7, 8, 9]), None)",
    ],
)
def test_what_only_one_writes_is_spelled_out(text):
    assert_litert_agrees(parse(f"{text}; return y", S=UNIT_STRIDES, K=SCALES))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("across_batch", [False, True])
def test_max_pool_with_argmax_is_spelled_out(padding, across_batch):
    options = {
        "ksize": [1, 3, 2, 1],
        "strides": [1, 2, 1, 1],
        "padding": padding,
        "include_batch_in_index": across_batch,
    }
    b, shape = Builder(), (2, 3, 4, 2) if padding == "SAME" else (2, 2, 3, 2)
    results = [b.tensor(shape), b.tensor(shape, "int64")]
    b.op("CUSTOM", b.input((2, 5, 4, 2)), out=results, code="MaxPoolWithArgmax", data=bytes(flexbuffers.Dumps(options)))
    assert_litert_agrees(b.finish(*results))


@pytest.mark.parametrize(
    "weights",
    ["int8[3, 8](K)", "int4[3, 8](K)", "uint8[3, 8](K, [1, 2, 3])", "uint4[3, 8](K, [7, 8, 9])", "int16[3, 8](K)"],
)
def test_weights_that_are_meant_alone_stay_so(weights):
    module = parse(f"x: float32[2, 8]; y = FULLY_CONNECTED(x, {weights}, float32[3]); return y", K=SCALES)
    assert_litert_agrees(module.with_weight_mode("weight-only"))


@pytest.mark.parametrize(("dtype", "zero_point"), [(DType.INT4, 0), (DType.GGML_Q4_0, 8), (DType.GGML_Q8_0, 0)])
def test_blockwise_weights_stay_compact(dtype, zero_point, rng):
    scales = rng.standard_normal((3, 2)).astype(np.float16)
    weights = Value.constant("w", rng.integers(0, 8, (3, 64)), dtype, Quantization(scales, zero_point, block_size=32))
    module = parse("x: float32[1, 64]; y = FULLY_CONNECTED(x, w, None); return y", w=weights)
    assert_litert_agrees(module)
    assert [node.op for node in saved(module, ".tflite").graphs[0]] == ["DEQUANTIZE", "RESHAPE", "FULLY_CONNECTED"]


def test_a_quantized_table_is_gathered_as_floats():
    module = parse("x: int32[2]; y: float32 = GATHER(uint4[3, 5](K, [7, 8, 9]), x); return y", K=SCALES)
    assert_litert_agrees(module, [np.int32([[2, 0]])])


@pytest.mark.parametrize("mode", ["weight-only", "dynamic-range"])
def test_the_weight_mode_survives_both_formats(mode, rng):
    module = parse("x: float32[2, 8]; y = FULLY_CONNECTED(x, int8[3, 8](0.1), None); return y").with_weight_mode(mode)
    rows, again = random_rows(module, 2, rng), module
    for suffix in (".circle", ".tflite", ".circle"):
        again = saved(again, suffix)
        assert again.weight_mode == mode
        assert_same_outputs(run(again, rows), run(module, rows))
    assert_litert_agrees(module)


def test_state_that_a_node_computes_stays_each_layers_own(rng):
    b = Builder()
    x, zeros = b.input((1, 3, 2)), b.constant(np.zeros((1, 2), np.float16))
    for _ in range(2):
        state = b.op("DEQUANTIZE", zeros, out=b.tensor((1, 2)))
        weights = [rng.standard_normal(shape).astype(np.float32) for shape in ((2, 2), (2, 2), (2,))]
        x = b.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, state, fused_activation_function="TANH")
    assert_litert_agrees(optimize(b.finish(x), "all"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("x: uint8[1, 2, 2, 2](0.1); y = CONV_2D(x, uint8[3, 1, 1, 2](K, [1, 2, 3]), None, **S)", "channel-wise uint8"),
        ("x: int16[1, 2, 2, 2](0.1); y = CONV_2D(x, int16[3, 1, 1, 2](K), None, **S)", "int16 activations with int16"),
        *(
            (f"x: int16[2](0.1, 5); y = {call}", "int16 with a zero point")
            for call in ("ADD(x, x)", "RELU(x)", "MEAN(x, [0])")
        ),
        ("x: int64[2]; y = RELU(x)", "RELU on int64"),
        ("x: int16[2](0.1); y: int64 = ARG_MAX(x, 0)", "ARG_MAX on int16"),
        ("x: int16[2](0.1, 5); y = CONCATENATION(x, x)", "int16 with a zero point"),
        ("x: int64[2]; y = DIV(x, x)", "DIV on int64"),
        ("x: float32[2]; y = BCQ_GATHER(x)", "the operator BCQ_GATHER"),
        ("x: float32[-1, 2, 5]; y = " + GRU.format(None, "time_major=True"), "GRU 'y', because of sizes that are free"),
    ],
)
def test_what_litert_lacks_is_refused_by_name(text, named, tmp_path, rng):
    module = parse(f"{text}; return y", S=UNIT_STRIDES, K=SCALES)
    with pytest.raises(UnsupportedError, match=named):
        save(module, tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())
    with pytest.raises((RuntimeError, UnsupportedError)):
        litert_rows(module, random_rows(module, 1, rng))


REFUSED_EXAMPLES = {
    "atan2_float32": "ATAN2 with broadcasting",
    "attention": "the operator ATTENTION",
    "bidirectional_lstm_with_an_auxiliary_input": "directions differ in size",
    "conv_2d_dynamic_range": "grouped dynamic-range convolution",
    "conv_3d_int8": "DEQUANTIZE on int32",
    "conv_3d_transpose_int8": "CONV_3D_TRANSPOSE on int8",
    "densify": "DENSIFY of a dense tensor",
    "reduce_window": "REDUCE_WINDOW with a computed operand",
}
DEPARTING_EXAMPLES = {
    *("bidirectional_rnn_with_a_backward_input", "depthwise_conv_2d_dynamic_range", "hadamard", "neg_int8"),
    *("prelu_int16", "strided_slice_of_fixed_size"),
    *(name for name in EXAMPLES if name.startswith(("signal_", "mediapipe_"))),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_operator_gives_the_same_in_litert_unless_that_is_said(name, rng):
    module, rows = EXAMPLES[name](rng)
    module = infer_shapes(module)
    if name in REFUSED_EXAMPLES:
        with pytest.raises(UnsupportedError, match=REFUSED_EXAMPLES[name]):
            saved(module, ".tflite")
    elif name in DEPARTING_EXAMPLES:
        assert Interpreter(saved(module, ".tflite"), "numpy", target="litert-reference").departures
    else:
        # LiteRT reverses only neighbouring axes, and this example's are data.
        assert_litert_agrees(module, [column[1:] for column in rows] if name == "reverse_v2" else rows)


def test_a_grouped_dynamic_range_convolution_with_one_scale_keeps_its_results(tmp_path, rng):
    b = Builder()
    weights = b.constant(rng.integers(-127, 128, (6, 3, 3, 2)), "int8", scale=0.01)
    x, bias = b.input((1, 5, 5, 4)), np.zeros(6, np.float32)
    module = b.finish(b.op("CONV_2D", x, weights, bias, out=b.tensor((1, 5, 5, 6)), stride_h=1, stride_w=1))
    save(module, tmp_path / "m.tflite")
    inputs = random_rows(module, 3, rng)
    assert_same_outputs(litert_rows(tmp_path / "m.tflite", inputs), run(module, inputs))
