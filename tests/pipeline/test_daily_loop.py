"""Slices, names, stored outputs, files for CI, `diff`, and what Python may give in place of files."""

import json
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from interpreter import save
from pipeline import JobRefused
from tests.support.builder import Builder
from tests.support.detecting import as_ssd, blank, replay
from tests.support.evaluating import Bench, distinct, echo
from tests.support.metadata import image, tensor, with_metadata
from tests.support.running import call

ROWS = 120
LABELS, LIGHT = np.arange(ROWS) % 3, np.array(["day", "night"])[np.arange(ROWS) % 2]
GOOD = distinct(np.eye(3, dtype=np.float32)[LABELS])
DARK = np.where(((LIGHT == "night") & (np.arange(ROWS) < 60))[:, None], GOOD[:, [1, 2, 0]], GOOD)
COLUMNS = {"a": GOOD, "b": DARK, "y": LABELS, "light": LIGHT}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def compare(bench, **keys):
    return bench.run({"a": echo([3]), "b": echo([3])}, COLUMNS, label="y", **keys)


def test_each_slice_has_its_own_metrics_and_the_worst_is_named(bench):
    compare(bench, group_by="light", shard_rows=7)
    groups = pq.read_table(bench.out / "groups.parquet").to_pylist()
    assert {(row["value"], row["model"]): (row["column"], row["rows"], row["top1"]) for row in groups} == {
        ("day", "a"): ("light", 60, 1),
        ("day", "b"): ("light", 60, 1),
        ("night", "a"): ("light", 60, 1),
        ("night", "b"): ("light", 60, 0.5),
    }
    assert all("night" in (bench.out / name).read_text() for name in ("summary.md", "report.html"))


