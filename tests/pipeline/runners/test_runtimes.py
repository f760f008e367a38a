"""Jobs in which LiteRT or onert runs a model."""

import importlib.metadata
import importlib.util
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import pipeline
from interpreter import ModelError, RowError, save
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import file_pieces
from interpreter.ir.module import Signature
from interpreter.ops.contract import registry
from pipeline import JobRefused
from pipeline.job.file import as_job
from pipeline.job.model_options import ModelSpec
from pipeline.runners.reading import read_model
from pipeline.submission.bundle import requirements
from tests.support.builder import Builder
from tests.support.evaluating import Bench, echo

DIGITS = Path(__file__).parents[3] / "jobs/digits"
ONES = {"x": np.ones((3, 2), np.float32)}
needs_onert = pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="onert is not installed")
ONERT = pytest.param("onert", marks=needs_onert)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def model_on(runtime, given):
    return read_model(ModelSpec(path=given, name="net", runtime=runtime))


def test_the_reference_gives_our_integers_and_the_summary_names_it(bench):
    job = {"model": DIGITS / "digits_int8.circle", "data": DIGITS / "digits_test.parquet", "out": bench.out}
    keys = {"against": "litert-reference", "label": "label", "limit": 50, "workers": 0, "backend": "numpy"}
    summary = pipeline.compare(job | keys | {"require": ["litert-reference.top1>=0.9"]})
    ours, theirs = summary["models"]
    assert (summary["comparisons"][0]["verdict"], summary["requirements"][0]["met"]) == ("identical", True)
    assert (ours["runtime"], theirs["name"], theirs["runtime"]) == ("circleval", *["litert-reference"] * 2)
    assert theirs["runtime_version"] == importlib.metadata.version("ai-edge-litert")
    assert theirs["runtime_version"] in theirs["arithmetic"] != ours["arithmetic"]
    timings = bench.table("timings.parquet")
    hosted = [at for at, model in enumerate(timings["model"]) if model == "litert-reference"]
    assert {timings["rows"][at] for at in hosted} == {50}
    assert {"MODEL", "CONV_2D", "FULLY_CONNECTED"} <= {timings["op"][at] for at in hosted}
    assert sum(timings["seconds"][at] for at in hosted) / 50 == pytest.approx(theirs["seconds_per_row"])


def test_the_default_kernels_print_nothing(capfd):
    opened = model_on("litert", echo([2], op="ABS")).open()
    np.testing.assert_array_equal(opened.run({"x": -ONES["x"]})["y"], np.ones((3, 1, 2)))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("runtime", ["litert", ONERT])
def test_rows_of_several_lengths_with_several_inputs_and_outputs(runtime):
    b = Builder()
    x, y = b.input((1, -1), name="x"), b.input((1, 1), name="y")
    module = b.finish(
        b.op("SUB", x, y, out=b.tensor((1, -1), name="gap")), b.op("NEG", y, out=b.tensor((1, 1), name="n"))
    )
    rows = [np.arange(length, dtype=np.float32) for length in (3, 1, 5, 3)]
    found = model_on(runtime, module).open().run({"y": np.float32([[1], [2], [3], [4]]), "x": rows})
    assert [row.tolist() for row in found["gap"]] == [[(row - at).tolist()] for at, row in enumerate(rows, 1)]
    assert found["n"].ravel().tolist() == [-1, -2, -3, -4]


def test_state_starts_anew_for_each_row():
    b = Builder()
    x, one = b.input((1, 1), name="x"), np.ones((1, 1), np.float32)
    module = b.finish(b.op("RNN", x, one, one, one[0], b.variable((1, 1)), out=b.tensor((1, 1), name="y")))
    assert model_on("litert", module).open().run({"x": np.float32([[1], [2], [1]])})["y"].ravel().tolist() == [2, 3, 2]


def test_strings_and_a_row_that_fails():
    b = Builder()
    words, at = b.input((2,), "string", name="words"), b.input((1,), "int32", name="at")
    opened = model_on("litert", b.finish(b.op("GATHER", words, at, out=b.tensor((1,), "string", name="y")))).open()
    given = {"words": np.array([[b"a", "é".encode()]] * 3, object)}
    with pytest.raises(RowError, match=r"^row 1: litert: "):
        opened.run(given | {"at": np.int32([[0], [7], [1]])})
    assert opened.run(given | {"at": np.int32([[0], [1], [1]])})["y"].ravel().tolist() == [b"a", *["é".encode()] * 2]


