"""What each scheme writes, with LiteRT as the judge."""

import numpy as np
import pytest

from interpreter import Interpreter, load
from interpreter.costs import stored_source
from interpreter.ir import DType, Signature
from tests.support.builder import Builder
from tests.support.control_flow import branch
from tests.support.oracle import run
from tests.support.quantizing import assert_litert_agrees, decibels, network, normal, pictures, quantized

ROWS, OTHERS = [pictures(48, 0)], [pictures(32, 1)]


def nodes(file, op):
    return [node for graph in load(file).graphs for node in graph if node.op == op]


def quality(model, file, rows=OTHERS):
    return decibels(run(model, rows)[0], run(file, rows)[0])


@pytest.mark.parametrize(
    ("scheme", "weights", "activations", "version", "least"),
    [
        ("w8a8", "int8", "int8", 4, 30),
        ("w8a16", "int8", "int16", 7, 45),
        ("w4a8", "int4", "int8", 10, 20),
        ("w8", "int8", "float32", 12, 35),
        ("w4", "int4", "float32", 12, 20),
        ("fp16", "float32", "float32", 1, 60),
    ],
)
def test_a_scheme_keeps_the_models_face(scheme, weights, activations, version, least, tmp_path):
    model = network()
    model.signatures, model.metadata = [Signature("see", model.graphs[0], {"in": 0}, {"out": 0})], {"ours": b"kept"}
    file, summary = quantized(model, ROWS, tmp_path, scheme)
    assert_litert_agrees(file, [OTHERS[0][:3]])
    assert quality(model, file) > least
    written, (dense,) = load(file), nodes(file, "FULLY_CONNECTED")
    assert [str(value.type.dtype) for value in dense.inputs[:2]] == [activations, weights]
    assert dense.version == version
    assert written.metadata == {"ours": b"kept"} and written.entry_point("see").output_names == ["out"]
    ends = [(value.name, value.type.dtype) for value in (*written.graphs[0].inputs, *written.graphs[0].outputs)]
    assert ends == [("picture", DType.FLOAT32), ("scores", DType.FLOAT32)]
    assert summary["quantization"]["bytes"] == file.stat().st_size < 0.75 * summary["quantization"]["float_bytes"]
    if scheme in ("w8a16", "w4a8"):  # these are written as asked; test_targets.py has what w8a8 leaves in float
        assert (len(nodes(file, "QUANTIZE")), len(nodes(file, "DEQUANTIZE"))) == (1, 1)


def test_weights_alone_need_no_data_but_gain_from_it(tmp_path):
    without, _ = quantized(network(), None, tmp_path / "a", "w4")
    assert_litert_agrees(without, [OTHERS[0][:3]])
    assert quality(network(), quantized(network(), ROWS, tmp_path / "b", "w4")[0]) > quality(network(), without) + 6


def test_blocks_are_spelled_for_the_kernels_that_are_to_run_them(tmp_path):
    for target, block_shape, oldest in (("litert-reference", (1, 32), "LiteRT 2.4"), (None, None, "LiteRT 2.1.4")):
        file, summary = quantized(network(), None, tmp_path, "w4", target=target)
        assert summary["quantization"]["oldest_runtime"] == oldest
        scales = nodes(file, "FULLY_CONNECTED")[0].inputs[1].type.quantization
        assert (scales.block_size, scales.block_shape) == (32, block_shape)
        assert not Interpreter(file, "numpy", target=target).departures


@pytest.mark.parametrize(("scheme", "dtype", "least"), [("w8a8", DType.UINT8, 30), ("w8a16", DType.INT16, 55)])
def test_ones_types(scheme, dtype, least, tmp_path):
    file, _ = quantized(network(), ROWS, tmp_path, scheme, ".circle", target="one", integer_io=True)
    written, (x, weights, _) = Interpreter(file, "numpy"), nodes(file, "CONV_2D")[0].inputs
    assert x.type.dtype is weights.type.dtype is dtype and not written.simulated
    assert (np.ptp(weights.type.quantization.zero_point) > 0) == (dtype is DType.UINT8)
    assert stored_source(nodes(file, "FULLY_CONNECTED")[0].inputs[1]).type.quantization.per_tensor
    assert not written.departures
    ((x,), (y,)) = written.inputs, written.outputs
    assert (x.name, y.name, x.dtype, y.dtype) == ("picture", "scores", dtype.numpy, dtype.numpy)
    codes = written.run({"picture": x.quantize(OTHERS[0])[0]})["scores"]
    assert decibels(run(network(), OTHERS)[0], y.dequantize(codes)) > least


