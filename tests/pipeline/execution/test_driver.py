"""Whole jobs in this process, under faults of rows, storage and the driver itself."""

import errno
import itertools
import json
import os
import shutil
import signal
import zipfile

import duckdb
import pyarrow.parquet as pq
import pytest

import pipeline
from interpreter import Interpreter
from pipeline import JobFailed, JobRefused
from pipeline.execution.workers import Policy
from pipeline.storage.store import Store
from tests.support.running import ROWS, WEIGHTS


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(Policy, "pause", lambda *_: 0)


def before_writing(monkeypatch, act):
    write = Store.write
    monkeypatch.setattr(Store, "write", lambda store, name, content: (act(name), write(store, name, content)))


def parts(example):
    return {path.name: path.stat().st_ino for path in (example.out / "results").iterdir()}


@pytest.mark.parametrize("keys", [{}, {"batch_size": 3}, {"shard_rows": None}, {"shard_rows": 7, "backend": "auto"}])
def test_results_do_not_depend_on_how_the_work_is_cut(example, keys):
    assert pipeline.run(example.keys(**keys)) == example.assert_complete()


def test_the_summary_states_versions_and_stage_times(example):
    summary = pipeline.run(example.keys())
    assert summary["versions"]["circleval"] == pipeline.__version__
    assert list(summary["seconds"]) == ["prepare", "start", "run", "finish", "total"]
    assert set(summary["worker_seconds"]) == {"read", "bind", "interpret", "evaluate", "write"}
    assert summary["job"]["models"][0]["backend"] == "numpy"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_model_may_be_an_nnpackage(example, zipped):
    package = example.folder / "package"
    (package / "metadata").mkdir(parents=True)
    shutil.copy(example.folder / "net.circle", package)
    (package / "metadata/MANIFEST").write_text(json.dumps({"models": ["net.circle"], "model-types": ["circle"]}))
    if zipped:
        with zipfile.ZipFile(package := example.folder / "package.zip", "w") as archive:
            for name in ("net.circle", "metadata/MANIFEST"):
                archive.write(example.folder / "package" / name, name)
    pipeline.run(example.keys(model=package))
    example.assert_complete()


def test_limits_reach_the_interpreter(example):
    with pytest.raises(JobRefused, match="raise max_tensor_bytes"):
        pipeline.run(example.keys(max_tensor_bytes=8))


def test_bad_rows_stop_the_job_until_the_limit_is_raised(example):
    example.trap("reject", 34, 37, 95)
    for limit, done in ((0, 40), (1, 40), (2, 100)):
        with pytest.raises(JobFailed, match=rf"row 34 \(data.parquet.*a bad sample.*\n.* of the {done} rows so far"):
            pipeline.run(example.keys(max_errors=limit))
        assert example.summary()["status"] == "failed"
    assert pipeline.run(example.keys(max_errors=3))["execution"]["resumed_rows"] == 100
    with pytest.raises(JobFailed, match="row 34"):
        pipeline.run(example.keys())
    example.assert_complete(bad=[34, 37, 95])


def test_a_shard_with_no_good_row_is_finished_and_harms_no_reader(example):
    example.trap("reject", *range(10))
    pipeline.run(example.keys(max_errors=10))
    assert pipeline.run(example.keys(max_errors=10))["execution"]["resumed_rows"] == ROWS
    example.assert_complete(bad=range(10))
    assert duckdb.sql(f"select count(output) from read_parquet('{example.out}/results/*')").fetchall() == [(ROWS - 10,)]


def test_a_job_with_no_good_row_completes_within_its_limit(example):
    example.trap("reject", *range(ROWS))
    assert pipeline.run(example.keys(max_errors=ROWS))["rows"] == {"total": ROWS, "ok": 0, "failed": ROWS}


class Killed(BaseException):
    pass