def test_each_gate_is_a_test_case(bench, tmp_path):
    compare(bench, require=["top1_drop<=0.01", "top1>0.5"], junit=tmp_path / "ci/gates.xml")
    cases = ElementTree.parse(tmp_path / "ci/gates.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert failed == {"top1_drop<=0.01": True, "top1>0.5": False, "verdict on b": False}


def test_names_stay_text_in_markdown(bench):
    light = np.where(LIGHT == "night", "[x](http://a) <b>|@all", LIGHT)
    bench.run({"a": echo([3]), "b": echo([3])}, COLUMNS | {"light": light}, label="y", group_by="light")
    text = (bench.out / "summary.md").read_text()
    assert r"\[x\]" in text
    assert not any(markup in text for markup in ("<b>", "@all", "http://", ">|"))


def test_outputs_are_stored_as_asked(bench):
    b = Builder()
    x = b.input((1, 3), name="x")
    two = b.finish(*(b.op(op, x, out=b.tensor((1, 3), name=op.lower())) for op in ("ABS", "NEG")))
    for outputs, stored in [([], {"abs", "neg"}), ("neg", {"neg"}), ("none", set())]:
        summary = bench.run({"a": two}, COLUMNS, label="y", label_output="abs", outputs=outputs)
        assert {name for name in ("abs", "neg") if f"output_{name}" in bench.table()} == stored
        assert summary["models"][0]["metrics"]["top1"] == 1
    with pytest.raises(JobRefused, match="--outputs"):
        bench.run({"a": two}, COLUMNS, outputs="nag")


def test_many_candidates_are_named_and_ranked(bench, capsys):
    job = bench.job({"a": echo([3])}, COLUMNS)
    for name, op in (("plain", None), ("upside", "NEG"), ("same", "ABS")):
        (bench.folder / "n" / name).mkdir(parents=True)
        save(echo([3], op=op), bench.folder / "n" / name / "model.circle")
    models = [
        f"base={bench.folder}/a.circle",
        *(bench.folder / f"n/{name}/model.circle" for name in ("upside", "same")),
    ]
    flags = ["--data", job["data"], "--input", "x=a", "--label", "y", "--workers", 0, "--backend", "numpy"]
    status, out, _ = call(capsys, "compare", *models, *flags, "--out", bench.out, "--require", "same.top1==1")
    ranked = [line.split()[1] for line in out.split("Ranking\n")[1].splitlines()[1:4]]
    assert (status, ranked) == (0, ["base", "same", "upside"])


def diff(capsys, bench, jobs, *flags):
    for name, job in jobs.items():
        pipeline.run(job | {"out": bench.folder / name})
    status = call(capsys, "diff", *(bench.folder / name for name in jobs), "--out", bench.folder / "diff", *flags)[0]
    return status, json.loads((bench.folder / "diff/summary.json").read_text())["comparisons"][0]


def apart(job):
    return {f"night{at}": job | {"models": [model], "shard_rows": 7 + at} for at, model in enumerate(job["models"])}


def classifiers(bench):
    return bench.job({"a": echo([3]), "b": echo([3])}, COLUMNS, label="y")


def segmenters(bench):
    columns = {name: COLUMNS[name].reshape(20, 2, 3, *COLUMNS[name].shape[1:]) for name in "aby"}
    return bench.job({"a": echo([2, 3, 3]), "b": echo([2, 3, 3])}, columns, label="y", task="segmentation")


def detectors(bench):
    boxes, scores = np.tile([0, 0, 0.5, 0.5], (ROWS, 1, 1)), np.linspace(0.3, 0.9, ROWS)[:, None]
    models = {name: as_ssd(boxes, COLUMNS[name].argmax(axis=1)[:, None], scores) for name in "ab"}
    objects = [{"bbox": [[0, 0, 32, 32]], "category": [label]} for label in LABELS.tolist()]
    return replay(bench, models, {"image": [blank()] * ROWS, "y": objects}, label="y", decoder="ssd", box_format="coco")


@pytest.mark.parametrize(("make", "headline"), [(classifiers, "top1"), (segmenters, "mean_iou"), (detectors, "ap")])
def test_diff_concludes_as_compare_does(bench, capsys, make, headline):
    job = make(bench)
    together = pipeline.run(job)["comparisons"][0]
    status, found = diff(capsys, bench, apart(job), "--require", f"{headline}_drop<=0.01")
    assert (status, found["verdict"], together["verdict"]) == (3, "worse", "worse")
    assert {f"{headline}_drop_low", "identical"} <= found["metrics"].keys()
    shared = found["metrics"].keys() & together["metrics"].keys()
    assert {key: found["metrics"][key] for key in shared} == pytest.approx(
        {key: together["metrics"][key] for key in shared}
    )
    assert call(capsys, "report", bench.folder / "diff")[0] == 0


def test_diff_has_the_slices_pictures_and_speed_that_compare_has(bench, capsys):
    boxes, scores = np.tile([0, 0, 0.5, 0.5], (ROWS, 1, 1)), distinct(np.full((ROWS, 1), 0.9))
    models = {name: as_ssd(boxes, COLUMNS[name].argmax(axis=1)[:, None], scores) for name in "ab"}
    objects = [{"bbox": [[0, 0, 32, 32]], "category": [label]} for label in LABELS.tolist()]
    columns = {"image": [blank()] * ROWS, "y": objects, "half": np.arange(ROWS) % 2}
    job = replay(bench, models, columns, label="y", decoder="ssd", box_format="coco", group_by="half")
    pipeline.run(job)
    diff(capsys, bench, apart(job))
    together, apart_ = (pq.read_table(bench.folder / name / "groups.parquet") for name in ("out", "diff"))
    shared = ["value", "model", "rows", "ap", "ap_drop", "ap_drop_low"]
    assert apart_.select(shared).to_pylist() == together.select(shared).to_pylist()
    examples = pq.read_table(bench.folder / "diff/examples.parquet").to_pylist()
    assert [row["row"] for row in examples] == bench.table("examples.parquet")["row"]
    assert all(row["thumbnail"] and "boxes" in row["sketches"] for row in examples)
    assert "On circleval, the time for a row goes from" in (bench.folder / "diff/summary.md").read_text()


def test_diff_refuses_runs_on_other_data(bench, capsys):
    for name, labels in (("one", LABELS), ("two", LABELS[::-1])):
        bench.run({"a": echo([3])}, COLUMNS | {"y": labels}, label="y", out=bench.folder / name)
    status, _, err = call(capsys, "diff", bench.folder / "one", bench.folder / "two", "--out", bench.folder / "diff")
    assert status == 2
    assert "data" in err


def test_python_gives_models_and_functions_as_they_are(bench):
    job, factor = bench.job({"a": echo([3])}, COLUMNS, label="y"), 3

    def peak(output, label):
        return output.max()

    models = [echo([3], op="ABS"), (bench.folder / "a.circle").read_bytes()]
    keys = {"models": models, "input": {"x": "a"}, "preprocess": lambda row: row * factor, "metric": peak}
    assert [model["metrics"]["peak"] for model in pipeline.run(job | keys)["models"]] == pytest.approx([3, 3], abs=0.01)
    assert pipeline.run(job | keys | {"overwrite": False})["execution"]["resumed_rows"] == ROWS
    factor = 4
    with pytest.raises(JobRefused, match="preprocess"):
        pipeline.run(job | keys | {"overwrite": False})


@pytest.mark.parametrize(
    ("keys", "value"), [({}, (200 - 100) / 50), ({"std": 4}, 200 / 4), ({"metadata": False}, 200)], ids=str
)
def test_a_models_metadata_is_used_unless_a_flag_says_otherwise(bench, keys, value):
    for name, colour in {"cat": (0, 200, 0), "dog": (200, 0, 0), "eel": (0, 0, 200)}.items():
        (bench.folder / "pets" / name).mkdir(parents=True)
        Image.new("RGB", (1, 1), colour).save(bench.folder / "pets" / name / "0.png")
    names = tensor(labels=["dog", "cat", "eel"])
    model = with_metadata(echo([1, 1, 3], op="RELU"), inputs=[image(mean=[100], std=[50])], outputs=[names])
    job = {"model": model, "data": bench.folder / "pets", "label": "label", "out": bench.out, "workers": 0}
    summary = pipeline.run(job | keys | {"backend": "numpy"})
    results = bench.table()
    assert np.ravel(results["output"][0]).tolist() == [0, value, 0]
    assert results["path"][0] == "cat/0.png"
    assert summary["models"][0]["metrics"]["top1"] == (1 / 3 if "metadata" in keys else 1)
    assert any("mean" in note for note in summary["notes"]) == (not keys)


def test_a_job_warns_before_its_results_pass_ten_gigabytes(bench, capsys):
    b = Builder()
    wide = b.finish(b.op("TILE", b.input((1, 3), name="x"), [1, 8_000_000], out=b.tensor((1, 24_000_000))))
    job = bench.job({"a": wide}, COLUMNS)
    command = [
        "run",
        bench.folder / "a.circle",
        "--data",
        job["data"],
        "--out",
        bench.out,
        "--dry-run",
        "--input",
        "x=a",
    ]
    assert "about 12 GB; store fewer outputs" in call(capsys, *command)[2]
    assert "GB" not in call(capsys, *command, "--outputs", "none")[2]


def test_raw_columns_carry_their_scale_and_the_summary_its_arithmetic(bench):
    summary = bench.run({"a": echo([3], "int8", scale=0.5, zero_point=-3)}, {"a": GOOD}, raw=True)
    notes = pq.read_table(bench.out / "results").schema.field("output").metadata
    assert (json.loads(notes[b"scale"]), json.loads(notes[b"zero_point"])) == (0.5, -3)
    assert "ONE" in summary["models"][0]["arithmetic"]
