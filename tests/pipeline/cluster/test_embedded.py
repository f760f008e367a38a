"""The Ray that a job starts for itself."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.loopback import sockets_of
from tests.support.running import ROOT, Command, descendants, eventually, parent_of

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture
def awkward_place(example):
    """A current folder and an environment in which Ray's defaults go wrong."""
    for name in ("pipeline.py", "interpreter.py"):
        (example.folder / name).write_text("raise SystemExit('the wrong module')")
    (long := example.folder / ("long" * 20)).mkdir()
    return {
        "cwd": example.folder,
        "env": {
            "TMPDIR": str(long),
            "HOME": str(example.folder),
            "RAY_ADDRESS": "127.0.0.1:1",
            "RAY_worker_niceness": "0",
        },
    }


def test_it_stays_local_leaves_nothing_after_ctrl_c_and_resumes(example, awkward_place):
    example.trap("hold", 45, 55)
    with Command("run", example.job_file(workers=2), **awkward_place) as first:
        first.until(lambda: example.caught(45) and example.caught(55))
        processes = descendants(first.process.pid)
        sockets = sockets_of([first.process.pid, *processes])
        commands = " ".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in processes)
        ray_folder = Path(commands.partition("--temp_dir=")[2].partition("\0")[0])
        assert not ray_folder.parent.stat().st_mode & 0o077, "others can reach what the actors import"
        first.process.send_signal(signal.SIGINT)
        first.finish(128 + signal.SIGINT)
    assert sockets and all(sockets.values()), sockets
    assert "raylet" in commands
    assert not [line for line in first.err.splitlines() if line.startswith("[")], "Ray's log shows"
    assert "dashboard.py" not in commands, "the API server runs, which asks cloud metadata services"
    assert "40 of 120 rows are done and kept; run the same command again to resume" in first.err
    eventually(lambda: not any(map(parent_of, processes)), seconds=20)
    assert not ray_folder.exists()

    example.release(45, 55)
    example.trap("hang once", 75)
    second = Command("run", example.job_file(workers=1, shard_timeout=3), "--json", **awkward_place).finish()
    assert json.loads(second.out) == example.assert_complete()
    assert "trying rows 70 to 79 again: no result within 3 s" in second.err


def test_the_death_of_an_agent_is_named(example, awkward_place):
    example.trap("hold", 45)
    with Command("run", example.job_file(workers=1), **awkward_place) as job:
        job.until(lambda: example.caught(45))
        processes = descendants(job.process.pid)
        os.kill(next(pid for pid in processes if "Agent" in Path(f"/proc/{pid}/cmdline").read_text()), signal.SIGKILL)
        job.finish(1)
    assert "Ray has died" in job.err
    eventually(lambda: not any(map(parent_of, processes)), seconds=20)


def test_two_sweeps_on_one_actor_open_the_models_once(example, awkward_place):
    program = "import pathlib, pytest; from tests.support import running, sweeping\n"
    program += "example = running.Example(pathlib.Path('own').absolute())\n"
    program += "sweeping.assert_models_open_once(example, pytest.MonkeyPatch(), None, workers=1)"
    Command(program, python=("-P", "-c"), **awkward_place).finish()


@pytest.mark.parametrize(("ray_seconds", "uses_ray"), [(1e9, False), (0, True)])
def test_only_a_job_that_outlasts_its_start_waits_for_ray(awkward_place, ray_seconds, uses_ray):
    job = {"model": f"{ROOT}/jobs/digits/digits_int8.circle", "data": f"{ROOT}/jobs/digits/digits_test.parquet"}
    program = f"import sys, pipeline.execution.small_jobs as small; small._RAY_SECONDS = {ray_seconds}\n"
    program += f"import pipeline; print(pipeline.run({job | {'out': 'out'}})['rows']['ok'], 'ray' in sys.modules)"
    assert Command(program, python=("-P", "-c"), **awkward_place).finish().out.split() == ["600", str(uses_ray)]
