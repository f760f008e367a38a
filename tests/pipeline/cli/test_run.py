import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

import pipeline
from pipeline.cli.progress import describe
from pipeline.driver.ledger import Progress
from tests.support.running import ROOT, Command, call


def test_flags_alone_run_a_job_and_end_with_a_summary(example, capsys, monkeypatch):
    monkeypatch.chdir(example.folder)
    flags = "--data data.parquet --out out --label label --keep id --plugin trap --workers 0 --backend numpy"
    status, out, err = call(capsys, "run", "net.circle", *flags.split())
    assert status == 0
    assert f"{example.assert_complete()['models'][0]['metrics']['top1']:.2%}" in out
    assert "FULLY_CONNECTED" in (example.folder / "out/report.html").read_text()
    assert "120 of 120 rows (100%)" in err


def test_json_is_all_that_reaches_standard_output(example, capsys):
    with (example.folder / "trap.py").open("a") as file:
        file.write("print('chatter')\n")
    status, out, err = call(capsys, "run", example.job_file(), "--json", "--shard-rows", 60)
    assert (status, json.loads(out)) == (0, example.assert_complete())
    assert "chatter" in err
    assert len(os.listdir(example.out / "results")) == 2


def test_a_dry_run_prints_shards_and_binding_and_writes_nothing(example, capsys):
    status, out, _ = call(capsys, "run", example.job_file(shard_rows=50), "--dry-run")
    assert status == 0
    assert "120 rows in 3 shards" in out
    assert "x" in out.partition("Inputs of net")[2].split()
    shards = json.loads(call(capsys, "run", example.job_file(shard_rows=50, out=None), "--dry-run", "--json")[1])[
        "shards"
    ]
    assert [(shard["start"], shard["stop"]) for shard in shards] == [(0, 50), (50, 100), (100, 120)]
    assert not example.out.exists()


def test_too_many_bad_rows_exit_with_1_and_those_within_the_limit_with_0(example, capsys):
    example.trap("reject", 17)
    status, out, err = call(capsys, "run", example.job_file())
    assert (status, out) == (1, "")
    assert "error: row 17" in err
    assert call(capsys, "run", example.job_file(), "--max-errors", 1)[0] == 0


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"model": "absent.circle"}, [], "absent.circle: No such file"),
        ({"model": "data.parquet"}, [], "cannot use the model"),
        ({"data": "absent.parquet"}, [], "absent.parquet"),
        ({"plugin": None}, [], "Trap"),
        ({"out": "net.circle"}, [], "cannot use the output folder"),
        ({"out": "nowhere://key:hidden@x"}, [], "cannot write to nowhere://x"),
        ({}, ["--passes", "nonsense"], "nonsense"),
        ({}, ["--batch-size", "0"], "--batch-size should be greater than or equal to 1, not 0"),
        ({}, ["--input", "x"], "--input takes two names"),
        ({"workers": 1}, ["--address", "http://127.0.0.1:8265"], "use `circleval submit`"),
        ({"workers": 1}, ["--address", "head"], "--address takes HOST:PORT"),
    ],
)
def test_a_mistake_is_one_line_and_exit_status_2(example, capsys, keys, flags, message):
    status, out, err = call(capsys, "run", example.job_file(**keys), *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not example.out.exists()


def test_an_address_where_nothing_listens_is_refused(example, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        status, _, err = call(capsys, "run", example.job_file(workers=1, address=address))
    assert status == 2
    assert f"no Ray cluster answers at {address}" in err


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_unmet_requirement_exits_with_3_and_all_results_written(example, capsys, flags):
    status, _, err = call(capsys, "run", example.job_file(require="top1>=0.99"), *flags)
    assert (status, "requirement not met" in err) == (3, True)
    example.assert_complete()
    assert call(capsys, "run", example.job_file(require="top1>=0.01"), *flags)[0] == 0


def test_compare_needs_a_candidate(example, capsys):
    status, _, err = call(capsys, "compare", example.job_file())
    assert (status, "at least one candidate" in err) == (2, True)


def test_the_version(capsys):
    assert call(capsys, "--version") == (0, f"circleval {pipeline.__version__}\n", "")


def test_progress_tells_rows_speed_and_time_left():
    assert describe(Progress(2500, 3, 10_000, 2, 100.0, list)) == (
        "2,500 of 10,000 rows (25%), 3 failed, 100 rows/s, 0:01:15 left, 2 workers"
    )


def test_a_terminal_gets_a_bar(example):
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-m", "pipeline", "run", example.job_file()], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert "120 of 120 rows" in shown.decode()


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [(["--help"], {"numpy", "pyarrow", "ray"}), (["run", "job.toml"], {"ray", "pandas"})],
)
def test_what_is_not_needed_is_not_imported(example, arguments, unneeded):
    example.job_file()
    listing = "import atexit, sys\natexit.register(lambda: print(*sys.modules))\nfrom pipeline.cli import main\nmain()"
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    imported = subprocess.check_output(
        [sys.executable, "-c", listing, *arguments], cwd=example.folder, env=env, text=True
    )
    assert "typer" in imported.split()
    assert not unneeded & set(imported.splitlines()[-1].split())


def test_sigterm_stops_a_kernel_under_way_and_says_how_to_resume(example, capsys):
    example.trap("hold", 55)
    with Command("run", example.job_file(), cwd=example.folder) as first:
        first.until(lambda: example.caught(55))
        status, _, err = call(capsys, "run", example.job_file(), "--overwrite")
        assert (status, f"another job (process {first.process.pid}" in err) == (2, True)
        first.process.terminate()
        first.finish(128 + signal.SIGTERM)
    assert "50 of 120 rows are done and kept; run the same command again to resume" in first.err
