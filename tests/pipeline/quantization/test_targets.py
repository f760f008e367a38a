"""A file is written for its target: it loads there, is computed rightly, and stays on the fast path."""

import numpy as np
import pytest

import pipeline
from interpreter import Interpreter, load
from interpreter.costs import operator_costs
from interpreter.ir import DType
from interpreter.limits import Limits
from pipeline import JobRefused
from tests.support.builder import Builder
from tests.support.oracle import run
from tests.support.quantizing import (
    assert_litert_agrees,
    assert_runtime_agrees,
    decibels,
    network,
    normal,
    pictures,
    quantized,
)

ROWS = [pictures(48, 0)]
PACKAGES = {"tflite-micro": "tflite_micro", "one": "onert"}


def slow_operators(file):
    return [cost.op.node.op for cost in operator_costs(load(file), None, Limits()) if cost.why_slow]


def exceptions(summary):
    return {(entry["op"], entry["precision"]) for entry in summary["quantization"]["exceptions"]}


@pytest.mark.parametrize(
    ("scheme", "slow", "listed"),
    [
        ("w8a8", ["SOFTMAX"], {("AVERAGE_POOL_2D", "float")}),  # ten scores take no time anywhere
        ("w8", [], {("CONV_2D", "float"), ("DEPTHWISE_CONV_2D", "float")}),
        ("w4", [], {("CONV_2D", "float"), ("CONV_2D", "w8"), ("DEPTHWISE_CONV_2D", "float")}),
    ],
)
def test_layers_that_would_leave_xnnpack_get_a_precision_that_stays_on_it(scheme, slow, listed, tmp_path):
    file, summary = quantized(network(), ROWS, tmp_path, scheme)
    assert slow_operators(file) == slow
    assert exceptions(summary) == listed
    assert summary["quantization"].get("slower") is None


def test_a_float_depthwise_layer_still_has_narrow_weights_with_a_scale_for_each_channel(tmp_path):
    b = Builder()
    weights = normal(1, 3, 3, 64) * np.geomspace(1, 1e-3, 64, dtype="f4")
    options = {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    model = b.finish(b.op("DEPTHWISE_CONV_2D", b.input((1, 4, 4, 64)), weights, np.zeros(64, "f4"), **options))
    file, _ = quantized(model, None, tmp_path, "w8")
    rows = [normal(5, 1, 4, 4, 64)]
    assert next(iter(load(file).graphs[0])).inputs[0].type.dtype is DType.INT8
    assert decibels(run(model, rows)[0][..., -1], run(file, rows)[0][..., -1]) > 35
    assert_litert_agrees(file, rows)


@pytest.mark.parametrize("scheme", ["w4a8", "w8a16"])
def test_a_scheme_that_is_slow_on_litert_says_so_first(scheme, tmp_path):
    _, summary = quantized(network(), ROWS, tmp_path, scheme)
    assert "slower than the float model" in summary["warnings"][0]
    assert "suits --target tflite-micro" in summary["warnings"][0]


def test_the_result_states_size_time_and_the_oldest_runtime(tmp_path):
    _, summary = quantized(network(), None, tmp_path, "w8", is_timed=True)
    made = summary["quantization"]
    assert made["oldest_runtime"].startswith("TensorFlow Lite 2.") and "ai-edge-litert" in made["timed_on"]
    assert made["latency_ratio"] == pytest.approx(made["seconds"] / made["float_seconds"])
    assert any("unproven" in warning for warning in summary["warnings"])


def test_mixed_gives_up_speed_only_for_a_size_that_needs_it(tmp_path):
    fast, _ = quantized(network(), ROWS, tmp_path / "a", "w8a8")
    size = fast.stat().st_size
    roomy, _ = quantized(network(), ROWS, tmp_path / "b", "mixed", max_bytes=size + 1500)
    assert set(slow_operators(roomy)) <= {"SOFTMAX"}
    tight, summary = quantized(network(), ROWS, tmp_path / "c", "mixed", max_bytes=size - 1500)
    assert tight.stat().st_size <= size - 1500 and "CONV_2D" in slow_operators(tight)
    assert "slower" in summary["warnings"][0]


def lstm():
    b = Builder()
    states = [b.tensor((1, 32), name=name) for name in ("hidden", "cell")]
    for state in states:
        state.is_variable = True
    gates = [normal(32, 32) * np.geomspace(1, 0.1, 32, dtype="f4")[:, None] * (1 + k / 8) for k in range(8)]
    inputs = [b.input((1, 5, 32)), *gates, None, None, None, *[normal(32)] * 4, None, None, *states, *[None] * 4]
    return b.finish(b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, fused_activation_function="TANH", cell_clip=10.0))


@pytest.mark.parametrize(
    ("target", "scheme"),
    [*(("tflite-micro", scheme) for scheme in ("w8a8", "w8a16", "w4a8")), ("one", "w8a8"), ("one", "w8")],
)
def test_the_real_runtime_computes_what_the_proof_computed(target, scheme, tmp_path):
    pytest.importorskip(PACKAGES[target])
    suffix = ".circle" if target == "one" else ".tflite"
    file, summary = quantized(network(), ROWS, tmp_path, scheme, suffix, target=target, calibration_rows=40)
    assert summary["models"][1]["target"] == summary["quantization"]["target"] == target
    assert_runtime_agrees(file, target, tmp_path)