@pytest.mark.parametrize("runtime", ["litert", ONERT])
def test_a_signature_that_is_not_the_first(runtime):
    module, b = echo([2], op="ABS"), Builder("second")
    x, y = b.input((1, 3)), b.input((1, 3))
    module.graphs.append(b.subgraph(b.op("SUB", x, y), b.op("ADD", x, y)))
    module.signatures = [
        Signature("first", module.graphs[0], {"x": 0}, {"y": 0}),
        Signature("second", b.graph, {"less": 1, "more": 0}, {"add": 1, "sub": 0}),
    ]
    model = model_on(runtime, module)
    opened = read_model(model.spec.model_copy(update={"signature": "second"})).open()
    found = opened.run({"less": np.float32([[1, 2, 3]]), "more": np.float32([[5, 5, 5]])})
    assert (found["sub"].tolist(), found["add"].tolist()) == ([[[4, 3, 2]]], [[[6, 7, 8]]])


@needs_onert
def test_onert_gets_weights_that_lie_behind_the_flatbuffer(tmp_path):
    b = Builder()
    module = b.finish(b.op("MUL", b.input((1, 2), name="x"), [[2.0, 3.0]], out=b.tensor((1, 2), name="y")))
    (path := tmp_path / "net.tflite").write_bytes(b"".join(file_pieces(module, TFLITE, max_inline_bytes=0)))
    assert model_on("onert", path).open().run(ONES)["y"][0].tolist() == [[2, 3]]


def test_a_model_that_only_the_other_runtime_can_run(tmp_path, monkeypatch):
    save(echo([2], op="NEG"), path := tmp_path / "net.tflite")
    monkeypatch.delitem(registry._OPERATORS, ("NEG", False))
    with pytest.raises(JobRefused, match="lacks"):
        model_on("circleval", path)
    assert model_on("litert", path).open().run(ONES)["y"][0].tolist() == [[-1, -1]]


@needs_onert
def test_a_model_that_the_runtime_refuses_leaves_no_folder(bench):
    with pytest.raises(JobRefused, match=r"onert refuses the model .*CEIL"):
        bench.run({"a": echo([2], op="CEIL")}, ONES, against="onert")
    assert not bench.out.exists()


@pytest.mark.parametrize(
    ("cause", "error", "words"),
    [(signal.SIGSEGV, ModelError, r"litert crashed on the model \(Segm"), (signal.SIGKILL, OSError, "was killed")],
)
def test_the_death_of_a_runtime_is_an_error_and_the_next_call_starts_it_again(cause, error, words):
    opened = model_on("litert", echo([2], op="NEG")).open()
    os.kill(opened._host._process.pid, cause)
    with pytest.raises(error, match=words):
        opened.run(ONES)
    assert opened.run(ONES)["y"].sum() == -6
    process = opened._host._process
    del opened
    assert process.poll() is not None


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"runtime": "litert", "passes": "all"}, "--passes needs circleval's own interpreter, and a runs on litert"),
        ({"runtime": "litert", "weight_mode": "weight-only"}, "--weight-mode needs"),
        ({"runtime": "litert", "capture": ["y"]}, "--capture needs"),
        ({"against": "litert", "layers": True}, "--layers needs"),
        ({"against": "circleval"}, "already runs on circleval"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(bench, keys, words):
    with pytest.raises(JobRefused, match=words):
        bench.run({"a": echo([2])}, ONES, backend="auto", **keys)


def test_the_interpreters_keys_reach_only_our_side_of_a_comparison():
    model = {"path": "net.tflite", "fake_quantize": True, "std": 2}
    job = as_job({"model": model, "data": "d", "out": "o", "against": "onert", "passes": "all"})
    found = [(spec.name, spec.fake_quantize, spec.passes, spec.std) for spec in job.resolved_models()]
    assert found == [("net", True, "all", [2]), ("onert", False, "exact", [2])]
    assert [line for line in requirements(job) if "onert" in line or "litert" in line] == ["onert>=0.1.0"]


def test_a_missing_runtime_names_its_extra(monkeypatch):
    def version(package):
        raise importlib.metadata.PackageNotFoundError(package)

    monkeypatch.setattr(importlib.metadata, "version", version)
    with pytest.raises(JobRefused, match=r"pip install 'circleval\[litert\]'"):
        model_on("litert-reference", echo([2]))


def test_a_job_does_not_go_on_under_another_version(bench, monkeypatch):
    job = bench.job({"a": echo([2], op="NEG")}, ONES, runtime="litert", backend="auto", overwrite=False)
    pipeline.run(job)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "99")
    with pytest.raises(JobRefused, match="litert 99"):
        pipeline.run(job)
