"""What each release wrote, and programs that ran on it. A release's `make_folders.py` made its folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.job.plugins import Plugins
from tests.support.running import ROOT, Command, call

HERE = Path(__file__).parent
FIRST, SECOND = "614323d", "03a756f"
JOBS = [(job.parts[-3], job.stem) for job in sorted(HERE.glob("*/jobs/*.toml"))]


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """Gives a function that puts a release's jobs into the working folder, and one of its folders as `out`."""

    def put(release, folder=None):
        shutil.copytree(HERE / release / "jobs", tmp_path, dirs_exist_ok=True)
        shutil.copytree(ROOT / "jobs/digits", tmp_path / "digits")
        shutil.copytree(HERE / "digits", tmp_path / "digits", dirs_exist_ok=True)  # those that have changed since
        return folder and shutil.copytree(HERE / release / "folders" / folder, tmp_path / "out")

    monkeypatch.chdir(tmp_path)
    yield put
    Plugins().load()


def figures(summary):
    entries = [*summary["models"], *summary["comparisons"]]
    return {
        (at, key): value
        for at, entry in enumerate(entries)
        for key, value in entry["metrics"].items()
        if value is not None
    }


def carry_out(job):
    return (pipeline.quantize if job == "quantize" else pipeline.run)(f"{job}.toml")


def upgrade(job):
    """The changelog's steps for the numbers of earlier releases. A stored folder needs none."""
    path = Path(f"{job}.toml")
    path.write_text('target = "litert-reference"\ndraw = false\n' + path.read_text())


@pytest.mark.parametrize("state", ["finished", "interrupted"])
@pytest.mark.parametrize(("release", "job"), JOBS)
def test_a_folder_resumes_to_what_the_release_measured(stage, release, job, state):
    if job == "text":
        pytest.importorskip("tokenizers", "1", reason="its tokenizer file is in the format of tokenizers 1")
    out = stage(release, f"{job}-{state}")
    finished = HERE / release / "folders" / f"{job}-finished"
    stored = pq.read_table(out / "results")
    is_kept = job != "quantize"  # a proof is made anew, as its model is
    if not is_kept:
        upgrade(job)
    resumed = carry_out(job)

    assert not is_kept or {model["target"] for model in resumed["models"]} == {"litert-reference"}
    assert resumed["execution"]["resumed_rows"] == stored.num_rows * is_kept
    assert len({pq.read_schema(path).remove_metadata() for path in out.glob("results/*")}) == 1
    results = pq.read_table(out / "results")
    assert not is_kept or results["row"].equals(pq.read_table(finished / "results")["row"])
    unchanged = [name for name in stored.column_names if not name.startswith("detections")]
    unchanged = [name for name in unchanged if is_kept or name != "row"]  # a proof's rows now keep their numbers
    unchanged = [name for name in unchanged if (job, name) != ("boxes", "objects")]  # its own detections again
    assert results.select(unchanged).slice(0, stored.num_rows).to_pydict() == stored.select(unchanged).to_pydict()

    then = figures(json.loads((finished / "summary.json").read_text()))
    now = figures(resumed)
    if release == FIRST and job != "compare":
        # It also said how often two masks, or two sets of amounts, had their largest value in the same place.
        then = {(at, key): value for (at, key), value in then.items() if not key.endswith("_match")}
    # Float models agree to rounding between processors.
    assert {key: now[key] for key in then} == pytest.approx(then, rel=1e-3)
    for table in (path.name for path in finished.glob("*.parquet")):
        if table not in ("timings.parquet", "examples.parquet"):
            assert pq.read_table(out / table).num_rows == pq.read_table(finished / table).num_rows
    if job == "compare":
        ours, theirs = (pq.read_table(folder / "layers.parquet") for folder in (out, finished))
        for column in ("sqnr_db", "own_mse", "baseline_min", "candidate_max", "rows"):
            assert ours[column].to_pylist() == pytest.approx(theirs[column].to_pylist(), rel=1e-3, abs=1e-9)

    assert carry_out(job)["execution"]["resumed_rows"] == results.num_rows * is_kept, "and it can be resumed again"
    shutil.rmtree(out)
    if is_kept:
        upgrade(job)
    fresh = figures(carry_out(job))
    assert {key: fresh[key] for key in then} == pytest.approx(then, rel=1e-3)


