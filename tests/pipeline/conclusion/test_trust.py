"""What must not pass: few rows, copies of rows, broken candidates, and a sample that is not one."""

import json
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobRefused
from tests.support.builder import Builder
from tests.support.detecting import png
from tests.support.evaluating import Bench, distinct, echo
from tests.support.running import call


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def answers(classes):
    return distinct(np.eye(4, dtype=np.float32)[classes])


def pair(rows, lost=0):
    """The columns of two classifiers. The second loses the first `lost` rows, and is a little off in all."""
    labels = np.arange(rows) % 4
    return {"a": answers(labels), "b": answers((labels + (np.arange(rows) < lost)) % 4) * np.float32(0.9), "y": labels}


def compare(bench, columns, **keys):
    return bench.run({"a": echo([4]), "b": echo([4])}, columns, **{"label": "y"} | keys)


@pytest.mark.parametrize(
    ("rows", "lost", "met", "undecided"),
    [(3, 0, False, True), (20, 0, False, True), (400, 0, True, None), (400, 9, False, None)],
)
def test_a_gate_needs_enough_rows(bench, rows, lost, met, undecided):
    [check] = compare(bench, pair(rows, lost), require=["top1_drop<=0.01"])["requirements"]
    assert (check["met"], check.get("undecided")) == (met, undecided)


def test_the_rows_that_an_undecided_gate_asks_for_are_of_the_right_size(bench):
    job = bench.job({"a": echo([4]), "b": echo([4])}, pair(60), label="y", require=["top1_drop<=0.01"])
    needed = pipeline.run(job)["requirements"][0]["rows_needed"]
    assert 100 < needed < 400
    assert compare(bench, pair(needed), require=["top1_drop<=0.01"])["requirements"][0]["met"]


@pytest.mark.parametrize("gate", ["top1_drop<=0", "top1_drop_high<=0.001", "macro_f1_drop<=0.001"])
def test_a_model_meets_any_bound_on_its_change_from_itself(bench, gate):
    columns = pair(8)
    assert compare(bench, columns | {"b": columns["a"]}, require=[gate])["requirements"][0]["met"]


@pytest.mark.parametrize("label", ["y", None])
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda good: np.tile(good[:1], (len(good), 1)), "answer|chance|predicts"),
        (lambda good: np.where(np.arange(len(good))[:, None] == 7, np.float32("nan"), good), "NaN"),
        (lambda good: np.random.default_rng(0).normal(size=good.shape).astype(np.float32), "likeness|chance"),
    ],
    ids=["constant", "nan", "noise"],
)
def test_a_broken_candidate_meets_no_gate(bench, spoil, reason, label):
    columns = pair(200)
    summary = compare(bench, columns | {"b": spoil(columns["a"])}, label=label, require=["identical>=0"])
    assert summary["comparisons"][0]["verdict"] == "broken"
    assert any(word in summary["models"][1]["broken"] for word in reason.split("|"))
    assert not summary["requirements"][0]["met"]


def test_a_candidate_that_fails_rows_is_broken(bench):
    columns = pair(200)
    columns["b"] = [*columns["b"][:-1].tolist(), [1.0]]
    summary = compare(bench, columns, max_errors=5, require=["top1_drop<=0.5"])
    assert (summary["comparisons"][0]["verdict"], summary["requirements"][0]["met"]) == ("broken", False)


def test_a_candidate_that_lacks_an_output_is_broken_unless_the_job_names_the_outputs(bench):
    b = Builder()
    x = b.input((1, 4), name="x")
    both = b.finish(*(b.op(op, x, out=b.tensor((1, 4), name=name)) for op, name in (("ABS", "y"), ("NEG", "z"))))
    models, columns = {"a": both, "b": echo([4], op="ABS")}, {"x": pair(30)["a"]}
    assert bench.run(models, columns)["comparisons"][0]["verdict"] == "broken"
    assert bench.run(models, columns, outputs=["y"])["comparisons"][0]["verdict"] == "identical"


@pytest.mark.parametrize("key", ["top1_drop", "macro_f1_drop"])
def test_copies_of_a_row_are_one_observation(bench, key):
    def width(columns, **keys):
        metrics = compare(bench, columns, **keys)["comparisons"][0]["metrics"]
        return metrics[f"{key}_high"] - metrics[f"{key}_low"]

    once = pair(100, 12)
    tenfold = {name: np.repeat(rows, 10, axis=0) for name, rows in once.items()}
    frames = tenfold | {"a": distinct(tenfold["a"]), "video": np.arange(1000) // 10}
    assert width(tenfold) == pytest.approx(width(once), rel=0.1)
    assert width(frames, unit="video") == pytest.approx(width(once), rel=0.1)
    assert width(frames) < width(once) / 2.5


def test_a_limit_draws_from_all_rows_and_they_keep_their_numbers(bench):
    labels = np.arange(1000) // 250
    columns = {"a": answers(labels), "y": labels, "number": np.arange(1000)}

    def drawn(**keys):
        bench.run({"a": echo([4])}, columns, label="y", keep="number", **keys)
        assert bench.table()["row"] == bench.table()["number"]
        return bench.table()["row"]

    rows = drawn(limit=200)
    assert len(set(rows)) == 200 and np.bincount(labels[rows]).min() > 30
    assert drawn(limit=200, shard_rows=17) == rows
    assert set(drawn(limit=50)) < set(rows)
    assert drawn(limit=50, draw=False) == list(range(50))


def test_diff_refuses_runs_whose_rows_differ(bench, capsys):
    pictures = [png(np.full((2, 2, 3), shade, np.uint8)) for shade in range(6)]
    columns = {"day": pictures, "night": [*pictures[:5], pictures[0]]}
    for column in columns:
        bench.run({"m": echo([2, 2, 3])}, columns, input={"x": column}, out=bench.folder / column)
    status, _, err = call(capsys, "diff", bench.folder / "day", bench.folder / "night", "--out", bench.folder / "diff")
    assert (status, "different content in row 5" in err) == (2, True)


def test_junit_has_the_verdict_and_never_outlives_its_job(bench):
    junit = bench.folder / "junit.xml"
    compare(bench, pair(100, 30), junit=junit)
    [case] = ElementTree.parse(junit).iter("testcase")
    assert (case.get("name"), case.find("failure") is not None) == ("verdict on b", True)
    with pytest.raises(JobRefused):
        compare(bench, pair(100), junit=junit, label="no such column")
    assert not junit.exists()


def test_figures_that_mean_nothing_are_shown_only_for_a_gate(bench):
    rows = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)
    job = bench.job({"a": echo([8]), "b": echo([8])}, {"a": rows, "b": rows + np.float32(0.01)})
    pipeline.run(job)
    assert "mape" in json.loads((bench.out / "summary.json").read_text())["comparisons"][0]["metrics"]
    assert not any(text in (bench.out / "summary.md").read_text() for text in ("mape", "same class"))
    pipeline.run(job | {"require": ["mape<=1000"]})
    assert "mape" in (bench.out / "summary.md").read_text()


def test_slices_are_called_worse_only_beyond_chance(bench):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 6000)
    a, b = (answers(np.where(rng.random(6000) < 0.7, labels, (labels + 1) % 4)) for _ in "ab")
    compare(bench, {"a": a, "b": b, "y": labels, "site": np.arange(6000) % 60}, group_by="site")
    groups = [row for row in pq.read_table(bench.out / "groups.parquet").to_pylist() if row["model"] == "b"]
    assert any(row["mcnemar_p"] < 0.05 for row in groups)
    assert {row["verdict"] for row in groups} == {"no significant difference"}
