"""Jobs of one and two actors in steady state, against one and two bare interpreters. For Linux.

python -m benchmarks.steady MODELS_FOLDER [--only TEXT] [--seconds S]

A virtual machine's speed drifts by more than the differences that are sought. So all four take turns of a quarter of a
second, and a job's processes are frozen between its turns.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.pipeline import COMMAND, write_random_data
from interpreter import Interpreter
from tests.support.running import ROOT, descendants

CONVOLUTIONAL = ("kws_int8", "resnet8_int8", "resnet8_f32", "vww_f32", "vww_int8", "mobilenet_v2_224_uint8")
_TURN_SECONDS = 0.25
_FILE_BYTES = 64 << 20
_SHARDS = 8
_FEW_ROWS = 1024


class Job:
    """The real command, with a clock that runs only during its turns."""

    def __init__(self, driver: subprocess.Popen[str], out: Path, rows: int) -> None:
        self._driver = driver
        self._out = out
        self._rows = rows
        self._parts: dict[Path, tuple[str, float, int]] = {}
        self._processes, self._switches = [os.pidfd_open(driver.pid)], list[float]()  # a bare id may be used again

    def start(self, workers: int) -> None:
        """Let it run until each actor has committed a shard."""
        while len(self._commits()) < workers:
            time.sleep(0.02)
        for pid in descendants(self._driver.pid):
            with suppress(ProcessLookupError):
                self._processes.append(os.pidfd_open(pid))
        self.signal(signal.SIGSTOP)

    @property
    def is_done(self) -> bool:
        return sum(rows for of_worker in self._commits().values() for _, rows in of_worker) == self._rows

    def take_turn(self) -> None:
        self._switches.append(time.time())
        self.signal(signal.SIGCONT)
        time.sleep(_TURN_SECONDS)
        self.signal(signal.SIGSTOP)
        self._switches.append(time.time())

    def rate(self) -> float:
        """Rows a second of all its actors, each from its first commit in a turn to its last."""
        clock = np.cumsum([0, *np.diff(self._switches) * (np.arange(len(self._switches) - 1) % 2 == 0)])
        total = 0.0
        for of_worker in self._commits().values():
            times, rows = zip(*sorted(commit for commit in of_worker if commit[0] > self._switches[0]))
            total += sum(rows[1:]) / np.ptp(np.interp(times, self._switches, clock))
        return total

    def signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(process, number)

    def _commits(self) -> dict[str, list[tuple[float, int]]]:
        """For each actor, the time and the rows of its shards."""
        if self._driver.poll():
            sys.exit(f"a job ended with status {self._driver.returncode}: {self._driver.communicate()[1]}")
        for part in set(self._out.glob("results/*")) - set(self._parts):
            metadata = pq.read_metadata(part)
            [worker] = json.loads(metadata.metadata[b"circleval"])["tally"]["timings"]
            self._parts[part] = worker, part.stat().st_mtime, metadata.num_rows
        commits = defaultdict(list)
        for worker, when, rows in self._parts.values():
            commits[worker].append((when, rows))
        return commits


@contextmanager
def started(model: Path, data: Path, workers: int, rows: int) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--data", str(data), "--out", out, "--workers", str(workers), "--limit", str(rows)]
        if rows < workers * _SHARDS * _FEW_ROWS:  # a job this short would give an actor one shard, and so no rate
            flags += "--shard-rows", str(rows // (workers * _SHARDS))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen([*COMMAND, "run", model, *flags], cwd=ROOT, text=True, **quiet) as driver:
            job = Job(driver, Path(out), rows)
            try:
                job.start(workers)
                yield job
            finally:
                job.signal(signal.SIGCONT)
                driver.wait()


def bare_runner(model: Path) -> peers.Runner:
    """Its calls are short against a turn."""
    interpreter = Interpreter(model)
    trial = peers.race({"": peers.circleval(interpreter, peers.random_rows(interpreter.inputs, 16))}, 0.1)[""]
    return peers.circleval(interpreter, peers.random_rows(interpreter.inputs, max(round(trial / 20), 12)))


def measure(model: Path, suffix: str, seconds: float) -> list[float]:
    """Rows a second of one bare interpreter, of two, of one actor and of two."""
    runners = [bare_runner(model), bare_runner(model)]
    rows = round(runners[0].rate(0.5) * seconds)
    bare = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as second, ExitStack() as stack:
        [spec] = Interpreter(model).inputs
        first = Path(folder, f"0.{suffix}")
        file_rows = _FILE_BYTES // (math.prod(spec.shape) * spec.dtype.itemsize)
        write_random_data(first, spec, file_rows)
        for number in range(1, 2 * rows // file_rows + 1):
            os.link(first, first.with_stem(str(number)))
        jobs = [stack.enter_context(started(model, Path(folder), workers, workers * rows)) for workers in (1, 2)]
        while unfinished := [job for job in jobs if not job.is_done]:
            # Generated code runs without the GIL, so two threads do as well as two processes.
            alone = runners[0].rate(_TURN_SECONDS)
            beside = second.submit(runners[1].rate, _TURN_SECONDS)
            bare.append([alone, runners[0].rate(_TURN_SECONDS) + beside.result()])
            for job in unfinished:
                job.take_turn()
        return [*np.mean(bare, axis=0), *(job.rate() for job in jobs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", default="", help="the models whose names hold this text")
    parser.add_argument("--seconds", type=float, default=7.0, help="of work for each actor")
    arguments = parser.parse_args()
    threadpool_limits(1)
    print(f"{peers.cpu_name()}\n")
    print("| Model | Data | bare rows/s | one actor, of that | two actors, times one | two bare, times one |")
    print("|---|---|--:|--:|--:|--:|")
    for name in (name for name in CONVOLUTIONAL if arguments.only in name):
        for kind in ("Parquet", "Arrow"):
            model = arguments.models.absolute() / f"{name}.tflite"
            bare, two_bare, one, two = measure(model, kind.lower(), arguments.seconds)
            cells = f"{bare:,.0f} | {one / bare:.0%} | {two / one:.2f} | {two_bare / bare:.2f}"
            print(f"| `{name}` | {kind} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
