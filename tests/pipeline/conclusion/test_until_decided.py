"""`--until-decided` stops early, stays valid though it looks many times, and resumes."""

import numpy as np
import pytest

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.shuffling import drawn_rows, stages_of
from tests.support.evaluating import echo
from tests.support.stopping import first_decision

ROWS = 12_000
MODELS = {name: echo([3]) for name in "ab"}


def columns(seed, lost, gained, rows=ROWS):
    """Sorted by class. The candidate loses that share of the rows, all in the last class, and gains that share."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) * 3 // rows
    is_lost = (labels == 2) & (rng.random(rows) < 3 * lost)
    is_gained = ~is_lost & (rng.random(rows) < gained)
    noise = rng.random((rows, 3), "f4") / 10
    a, b = (np.eye(3, dtype="f4")[(labels + is_wrong) % 3] + noise for is_wrong in (is_gained, is_lost))
    return {"a": a, "b": b, "y": labels}, is_lost.mean() - is_gained.mean()


def run(bench, data, gate="top1_drop<=0.03", **keys):
    return bench.run(MODELS, data, label="y", require=gate, until_decided=True, outputs="none", **keys)


@pytest.mark.parametrize(("lost", "is_met"), [(0.005, True), (0.1, False)])
def test_a_clear_case_takes_few_rows_of_every_class(bench, lost, is_met):
    summary = run(bench, columns(0, lost, 0.005)[0])
    rows, change = summary["rows"], summary["comparisons"][0]["metrics"]
    assert rows["total"] == rows["ok"] < ROWS / 10 and rows["available"] == ROWS
    assert summary["requirements"][0]["met"] is is_met
    assert change["top1_drop_high"] <= 0.03 if is_met else change["top1_drop_low"] > 0.03
    assert sorted(bench.table()["row"]) == sorted(drawn_rows(ROWS, 0, rows["ok"]))
    assert any(f"decided after {rows['ok']:,} of 12,000 rows" in note for note in summary["notes"])


def test_a_close_case_and_a_gate_without_an_interval_take_all_rows_and_give_the_usual_figures(bench):
    data, drop = columns(0, 0.03, 0.005, rows=1500)
    usual = bench.run(MODELS, data, label="y")["comparisons"][0]["metrics"]
    for gate in (f"top1_drop<={drop + 1e-4}", "sqnr_db>=1"):
        summary = run(bench, data, gate)
        assert summary["rows"]["ok"] == 1500 and summary["comparisons"][0]["metrics"]["top1_drop"] == pytest.approx(
            drop
        )
        # The bootstrap's draws follow the order in which the rows were run.
        assert summary["comparisons"][0]["metrics"] == usual | {
            key: pytest.approx(usual[key], abs=0.002) for key in ("macro_f1_drop_low", "macro_f1_drop_high")
        }


def test_the_rows_do_not_depend_on_the_shards_and_it_resumes(bench, monkeypatch):
    data = columns(1, 0.02, 0.005)[0]
    whole = run(bench, data)
    rows = sorted(bench.table()["row"])
    assert stages_of(ROWS)[1] < len(rows) < ROWS
    job = bench.job(
        MODELS, data, label="y", require="top1_drop<=0.03", until_decided=True, outputs="none", shard_rows=50
    )
    with monkeypatch.context() as patch:
        steps = iter(range(12))
        patch.setattr("pipeline.driver.watch.Watch.glance", lambda _: next(steps, None) is None and _stop())
        with pytest.raises(JobFailed):
            pipeline.run(job)
    for resumed in (pipeline.run(job | {"overwrite": False}), pipeline.run(job | {"overwrite": False})):
        assert sorted(bench.table()["row"]) == rows and resumed["comparisons"] == whole["comparisons"]
        assert resumed["execution"]["resumed_rows"] > 0
    tighter = pipeline.run(job | {"overwrite": False, "require": "top1_drop<=0.022"})
    assert tighter["rows"]["ok"] > len(rows) == tighter["execution"]["resumed_rows"]


def test_the_simulation_stops_where_a_job_does_and_with_its_interval(bench):
    data = columns(1, 0.02, 0.005)[0]
    summary = run(bench, data)
    is_right = [data[name].argmax(axis=1) == data["y"] for name in "ab"]
    losses = (is_right[0].astype(int) - is_right[1])[drawn_rows(ROWS, 0, ROWS)]
    change = summary["comparisons"][0]["metrics"]
    found = (summary["rows"]["ok"], change["top1_drop_low"], change["top1_drop_high"])
    assert first_decision(losses, 0.03) == pytest.approx(found)


@pytest.mark.parametrize("gained", [0, 0.01, 0.05])
@pytest.mark.parametrize("drop", [0, 0.005, 0.009, 0.01, 0.011, 0.02])
def test_the_interval_at_the_stop_covers_the_true_drop_though_it_was_looked_at_many_times(drop, gained):
    rng = np.random.default_rng(0)
    losses = np.zeros(20_000, np.int8)
    losses[: round((drop + gained) * len(losses))] = 1
    losses[len(losses) - round(gained * len(losses)) :] = -1
    decisions = [first_decision(rng.permutation(losses), 0.01) for _ in range(400)]
    assert np.mean([decision.low <= drop <= decision.high for decision in decisions]) >= 0.95


def _stop():
    raise JobFailed("stop")


def test_it_needs_a_gate(bench):
    with pytest.raises(JobRefused, match="needs a gate"):
        run(bench, columns(0, 0, 0, rows=30)[0], [])