def test_a_driver_that_dies_at_any_write_is_resumed(example, monkeypatch):
    example.trap("reject", 70)
    for survived in itertools.count():
        keys, writes = example.keys(out=example.folder / str(survived), shard_rows=60, max_errors=1), itertools.count()

        def die(name, writes=writes, survived=survived):
            if next(writes) >= survived:
                raise Killed

        with monkeypatch.context() as patch:
            before_writing(patch, die)
            try:
                pipeline.run(keys)
                break
            except Killed:
                assert not Store(str(keys["out"])).exists("summary.json") or (
                    example.summary(keys["out"])["status"] == "running"
                )
        pipeline.run(keys)
        example.assert_complete(keys["out"], bad=[70])
    assert survived >= 8


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_job_and_finished_shards_stay(example, monkeypatch, number):
    handler = signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
        before_writing(patch, lambda name: name == "results/part-000004.parquet" and signal.raise_signal(number))
        pipeline.run(example.keys())
    assert stop.value.__notes__ == ["40 of 120 rows are done and kept; run the same command again to resume"]
    assert (example.summary()["status"], signal.getsignal(number)) == ("stopped", handler)
    before = parts(example)
    pipeline.run(example.keys(shard_rows=33, batch_size=4))
    assert example.assert_complete()["execution"]["resumed_rows"] == 40
    assert before.items() < parts(example).items()


def test_a_passing_storage_error_costs_a_retry_and_leaves_no_stale_errors(example, monkeypatch):
    def fail_once(name):
        if name == "results/part-000004.parquet" and (example.traps / "44").exists():
            example.release(44)
            raise OSError("connection reset")

    example.trap("reject", 44)
    before_writing(monkeypatch, fail_once)
    assert pipeline.run(example.keys())["execution"]["retries"] == 1
    example.assert_complete()


def test_out_of_memory_is_retried_with_a_smaller_batch(example, monkeypatch):
    def run(interpreter, inputs, run=Interpreter.run):
        if len(inputs["x"]) > 10:
            raise MemoryError
        return run(interpreter, inputs)

    monkeypatch.setattr(Interpreter, "run", run)
    assert pipeline.run(example.keys(shard_rows=40))["execution"]["retries"] == 1
    example.assert_complete()


@pytest.mark.parametrize(("code", "remedy"), [(errno.ENOSPC, "free some space"), (errno.EACCES, "make the folder")])
def test_a_disk_that_stops_taking_writes_is_a_clear_error_and_loses_nothing(example, monkeypatch, code, remedy):
    def sync(_):
        if (example.out / "results/part-000002.parquet").exists():
            raise OSError(code, "")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(JobFailed, match=f"part-000003.parquet in .*: {os.strerror(code)}; {remedy}"):
            pipeline.run(example.keys())
        with pytest.raises(JobRefused, match=remedy):
            pipeline.run(example.keys())
    assert pq.read_table(example.out / "results")["row"].to_pylist() == list(range(30))
    assert example.summary()["status"] != "complete"
    pipeline.run(example.keys())
    example.assert_complete()


def test_a_driver_that_loses_its_claim_writes_no_more(example, monkeypatch):
    def take_over(name):
        if name == "results/part-000001.parquet":
            next(example.out.glob(".claim-*")).unlink()

    before_writing(monkeypatch, take_over)
    with pytest.raises(JobFailed, match="another job took it over"):
        pipeline.run(example.keys())
    assert len(parts(example)) == 2
    assert example.summary()["status"] == "running"


def change_data(example):
    example.x[7, 2] += 1
    example.write_data()


def change_plugin(example):
    with (example.folder / "trap.py").open("a") as file:
        file.write("SCALE = 2\n")


