"""`circleval profile`, and gates on what models cost."""

import json

import numpy as np
import pytest

import pipeline
from interpreter import save
from pipeline import JobRefused
from tests.support.arena import measured_head
from tests.support.builder import Builder
from tests.support.micro import needs_micro
from tests.support.quantizing import network, normal, pictures, quantized
from tests.support.running import call


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    for module in ("run", "gates"):
        monkeypatch.setattr(f"pipeline.profiling.{module}.THOROUGH_SECONDS", 0.02)


@pytest.fixture
def model(tmp_path):
    save(network(), tmp_path / "net.tflite")
    return tmp_path / "net.tflite"


def test_each_operator_has_its_work_its_weights_its_memory_and_its_time(model):
    (profile,) = pipeline.profile(model)["models"]
    first, second, *_ = profile["operators"]
    assert (first["op"], first["macs"], first["parameters"]) == ("CONV_2D", 8 * 8 * 16 * 27, 16 * 27 + 16)
    assert (first["weight_bytes"], first["live_bytes"]) == (4 * first["parameters"], 4 * 64 * (3 + 16))
    assert second["live_bytes"] == 4 * 64 * 16 * 2
    assert profile["macs"] == sum(operator["macs"] for operator in profile["operators"])
    assert profile["bytes"] == model.stat().st_size
    for timed in (profile, *profile["operators"]):
        assert timed["seconds_low"] <= timed["seconds"] <= timed["seconds_high"]
    assert "ai-edge-litert" in profile["timed_on"] and profile["operators_over_whole"] > 0


def test_an_operator_off_the_fast_path_says_why(tmp_path):
    file, _ = quantized(network(), [pictures(20, 0)], tmp_path, "w8a16")
    operators = pipeline.profile(file)["models"][0]["operators"]
    reasons = {operator["why_slow"] for operator in operators if operator["op"] == "CONV_2D"}
    assert reasons == {"XNNPACK has no kernel for CONV_2D on int16"}


@needs_micro
@pytest.mark.parametrize("scheme", ["w8a8", "w4a8", "w8a16"])
def test_the_arena_and_the_resolver_of_tflite_micro(scheme, tmp_path):
    file, _ = quantized(network(), [pictures(20, 0)], tmp_path, scheme, target="tflite-micro")
    (profile,) = pipeline.profile(file, target="tflite-micro")["models"]
    assert profile["arena_head_bytes"] == measured_head(file) < profile["arena_bytes"]
    assert {"AddConv2D()", "AddDepthwiseConv2D()", "AddMaxPool2D()", "AddQuantize()"} <= set(profile["resolver"])
    peaks = [profile["operators"][node]["live_bytes"] for node in profile["peak_operators"]]
    assert set(peaks) == {profile["peak_bytes"]} and profile["peak_bytes"] <= profile["arena_head_bytes"]


def test_gates_set_the_exit_status_and_apply_to_the_candidates(model, tmp_path, capsys):
    small, _ = quantized(network(), None, tmp_path / "small", "w8")
    bound = f"bytes<={small.stat().st_size}"
    status, out, _ = call(capsys, "profile", model, small, "--require", bound, "--require", "latency_ratio>0", "--json")
    _, second = json.loads(out)["models"]
    assert status == 0 and second["latency_ratio_low"] <= second["latency_ratio"] <= second["latency_ratio_high"]
    status, out, err = call(capsys, "profile", model, "--require", bound)
    assert status == 3 and f"requirement not met: {bound}" in err and "Times are this machine's" in out


@pytest.mark.parametrize(
    ("gate", "said"),
    [
        ("top1>0.5", "without data, a gate can bound only bytes"),
        ("latency_ratio<1", "needs a second model"),
        ("arena_bytes<1000", "give --target tflite-micro"),
    ],
)
def test_a_gate_that_cannot_be_measured_is_refused(model, gate, said):
    with pytest.raises(JobRefused, match=said):
        pipeline.profile(model, require=[gate])


def test_a_model_that_its_target_refuses_meets_no_gate():
    b = Builder()
    result = pipeline.profile(b.finish(b.op("GELU", b.input((1, 8)))), target="tflite-micro", require=["bytes<1e9"])
    assert not result["requirements"][0]["met"] and "GELU" in result["requirements"][0]["why"]


def test_compare_gates_on_costs_too(model, tmp_path):
    small, _ = quantized(network(), None, tmp_path / "small", "w8")
    np.save(tmp_path / "rows.npy", pictures(20, 0))
    job = {"models": [model, small], "data": tmp_path / "rows.npy", "out": tmp_path / "out", "workers": 0}
    checks = pipeline.compare(job | {"require": ["macs<=1000", "latency_ratio>0"], "backend": "numpy"})["requirements"]
    assert [(check["metric"], check["met"]) for check in checks] == [("macs", False), ("latency_ratio", True)]


def test_the_page_keeps_names_as_text_and_the_trace_has_each_operator(tmp_path):
    b = Builder()
    hostile = b.tensor((1, 256), name='"><script>alert(1)</script>')
    model = b.finish(b.op("FULLY_CONNECTED", b.input((1, 1024)), normal(256, 1024), out=hostile))
    pipeline.profile(model, out=tmp_path, target="litert")
    assert "<script>alert" not in (tmp_path / "profile.html").read_text()
    events = json.loads((tmp_path / "profile.trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["FULLY_CONNECTED"]


def test_a_file_that_profile_did_not_write_is_not_replaced(model, tmp_path):
    (tmp_path / "profile.json").write_text("mine")
    with pytest.raises(JobRefused, match="did not write"):
        pipeline.profile(model, out=tmp_path)
    assert (tmp_path / "profile.json").read_text() == "mine"
