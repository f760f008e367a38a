"""Times models on the real runtimes, each in a child process and on one thread."""

import itertools
import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from interpreter import ModelError, save
from interpreter.formats.dialect import CIRCLE, TFLITE
from interpreter.ir import Module
from pipeline.metrics.intervals import FEWEST_ROWS, SIGNIFICANCE, student_quantile
from pipeline.profiling.subject import Subject
from pipeline.runners.hosted.files import facts_of, file_for
from pipeline.runners.hosted.host import Row
from pipeline.runners.hosted.process import HostProcess

_MOST_ROUNDS = 40
RUNTIME_FAULTS = (ModelError, ChildProcessError)


class Measured(NamedTuple):
    value: float
    low: float
    high: float
    """The ends of its 95% interval."""

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Measured":
        """Their geometric mean, since noise multiplies a time."""
        logs = [math.log(max(sample, 1e-12)) for sample in samples]
        mean = statistics.fmean(logs)
        spread = student_quantile(len(logs) - 1, SIGNIFICANCE) * statistics.stdev(logs) / math.sqrt(len(logs))
        return cls(*map(math.exp, (mean, mean - spread, mean + spread)))


class Loaded(NamedTuple):
    host: HostProcess
    key: int
    facts: dict[str, Any]
    """The runtime's report on the model: `arena_bytes`, or the operators that it has `delegated`."""

    def clock(self, seconds: float) -> float:
        return float(self.host.call("clock", self.key, seconds))

    def unload(self) -> None:
        self.host.call("unload", self.key)


class Stopwatch:
    """Times one model. Its methods raise `RUNTIME_FAULTS`, after which all models of that runtime are unloaded."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hosts: dict[str, HostProcess] = {}
        self._keys = itertools.count()

    def load(self, subject: Subject) -> Loaded:
        file, suffix = file_for(subject.runtime.name, subject.file, subject.spec, subject.module, subject.graph)
        with file:
            path = Path(file.name)
            if not path.exists():  # a copy, which has lost its name
                path = self._folder / f"model{next(self._keys)}{suffix}"
                with path.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
        facts = facts_of(subject.module, subject.spec.signature, suffix, None, has_state=False)
        return self._load(subject, path, facts._asdict(), subject.made_up_row())

    def load_part(self, subject: Subject, part: Module, row: Row) -> Loaded:
        suffix = CIRCLE.suffix if subject.runtime.name == "onert" else TFLITE.suffix
        save(part, path := self._folder / f"part{suffix}", limits=subject.limits)
        return self._load(subject, path, facts_of(part, None, suffix, None, has_state=False)._asdict(), row)

    def _load(self, subject: Subject, path: Path, facts: dict[str, Any], row: Row) -> Loaded:
        runtime = subject.runtime.name
        if runtime not in self._hosts or self._hosts[runtime].has_ended:
            self._hosts[runtime] = HostProcess(runtime)
        key = next(self._keys)
        return Loaded(self._hosts[runtime], key, self._hosts[runtime].call("load", key, runtime, str(path), facts, row))

    def close(self) -> None:
        for host in self._hosts.values():
            with suppress(OSError):
                host.close()


@contextmanager
def open_stopwatch() -> Iterator[Stopwatch]:
    with tempfile.TemporaryDirectory(prefix="circleval-profile-") as folder:
        stopwatch = Stopwatch(Path(folder))
        try:
            yield stopwatch
        finally:
            stopwatch.close()


def time_in_turns(models: Sequence[Loaded], seconds: float) -> list[list[float]]:
    """Each model's time in each round, within about `seconds` for each. Whatever slows the machine slows all alike."""
    times: list[list[float]] = [[] for _ in models]
    end = time.monotonic() + seconds * len(models)
    for rounds in range(_MOST_ROUNDS):
        if rounds >= FEWEST_ROWS and time.monotonic() > end:
            break
        for model, of_model in zip(models, times):
            of_model.append(model.clock(seconds / _MOST_ROUNDS))
    return times
