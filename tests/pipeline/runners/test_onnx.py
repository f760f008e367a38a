import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

import pipeline
from pipeline import JobRefused
from pipeline.job.file import as_job
from pipeline.submission.requirements import requirements
from tests.support.builder import Builder

WEIGHTS = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32)


def write(path, nodes, inputs, outputs, constants=(), **saving):
    def ports(shapes):
        return [helper.make_tensor_value_info(name, *kind) for name, kind in shapes.items()]

    constants = [numpy_helper.from_array(values, name) for name, values in dict(constants).items()]
    graph = helper.make_graph(nodes, "graph", ports(inputs), ports(outputs), constants)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path, **saving)
    return path


def original(path, weights=WEIGHTS, **saving):
    """Channels first, with a free batch, as PyTorch exports."""
    nodes = [
        helper.make_node("Flatten", ["pixels"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weights"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["chances"]),
    ]
    ports = {"pixels": (TensorProto.FLOAT, ["batch", 3, 2, 2])}, {"chances": (TensorProto.FLOAT, ["batch", 5])}
    return write(path, nodes, *ports, {"weights": weights}, **saving)


def conversion(channels=(0, 1, 2)):
    weights = WEIGHTS.reshape(5, 3, 2, 2)[:, channels].transpose(0, 2, 3, 1).reshape(5, 12)
    b = Builder()
    logits = b.op("FULLY_CONNECTED", b.input((1, 2, 2, 3), name="x"), weights, None, out=b.tensor((1, 5)))
    return b.finish(b.op("SOFTMAX", logits, beta=1.0))


def job_of(bench, model, columns, **keys):
    return bench.job({}, columns, **keys) | {"models": [model], "backend": None}


def run(job):
    return pipeline.run({key: value for key, value in job.items() if value is not None})


def test_it_predicts_what_onnx_runtime_gives(bench, rng):
    pixels = rng.normal(size=(9, 3, 2, 2)).astype(np.float32)
    summary = run(job_of(bench, original(bench.folder / "net.onnx"), {"x": pixels}))
    expected = softmax(pixels.reshape(9, 12) @ WEIGHTS.T, axis=1)
    np.testing.assert_allclose(bench.table()["output"], expected, atol=1e-6)
    assert bench.table()["prediction"] == expected.argmax(axis=1).tolist()
    assert summary["models"][0]["runtime_version"] == onnxruntime.__version__


@pytest.mark.parametrize(("channels", "verdict"), [((0, 1, 2), "equivalent"), ((2, 1, 0), "broken")])
def test_it_is_the_baseline_of_its_conversion(bench, rng, channels, verdict):
    job = bench.job({"converted": conversion(channels)}, {"x": rng.normal(size=(30, 2, 2, 3)).astype(np.float32)})
    job["models"].insert(0, {"path": original(bench.folder / "net.onnx"), "layout": "hwc"})
    assert pipeline.compare(job)["comparisons"][0]["verdict"] == verdict


def test_weights_in_another_file_belong_to_the_model(bench, rng):
    def saved(weights):
        (bench.folder / "weights").unlink(missing_ok=True)
        apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        return original(bench.folder / "net.onnx", weights, **apart)

    job = job_of(bench, saved(WEIGHTS), {"x": rng.normal(size=(4, 3, 2, 2)).astype(np.float32)}, overwrite=False)
    assert run(job)["rows"]["ok"] == 4
    saved(-WEIGHTS)
    with pytest.raises(JobRefused, match="cannot resume"):
        run(job)
    (bench.folder / "weights").unlink()
    with pytest.raises(JobRefused, match="no whole ONNX model"):
        run(job)


def test_an_output_may_have_another_size_in_each_row(bench):
    ports = {"x": (TensorProto.FLOAT, [3])}, {"places": (TensorProto.INT64, [1, "found"])}
    model = write(bench.folder / "find.onnx", [helper.make_node("NonZero", ["x"], ["places"])], *ports)
    run(job_of(bench, model, {"x": np.float32([[0, 1, 1], [1, 0, 0], [0, 0, 0]])}))
    assert bench.table()["output"] == [[1, 2], [0], []]


def test_a_row_that_it_turns_down_costs_only_itself(bench):
    ports = {"x": (TensorProto.INT64, [1])}, {"y": (TensorProto.FLOAT, [1, 12])}
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    model = write(bench.folder / "look.onnx", nodes, *ports, {"table": WEIGHTS})
    assert run(job_of(bench, model, {"x": [0, 7, 4]}, max_errors=1))["rows"] == {"total": 3, "ok": 2, "failed": 1}
    assert bench.table("errors")["row"] == [1]


def test_a_file_that_is_no_model_is_refused(bench):
    (bench.folder / "net.onnx").write_text("version 1\noid sha256:0\n")
    with pytest.raises(JobRefused, match="no whole ONNX model"):
        run(job_of(bench, bench.folder / "net.onnx", {"x": [1]}))


def test_a_cluster_is_asked_for_the_extra():
    assert "onnxruntime>=1.20" in requirements(as_job({"model": "net.onnx", "data": "d", "out": "o"}))


def test_its_telemetry_is_off_before_it_is_imported(tmp_path):
    program = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
from pipeline.job.model_options import ModelSpec
from pipeline.runners.reading import read_model
read_model(ModelSpec(path={str(original(tmp_path / "net.onnx"))!r}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