@pytest.mark.parametrize("job", ["boxes", "detection"])
def test_stored_detections_become_those_that_a_fresh_job_writes(stage, job):
    out = stage(SECOND, f"{job}-finished")
    carry_out(job)
    migrated = pq.read_table(out / "results")["detections"].combine_chunks().flatten()
    shutil.rmtree(out)
    upgrade(job)
    carry_out(job)
    fresh = pq.read_table(out / "results")["detections"].combine_chunks().flatten()
    assert migrated.type == fresh.type
    assert len(fresh) > 8
    assert migrated.field("class").equals(fresh.field("class"))
    np.testing.assert_allclose(migrated.field("box").flatten(), fresh.field("box").flatten(), atol=0.01)


@pytest.mark.parametrize(
    ("release", "job", "text"),
    [
        (FIRST, "run", "digits_int8: top-1 accuracy"),
        (FIRST, "compare", "digits_int8 shows no significant loss against float"),
        (FIRST, "masks", "b is significantly worse than a"),
        (FIRST, "amounts", "b is significantly worse than a"),
        (FIRST, "unlabelled", "digits_int8"),
        (FIRST, "boxes", "pages_int8"),
        (SECOND, "run", "digits_int8: top-1 accuracy"),
        (SECOND, "compare", "digits_int8 shows no significant loss against float"),
        (SECOND, "masks", "b is significantly worse than a"),
        (SECOND, "detection", "int8 shows no significant loss against float"),
        (SECOND, "boxes", "pages_int8"),
        (SECOND, "text", "noisy is significantly worse than lm"),
        (SECOND, "streams", "fast"),
        (SECOND, "quantize", "sqnr_db&gt;=35"),
        (SECOND, "unlabelled", "digits_int8"),
        (SECOND, "diff", "identical"),
    ],
)
def test_a_finished_folder_is_reported_and_left_as_it_is(stage, capsys, release, job, text):
    out = stage(release, f"{job}-finished")
    before = {path: path.read_bytes() for path in [*out.rglob("*.parquet"), *out.glob("*.json")]}
    assert call(capsys, "report", out)[0] == 0
    assert text in (out / "report.html").read_text()
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_an_old_run_can_be_the_baseline_of_a_diff(stage, capsys, release):
    old = stage(release, "run-finished")
    assert call(capsys, "run", "run.toml", "--target", "litert-reference", "--no-draw", "--out", "new")[0] == 0
    assert call(capsys, "diff", old, "new", "--out", "diff", "--require", "top1_drop<=0")[0] == 0
    assert json.loads(Path("diff/summary.json").read_text())["comparisons"][0]["verdict"] == "identical"


def test_a_recipe_gives_the_model_that_it_gave(stage):
    stage(SECOND)
    then = json.loads((HERE / SECOND / "folders/quantize-finished/summary.json").read_text())["quantization"]
    keys = {"model": "digits/digits_f32.circle", "data": "digits/digits_test.parquet", "limit": 160, "workers": 0}
    keys["draw"] = False
    now = pipeline.quantize(keys | {"recipe": HERE / SECOND / "recipe.toml", "output": "again.tflite", "out": "o"})
    precisions = [
        [layer["precision"] for layer in quantization["layers"]] for quantization in (then, now["quantization"])
    ]
    assert precisions[0] == precisions[1]
    pytest.importorskip("flatbuffers", "26", reason="earlier versions lay a file out in other sizes than the release's")
    assert now["quantization"]["bytes"] == then["bytes"]


@pytest.mark.parametrize("program", sorted(HERE.glob("programs/*.py")), ids=lambda path: path.name)
def test_a_program_runs(stage, tmp_path, program):
    stage(FIRST)
    Command(cwd=tmp_path, python=("-P", program)).finish()