def test_what_has_no_integer_kernel_stays_in_float_and_is_listed(tmp_path):
    b = Builder()
    x = b.op("FULLY_CONNECTED", b.input((1, 8)), normal(8, 8), normal(8))
    x = b.op("RESHAPE", b.op("SIN", x, out=b.tensor((1, 8), name="wave")), [8, 1], out=b.tensor((8, 1)))
    model, rows = b.finish(b.op("TANH", b.op("COS", x, out=b.tensor((8, 1), name="other")))), [normal(40, 1, 8) * 4]
    file, summary = quantized(model, rows, tmp_path, "w8a8")
    assert [node.op for node in load(file).graphs[0]] == [
        *("QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE", "SIN", "RESHAPE", "COS", "QUANTIZE", "TANH", "DEQUANTIZE")
    ]
    assert [exception["name"] for exception in summary["quantization"]["exceptions"]] == ["wave", "other"]
    assert "SIN 'wave': stays in float" in summary["warnings"][0]
    assert_litert_agrees(file, [rows[0][:3]])


def test_four_bits_fall_back_to_eight_where_litert_has_no_kernel(tmp_path):
    b = Builder()
    out = b.tensor((1, 8, 8, 4))
    model = b.finish(
        b.op("TRANSPOSE_CONV", [1, 8, 8, 4], normal(4, 3, 3, 8), b.input((1, 4, 4, 8)), out=out, stride_h=2, stride_w=2)
    )
    file, summary = quantized(model, rows := [normal(20, 1, 4, 4, 8)], tmp_path, "w4a8")
    assert [exception["precision"] for exception in summary["quantization"]["exceptions"]] == ["w8a8"]
    assert_litert_agrees(file, [rows[0][:3]])
    assert quality(model, file, rows) > 30


@pytest.mark.parametrize("hidden", [-1e4, -np.inf])
def test_a_mask_does_not_drown_the_scores(hidden, tmp_path):
    b = Builder()
    mask = np.triu(np.full((6, 6), hidden, "f4"), 1)
    model, rows = b.finish(b.op("SOFTMAX", b.op("ADD", b.input((6, 6)), mask), beta=1.0)), [normal(20, 6, 6) * 9]
    file, summary = quantized(model, rows, tmp_path, "w8a8")
    assert quality(model, file, rows) > 30
    assert "ADD" in [exception["op"] for exception in summary["quantization"]["exceptions"]]


def test_a_dead_channel_keeps_its_bias(tmp_path):
    b = Builder()
    weights = normal(4, 8) * np.float32([[1], [1], [1e-9], [0]])
    model = b.finish(b.op("FULLY_CONNECTED", b.input((1, 8)), weights, np.float32([0, 0, 2, -2]), out=b.tensor((1, 4))))
    file, _ = quantized(model, rows := [normal(20, 1, 8)], tmp_path, "w8a8")
    assert run(file, rows)[0][..., 2:] == pytest.approx(np.broadcast_to([2, -2], (20, 1, 2)), abs=0.02)
    assert_litert_agrees(file, [rows[0][:3]])