def test_onert_writes_an_output_that_a_float_node_reads_too(tmp_path):
    pytest.importorskip("onert")
    b = Builder()
    hidden = b.op("FULLY_CONNECTED", b.input((1, 8)), normal(8, 8), normal(8), out=b.tensor((1, 8), name="hidden"))
    model = b.finish(hidden, b.op("SQUARE", hidden, out=b.tensor((1, 8), name="squares")))
    file, _ = quantized(model, [normal(40, 1, 8)], tmp_path, "w8a8", ".circle", target="one")
    assert [spec.name for spec in Interpreter(file, "numpy").outputs] == ["hidden", "squares"]
    assert_runtime_agrees(file, "one", tmp_path)


def test_weights_that_tflite_micro_unpacks_have_one_scale(tmp_path):
    pytest.importorskip("tflite_micro")
    file, _ = quantized(lstm(), [normal(20, 1, 5, 32) * 8], tmp_path, "w8a8", target="tflite-micro", stream=False)
    assert "DEQUANTIZE" in [node.op for node in load(file).graphs[0]]
    assert_runtime_agrees(file, "tflite-micro", tmp_path)


@pytest.mark.parametrize("scheme", ["w8", "w4", "fp16"])
def test_a_scheme_that_the_target_cannot_run_is_refused(scheme, tmp_path):
    with pytest.raises(JobRefused, match=f"TFLite Micro has no scheme {scheme}; .* choose w4a8, w8a8, w8a16 or mixed"):
        quantized(network(), None, tmp_path, scheme, target="tflite-micro")


def test_a_model_that_the_target_cannot_run_is_refused(tmp_path):
    b = Builder()
    model = b.finish(b.op("GELU", b.op("FULLY_CONNECTED", b.input((1, 8)), normal(8, 8))))
    with pytest.raises(JobRefused, match=r"no quantized float runs rightly on TFLite Micro: .*GELU"):
        quantized(model, [normal(20, 1, 8)], tmp_path, "w8a8", target="tflite-micro")
    assert not (tmp_path / "quantized.tflite").exists()


@pytest.mark.parametrize(("scheme", "target"), [("w8a8", "one"), ("w8", "one"), ("w4", "litert"), ("fp16", "litert")])
def test_a_circle_file_is_for_one_unless_only_litert_has_the_scheme(scheme, target, tmp_path):
    assert quantized(network(), ROWS, tmp_path, scheme, ".circle")[1]["quantization"]["target"] == target


def head(with_scores=True):
    """Boxes in pixels, joined with scores."""
    b = Builder()
    x = b.input((1, 16))
    boxes = b.op("MUL", b.op("LOGISTIC", b.op("FULLY_CONNECTED", x, normal(8, 16), out=b.tensor((1, 8)))), 640.0)
    scores = b.op("LOGISTIC", b.op("FULLY_CONNECTED", x, normal(9, 16), out=b.tensor((1, 9))))
    scores = scores if with_scores else b.op("MUL", scores, 0.0)
    return b.finish(b.op("CONCATENATION", boxes, scores, out=b.tensor((1, 17), name="found"), axis=1))


@pytest.mark.parametrize("integer_io", [False, True])
def test_scores_survive_beside_boxes_in_pixels(integer_io, tmp_path):
    rows = [normal(80, 1, 16) * 4]
    _, summary = quantized(head(), rows, tmp_path, "w8a8", integer_io=integer_io, calibration_rows=50)
    assert summary["comparisons"][0]["metrics"]["part_sqnr_db"] > 30


def test_a_lost_part_of_a_joined_output_meets_no_gate(tmp_path):
    np.save(tmp_path / "rows.npy", normal(80, 1, 16) * 4)
    job = {"models": [head(), head(with_scores=False)], "data": tmp_path / "rows.npy", "out": tmp_path / "out"}
    summary = pipeline.compare(job | {"require": ["sqnr_db>=40"], "workers": 0, "backend": "numpy"})
    (comparison,) = summary["comparisons"]
    assert comparison["metrics"]["sqnr_db"] > 50 and comparison["metrics"]["part_sqnr_db"] == pytest.approx(0)
    assert (comparison["verdict"], summary["requirements"][0]["met"]) == ("broken", False)


def test_a_range_that_a_tail_has_spoiled_stays_in_float(tmp_path):
    b = Builder()
    weights = normal(64, 16)
    weights[0] *= 2000
    model = b.finish(b.op("FULLY_CONNECTED", b.input((1, 16)), weights, out=b.tensor((1, 64))))
    file, summary = quantized(model, rows := [normal(40, 1, 16) * 4], tmp_path, "w8a8")
    assert "a few values so far out" in summary["quantization"]["exceptions"][0]["reason"]
    assert decibels(run(model, rows)[0][..., 1:], run(file, rows)[0][..., 1:]) > 35
