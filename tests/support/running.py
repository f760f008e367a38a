"""A small job whose one custom kernel can be made to fail or stall at a chosen row, and the means to run it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interpreter import save
from pipeline.cli import app
from pipeline.storage.store import Store
from tests.support.builder import Builder

ROOT = Path(__file__).resolve().parents[2]
ROWS, SHARD_ROWS, CLASSES = 120, 10, 6
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (CLASSES, 4)).astype(np.float32) * np.float32([0, 1, 1, 1])

# A row's first value is its number plus one. A file NUMBER in the traps folder says what happens at that row.
PLUGIN = """
import json, os, pathlib, time
import numpy as np
from interpreter import register_kernel

TRAPS = pathlib.Path({traps!r})
if disk := os.environ.get("NODE_DISK"):
    os.chdir(disk)

@register_kernel("Trap", batched=True)
def trap(x):
    for row in x[:, 0, 0].astype(int) - 1:
        try:
            what = (TRAPS / str(row)).read_text()
        except FileNotFoundError:
            continue
        facts = dict(pid=os.getpid(), node=os.environ.get("NODE_NAME"), gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
        (TRAPS / f".{{os.getpid()}}").write_text(json.dumps(facts))
        (TRAPS / f".{{os.getpid()}}").rename(TRAPS / f"{{row}}-by-{{os.getpid()}}")
        if what.endswith("once"):
            (TRAPS / str(row)).unlink()
        if what.startswith("crash"):
            os._exit(1)
        if what == "reject":
            raise ValueError("a bad sample")
        while what == "hang once" or (what == "hold" and (TRAPS / str(row)).exists()):
            time.sleep(0.02)
    return x
"""


class Example:
    """The files of the job, in `folder`. Its numbers are small integers, so its float results are exact."""

    def __init__(self, folder):
        self.folder, self.out, self.traps = folder, folder / "out", folder / "traps"
        self.traps.mkdir(parents=True)
        rng = np.random.default_rng(1)
        self.x = np.column_stack([np.arange(ROWS) + 1, rng.integers(-9, 9, (ROWS, 3))]).astype(np.float32)
        self.labels = rng.integers(0, CLASSES, ROWS)
        self.write_data()
        self.write_model()
        (folder / "trap.py").write_text(PLUGIN.format(traps=str(self.traps)))

    def table(self):
        x = pa.FixedSizeListArray.from_arrays(self.x.ravel(), 4)
        return pa.table({"id": [f"n{row}" for row in range(ROWS)], "x": x, "label": self.labels})

    def write_data(self):
        pq.write_table(self.table(), self.folder / "data.parquet", row_group_size=25)

    def write_model(self, weights=WEIGHTS):
        b = Builder()
        x = b.op("CUSTOM", b.input((1, 4), name="x"), code="Trap")
        save(
            b.finish(b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((1, len(weights))))),
            self.folder / "net.circle",
        )

    def keys(self, **changes):
        files = {"model": "net.circle", "data": "data.parquet", "out": "out", "plugin": "trap.py"}
        keys = {key: str(self.folder / name) for key, name in files.items()}
        keys |= {"label": "label", "keep": "id", "backend": "numpy", "shard_rows": SHARD_ROWS, "workers": 0}
        return {key: value for key, value in (keys | changes).items() if value is not None}

    def job_file(self, **changes):
        path = self.folder / "job.toml"
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in self.keys(**changes).items()))
        return str(path)

    def trap(self, what, *rows):
        for row in rows:
            (self.traps / ".draft").write_text(what)
            (self.traps / ".draft").rename(self.traps / str(row))

    def release(self, *rows):
        for row in rows:
            (self.traps / str(row)).unlink()

    def caught(self, row="*"):
        """Who has come to a trap."""
        return [json.loads(path.read_text()) for path in self.traps.glob(f"{row}-by-*")]

    def summary(self, out=None):
        return json.loads(Store(str(out or self.out)).read("summary.json"))

    def assert_complete(self, out=None, bad=()):
        """The folder holds each row once, with the results and metrics that numpy gives."""
        store, summary = Store(str(out or self.out)), self.summary(out)
        good = np.setdiff1d(np.arange(ROWS), bad)
        expected = (self.x @ WEIGHTS.T)[good]
        results = store.read_table("results") if "://" in store.location else pq.read_table(f"{store.location}/results")
        assert results["row"].to_pylist() == good.tolist()
        assert results["id"].to_pylist() == [f"n{row}" for row in good]
        assert results["output"].to_pylist() == expected.tolist()
        assert [row for part in store.parts("errors") for row in store.read_table(part)["row"].to_pylist()] == list(bad)
        assert summary["status"] == "complete"
        assert summary["rows"] == {"total": ROWS, "ok": len(good), "failed": len(bad)}
        assert summary["models"][0]["metrics"]["top1"] == np.mean(expected.argmax(1) == self.labels[good])
        timings = store.read_table("timings.parquet").to_pylist()
        assert sum(row["rows"] for row in timings if row["op"] == "FULLY_CONNECTED") == len(good)
        assert not [name for name in store.files() if name.startswith(".")]
        return summary


def call(capsys, *arguments):
    """The command, in this process: its exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as ended:
        app(list(map(str, arguments)), prog_name="circleval")
    return ended.value.code, *capsys.readouterr()


class Command:
    """The command, in a process of its own that does not outlive the `with`."""

    def __init__(self, *arguments, cwd, env=None, python=("-P", "-m", "pipeline")):
        self._out, self._err = (cwd / f".{name}-{time.monotonic_ns()}" for name in ("stdout", "stderr"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, *python, *map(str, arguments)],
                cwd=cwd,
                env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def until(self, condition):
        """What `condition` gives once it is true. The command must still be running."""

        def checked():
            assert self.process.poll() is None, self.err
            return condition()

        return eventually(checked)

    def finish(self, status=0):
        with self:
            assert self.process.wait(300) == status, self.err
        assert "Traceback" not in self.err
        return self


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def parent_of(pid):
    """A living process's parent, and otherwise None."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None
    return None if state == "Z" else int(parent)


def descendants(pid):
    parents = {int(path.name): parent_of(path.name) for path in Path("/proc").glob("[0-9]*")}
    found = [pid]
    for entry in found:
        found += [child for child, parent in parents.items() if parent == entry]
    return found[1:]
