"""What commit 614323d wrote, and programs that ran on it. `make_folders.py` made the folders."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.job.plugins import Plugins
from tests.support.running import ROOT, Command, call

HERE = Path(__file__).parent / "614323d"
JOBS = ["amounts", "compare", "masks", "run"]


@pytest.fixture
def place(tmp_path, monkeypatch):
    shutil.copytree(HERE / "jobs", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "jobs/digits", tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    Plugins().load()


def figures(summary):
    entries = [*summary["models"], *summary["comparisons"]]
    return {(at, key): value for at, entry in enumerate(entries) for key, value in entry["metrics"].items()}


@pytest.mark.parametrize(("state", "kept"), [("finished", 60), ("interrupted", 30)])
@pytest.mark.parametrize("job", JOBS)
def test_a_folder_resumes_to_what_the_release_measured(place, job, state, kept):
    shutil.copytree(HERE / "folders" / f"{job}-{state}", place / "out")
    parts = {path: path.read_bytes() for path in place.glob("out/results/*")}
    resumed, finished = pipeline.run(f"{job}.toml"), HERE / "folders" / f"{job}-finished"
    assert resumed["execution"]["resumed_rows"] == kept
    assert {path: path.read_bytes() for path in parts} == parts
    assert len({pq.read_schema(path).remove_metadata() for path in place.glob("out/results/*")}) == 1
    assert pq.read_table("out/results").column_names == pq.read_table(finished / "results").column_names
    assert pq.read_table("out/results")["row"].to_pylist() == list(range(60))
    # Float models agree to rounding between processors.
    then, now = figures(json.loads((finished / "summary.json").read_text())), figures(resumed)
    # The release also said how often two masks, or two sets of amounts, had their largest value in the same place.
    then = {(at, key): value for (at, key), value in then.items() if job == "compare" or not key.endswith("_match")}
    assert {key: now[key] for key in then} == pytest.approx(then, rel=1e-3)
    for table in (path.name for path in finished.glob("*.parquet") if path.name != "timings.parquet"):
        assert pq.read_table(f"out/{table}").num_rows == pq.read_table(finished / table).num_rows
    if job == "compare":
        ours, theirs = (pq.read_table(folder / "layers.parquet") for folder in (place / "out", finished))
        for column in ("sqnr_db", "own_mse", "baseline_min", "candidate_max", "rows"):
            assert ours[column].to_pylist() == pytest.approx(theirs[column].to_pylist(), rel=1e-3, abs=1e-9)
    shutil.rmtree("out")
    assert now == pytest.approx(figures(pipeline.run(f"{job}.toml")), rel=1e-3)


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        ("run", "digits_int8: top-1 accuracy"),
        ("compare", "digits_int8 shows no significant loss against float"),
        ("masks", "b is significantly worse than a"),
        ("amounts", "b is significantly worse than a"),
    ],
)
def test_a_finished_folder_is_reported(place, capsys, job, verdict):
    shutil.copytree(HERE / "folders" / f"{job}-finished", place / "out")
    assert call(capsys, "report", "out")[0] == 0
    assert verdict in (place / "out/report.html").read_text()


@pytest.mark.parametrize("program", sorted(HERE.parent.glob("programs/*.py")), ids=lambda path: path.name)
def test_a_program_runs(place, program):
    Command(cwd=place, python=("-P", program)).finish()