def test_a_weak_channel_ahead_of_a_depthwise_layer_is_amplified(tmp_path):
    b, sizes, strides = Builder(), np.float32([1, 0.25, 0.25, 0.25]), {"stride_h": 1, "stride_w": 1}
    weights = np.diag(sizes)[:, None, None]
    x = b.op(
        "CONV_2D", b.input((1, 8, 8, 4)), weights, np.zeros(4, "f4"), out=b.tensor((1, 8, 8, 4), name="x"), **strides
    )
    model = b.finish(
        b.op("DEPTHWISE_CONV_2D", x, 1 / sizes[None, None, None], np.zeros(4, "f4"), depth_multiplier=1, **strides)
    )
    rows = [np.random.default_rng(0).random((24, 1, 8, 8, 4), "f4")]
    file, summary = quantized(model, rows, tmp_path, "w8a8", calibration_rows=20, layers=True)
    assert quality(model, file, rows) > 45  # a quarter of the codes would give 37 dB
    assert [unpaired["name"] for unpaired in summary["layers"][0]["unpaired"]["candidate"]] == ["x/amplified"]


def test_tied_weights_stay_one_table(tmp_path):
    b, table = Builder(), normal(200, 64)
    words = b.op("EMBEDDING_LOOKUP", b.input((4,), "int32"), table, out=b.tensor((4, 64)))
    model = b.finish(b.op("FULLY_CONNECTED", words, table.copy(), out=b.tensor((4, 200))))
    file, summary = quantized(model, rows := [np.arange(200, dtype="i4").reshape(50, 4)], tmp_path, "w4")
    assert file.stat().st_size < 0.75 * table.size and len(summary["quantization"]["layers"]) == 1
    assert_litert_agrees(file, [rows[0][:3]])


def test_a_constant_matrix_becomes_a_dense_layer_with_its_bias(tmp_path):
    b = Builder()
    product = b.op("BATCH_MATMUL", b.input((2, 3, 32)), normal(32, 8), out=b.tensor((2, 3, 8)))
    model = b.finish(b.op("ADD", product, normal(8)))
    file, _ = quantized(model, rows := [normal(30, 2, 3, 32)], tmp_path, "w8a8")
    assert [node.op for node in load(file).graphs[0]] == ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert quality(model, file, rows) > 35


def test_a_branch_gets_quantized_weights_though_no_ranges(tmp_path):
    b = Builder()
    x = b.input((1, 64))
    positive = b.op("GREATER", b.op("SUM", x, [0, 1], out=b.tensor(())), 0.0, out=b.tensor((), "bool"))

    def dense(inner, x):
        return [inner.op("FULLY_CONNECTED", x, normal(64, 64))]

    model = b.finish(*branch(b, positive, [x], [((1, 64),)], dense, dense))
    file, summary = quantized(model, rows := [normal(20, 1, 64)], tmp_path, "w8a8")
    assert {node.inputs[1].type.dtype for node in nodes(file, "FULLY_CONNECTED")} == {DType.INT8}
    assert any("gets w8, as the data does not reach its subgraph" in warning for warning in summary["warnings"])
    assert_litert_agrees(file, [rows[0][:3]])


def test_minus_infinity_around_a_max_pool_becomes_the_lowest_code(tmp_path):
    b, window = Builder(), {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2, "padding": "VALID"}
    pads = [[0, 0], [1, 1], [1, 1], [0, 0]]
    x = b.op("PADV2", b.input((1, 8, 8, 3)), pads, -np.inf, out=b.tensor((1, 10, 10, 3)))
    model = b.finish(b.op("MAX_POOL_2D", x, out=b.tensor((1, 4, 4, 3)), **window))
    file, summary = quantized(model, ROWS, tmp_path, "w8a8")
    assert not summary["quantization"]["exceptions"] and quality(model, file, ROWS) > 35
    assert_litert_agrees(file, [OTHERS[0][:3]])


@pytest.mark.parametrize(("scheme", "dtype"), [("w4", DType.INT4), ("w4a8", DType.INT8), ("w8a16", DType.INT8)])
def test_a_gathered_table_is_quantized(scheme, dtype, tmp_path):
    b = Builder()
    model = b.finish(b.op("GATHER", normal(50, 64), b.input((1, -1), "int64"), out=b.tensor((1, -1, 64))))
    file, _ = quantized(model, rows := [np.arange(50).reshape(10, 1, 5)], tmp_path, scheme)
    assert nodes(file, "EMBEDDING_LOOKUP")[0].inputs[1].type.dtype is dtype
    assert quality(model, file, rows) > 18
    assert_litert_agrees(file, [rows[0][:3]])
