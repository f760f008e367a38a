"""What a job does with its models' targets."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from interpreter import load, save
from pipeline import JobRefused
from tests.support.ir_text import parse
from tests.support.micro import needs_micro
from tests.support.random_graphs import random_graph
from tests.support.running import call


@pytest.fixture
def job(tmp_path):
    """Of a model whose integers depend on the target."""
    module = random_graph(5, "int8", ["CONV_2D", "RELU"])
    save(module, tmp_path / "net.tflite")
    shape = module.graphs[0].inputs[0].type.shape
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(-128, 128, (40, *shape), np.int8))
    return {"model": tmp_path / "net.tflite", "data": tmp_path / "x.npy", "out": tmp_path / "out", "workers": 0}


@pytest.mark.parametrize("runtime", ["litert", "litert-reference", pytest.param("tflite-micro", marks=needs_micro)])
def test_against_a_runtime_takes_its_target_and_is_confirmed(job, runtime):
    summary = pipeline.compare(job | {"against": runtime})
    assert [model["target"] for model in summary["models"]] == [runtime, runtime]
    assert summary["comparisons"][0]["verdict"] == "identical"


def test_a_target_that_is_given_holds_against_a_runtime(job):
    summary = pipeline.compare(job | {"against": "litert", "target": "litert-reference"})
    assert [model["target"] for model in summary["models"]] == ["litert-reference", "litert"]
    assert summary["comparisons"][0]["verdict"] == "different"


def test_a_target_that_no_model_can_follow_is_refused(job):
    with pytest.raises(JobRefused, match="--target one needs circleval's own interpreter"):
        pipeline.run(job | {"runtime": "litert", "target": "one"})


def test_two_targets_of_one_file_are_compared_layer_by_layer(job):
    models = [{"path": job["model"], "target": target} for target in ("litert-reference", "litert")]
    del job["model"]
    summary = pipeline.compare(job | {"models": models, "layers": True})
    assert [model["name"] for model in summary["models"]] == ["litert-reference", "litert"]
    layers = pq.read_table(job["out"] / "layers.parquet").to_pylist()
    own_errors = {layer["op"]: layer["own_mse"] for layer in layers if layer["op"]}
    assert own_errors["CONV_2D"] > 0 == own_errors["RELU"]


def test_the_terminal_and_the_report_name_the_target_and_a_resume_keeps_to_it(job, capsys):
    command = ["run", job["model"], "--data", job["data"], "--out", job["out"], "--workers", 0]
    assert "Target: litert\n" in call(capsys, *command)[1]
    assert all("Target: litert" in (job["out"] / name).read_text() for name in ("report.html", "summary.md"))
    assert call(capsys, *command, "--target", "litert")[0] == 0
    status, _, error = call(capsys, *command, "--target", "tflite-micro")
    assert status == 2 and 'target changed from "litert" to "tflite-micro"' in error


def test_a_module_keeps_the_target_of_its_file(job):
    assert pipeline.run(job | {"model": load(job["model"])})["models"][0]["target"] == "litert"


def test_a_model_that_its_target_gets_wrong_is_broken_and_meets_no_gate(tmp_path):
    text = "x: int8[1, 8](0.1); y: int8(9) = BATCH_MATMUL(x, int8[8, 2]({})); return y"
    for name, scales in (("sound", "0.1"), ("by_channel", "[0.1, 0.1], 0, 1")):
        save(parse(text.format(scales)), tmp_path / f"{name}.tflite")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(-128, 128, (30, 1, 8), np.int8))

    def summary(*names):
        keys = {"data": tmp_path / "x.npy", "out": tmp_path / "out", "workers": 0, "overwrite": True}
        return pipeline.run(
            keys | {"models": [tmp_path / f"{name}.tflite" for name in names], "require": "nan_count<=0"}
        )

    broken = summary("sound", "by_channel")
    assert broken["comparisons"][0]["verdict"] == "broken"
    assert [(check["met"], "gives zeros" in check["why"]) for check in broken["requirements"]] == [(False, True)]
    assert not summary("by_channel")["requirements"][0]["met"]
    assert summary("by_channel", "sound")["requirements"][0]["met"], "a baseline only has to be right here"
