"""Jobs on the test hosts: the digits four times over, with two bad rows, and a gate at which workers can be held."""

import itertools
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from tests.hosts.lab import DASHBOARD, HEAD
from tests.support.running import ROOT
from tests.support.s3 import BUCKET

ROWS, BAD_ROWS, SHARD_ROWS = 2400, [1003, 1603], 100
MODELS = {"run": ["digits_int8.circle"], "compare": ["digits_f32.circle", "digits_int8.circle"]}
# Each row adds a byte to a file of its host, and waits while that is longer than the host allows.
_GATE = """
import os, pathlib, time

def gate(pixels):
    with open("/tmp/arrived", "ab", buffering=0) as file:
        file.write(b".")
        place = file.tell()
    while True:
        try:
            allowed, seconds = map(float, pathlib.Path("/tmp/gate").read_text().split())
        except FileNotFoundError:
            return pixels
        if place <= allowed:
            if place % 100 == 0:  # on a busy machine each sleep costs much more than it asks for
                time.sleep(100 * seconds)
            return pixels
        time.sleep(0.2)

def gate_and_shrink(pixels):
    from PIL import Image
    import numpy

    return numpy.asarray(Image.fromarray(gate(pixels)[..., 0]).resize((8, 8)))[..., None]
"""


def arrived(host):
    return path.stat().st_size if (path := host.disk / "arrived").exists() else 0


def allow(host, rows=float("inf"), seconds_each=0):
    """So many more rows may pass on that host."""
    host.write("gate", f"{arrived(host) + rows} {seconds_each}")


def is_held(host):
    return arrived(host) > float((host.disk / "gate").read_text().split()[0])


def hold(job, workers, rows=SHARD_ROWS):
    """Starts the job, and returns its command once each worker has let so many rows pass and waits."""
    for host in workers:
        allow(host, rows)
    command = job.start()
    command.until(lambda: all(map(is_held, workers)))
    return command


class Jobs:
    def __init__(self, lab):
        self._lab, self._numbers, self._undisturbed = lab, itertools.count(), {}
        digits = pq.read_table(ROOT / "jobs/digits/digits_test.parquet")
        for host in (lab.client, lab.head):
            host.write("home/gate.py", _GATE)
            for name in MODELS["compare"]:
                shutil.copy(ROOT / "jobs/digits" / name, host.disk / "home")
            (host.disk / "data").mkdir()
            for start in range(0, ROWS, len(digits)):
                rows = digits.to_pylist()
                for row in (row - start for row in BAD_ROWS if 0 <= row - start < len(rows)):
                    rows[row]["image"] = None
                pq.write_table(pa.Table.from_pylist(rows, digits.schema), host.disk / f"data/{start:04}.parquet")
        lab.copy("/tmp/data", f"s3://{BUCKET}/data")

    def new(self, way, verb="run", place="s3", *flags):
        """`way` is `submit` or `join`, which is `run --address` on the head; `place` is `s3` or the head's `disk`."""
        root = f"s3://{BUCKET}" if place == "s3" else "/tmp"
        return Job(self._lab, way, verb, f"{root}/data", f"{root}/out/{next(self._numbers)}", flags)

    def check(self, job):
        """That its folder is an undisturbed run's, in one process of the client. Returns its summary."""
        if job.verb not in self._undisturbed:
            alone = Job(self._lab, "alone", job.verb, "/tmp/data", f"/tmp/undisturbed/{job.verb}", ())
            alone.start().finish()
            self._undisturbed[job.verb] = self._lab.client.disk / "undisturbed" / job.verb
        folder, expected = job.folder(), self._undisturbed[job.verb]
        good, bad = (pq.read_table(folder / name)["row"].to_pylist() for name in ("results", "errors"))
        assert (sorted(good + bad), bad) == (list(range(ROWS)), BAD_ROWS)
        for name in ("results", "errors", "classes.parquet", *["layers.parquet"] * (job.verb == "compare")):
            assert _without_times(pq.read_table(folder / name)).equals(_without_times(pq.read_table(expected / name)))
        summary, undisturbed = (json.loads((path / "summary.json").read_text()) for path in (folder, expected))
        assert _findings(summary) == _findings(undisturbed)
        assert summary["status"] == "complete"
        assert summary["models"][0]["metrics"]["top1"] > 0.95
        return summary


def _without_times(table):
    return table.select([name for name in table.column_names if "seconds" not in name])


def _findings(summary):
    return summary["rows"], [model["metrics"] for model in summary["models"]], summary["comparisons"]


class Job:
    def __init__(self, lab, way, verb, data, out, flags):
        self._lab, self.way, self.verb, self.out = lab, way, verb, out
        self.keys = [*MODELS[verb], "--data", data, "--out", out, "--label", "label", "--keep", "id"]
        self.keys += ["--preprocess", "gate:gate", "--shard-rows", SHARD_ROWS, "--max-errors", len(BAD_ROWS)]
        self.keys += ["--layers"] * (verb == "compare") + list(flags)

    def __repr__(self):
        return f"{self.way} {self.verb} {self.out}"

    def start(self, *flags):
        host, command = {
            "submit": (self._lab.client, ["submit", "--address", DASHBOARD, "--wait"]),
            "join": (self._lab.head, [self.verb, "--address", HEAD]),
            "alone": (self._lab.client, [self.verb, "--workers", 0]),
        }[self.way]
        # All hosts share this machine's cores, and Ray's own processes have deadlines to meet.
        return host.start("nice", "circleval", *command, *self.keys, *flags)

    def folder(self):
        """On this machine's disk."""
        if not self.out.startswith("s3://"):
            return self._lab.head.disk / self.out.removeprefix("/tmp/")
        shutil.rmtree(self._lab.client.disk / "fetched", ignore_errors=True)
        self._lab.copy(self.out, "/tmp/fetched")
        return self._lab.client.disk / "fetched"