@pytest.mark.parametrize(
    ("change", "keys", "named"),
    [
        (lambda example: example.write_model(WEIGHTS + 1), {}, "the model net changed"),
        (change_data, {}, "in the data, the file changed"),
        (change_plugin, {}, "the module trap changed"),
        (lambda _: None, {"passes": "none"}, 'the option passes changed from its default to "none"'),
        (lambda _: None, {"label": None}, 'the option label changed from "label" to its default'),
    ],
)
def test_a_changed_job_is_refused_by_name_and_the_folder_is_left_alone(example, change, keys, named):
    summary, before = pipeline.run(example.keys()), parts(example)
    change(example)
    with pytest.raises(JobRefused, match=f"{named}.*--overwrite"):
        pipeline.run(example.keys(**keys))
    assert (example.summary(), parts(example)) == (summary, before)


def test_a_job_resumes_after_all_its_files_have_moved(example):
    pipeline.run(example.keys())
    moved = example.folder / "moved"
    shutil.copytree(example.folder, moved, ignore=shutil.ignore_patterns("moved"))
    keys = {
        key: str(example.keys()[key]).replace(str(example.folder), str(moved))
        for key in ("model", "data", "out", "plugin")
    }
    assert pipeline.run(example.keys(**keys))["execution"]["resumed_rows"] == ROWS


def test_overwrite_deletes_what_we_wrote_and_nothing_else(example):
    example.trap("reject", 3)
    pipeline.run(example.keys(max_errors=1, shard_rows=4, passes="none"))
    example.release(3)
    users_files = [example.out / name for name in ("notes.txt", "results/_notes.txt", "errors/part-mine.txt")]
    for path in users_files:
        path.write_text("mine")
    pipeline.run(example.keys(overwrite=True))
    example.assert_complete()
    assert [path.read_text() for path in users_files] == ["mine"] * 3


@pytest.mark.parametrize("name", ["summary.json", "plan.json", "results/part-0.parquet"])
def test_a_folder_with_the_files_of_another_program_is_refused_even_with_overwrite(example, name):
    Store(str(example.out)).write(name, b"{}")
    with pytest.raises(JobRefused, match=f"holds {name}, which no circleval job"):
        pipeline.run(example.keys(overwrite=True))
    assert (example.out / name).read_text() == "{}"


def test_a_folder_of_a_later_format_is_refused(example):
    pipeline.run(example.keys())
    plan = example.out / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"format": 99}))
    with pytest.raises(JobRefused, match="of format 99"):
        pipeline.run(example.keys())


@pytest.mark.parametrize(("folder", "number"), [("out", 1), ("out", 99), ("other", 0)])
def test_a_part_that_was_copied_in_is_refused(example, folder, number):
    for out in ("out", "other"):
        pipeline.run(example.keys(out=example.folder / out, shard_rows=60))
    name = f"results/part-{number:06}.parquet"
    shutil.copy(example.folder / folder / "results/part-000000.parquet", example.out / name)
    with pytest.raises(JobRefused, match=f"{name} is not that shard of this job"):
        pipeline.run(example.keys())
    assert (example.out / name).exists()


def test_missing_and_damaged_parts_are_run_again(example):
    example.trap("reject", 55)
    pipeline.run(example.keys(max_errors=1))
    (example.out / "results/part-000003.parquet").unlink()
    (example.out / "errors/part-000005.parquet").unlink()
    os.truncate(example.out / "results/part-000007.parquet", 100)
    assert pipeline.run(example.keys(max_errors=1))["execution"]["resumed_rows"] == ROWS - 30
    example.assert_complete(bad=[55])


def test_a_backend_that_is_unavailable_is_refused_before_anything_is_deleted(example, monkeypatch):
    def open_backends(name):
        if name != "numpy":
            raise ValueError("this machine has no GPU")
        return []

    pipeline.run(example.keys())
    monkeypatch.setattr("interpreter.runtime.interpreter.open_backends", open_backends)
    with pytest.raises(JobRefused, match="net: this machine has no GPU"):
        pipeline.run(example.keys(backend="cuda", overwrite=True, workers=2))
    example.assert_complete()
