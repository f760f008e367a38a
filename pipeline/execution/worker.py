"""The work on one shard. The same class runs in an actor and in the driver's own process."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from interpreter import RowError
from pipeline.data.binding import Arrays
from pipeline.errors import JobError
from pipeline.execution.assignment import Assignment
from pipeline.execution.pool import Done, Task
from pipeline.execution.sizing import batch_rows, has_spare_core
from pipeline.location import is_uri, without_secrets
from pipeline.results.claim import lost_claim
from pipeline.results.parts import ERROR_SCHEMA, ShardOutput, commit
from pipeline.results.store import Store
from pipeline.results.timings import KernelTotals
from pipeline.tally import Tally, add_into

_Bound: TypeAlias = tuple[list[Arrays], Tally]

_WARM_UP_ROWS = 8


@dataclass(frozen=True)
class Destination:
    """Where shards are committed, and by what right."""

    location: str
    plan_id: str
    claim: str

    def is_reachable(self) -> bool:
        """Whether this process can write to the very folder that the driver holds, and not only to one of its name."""
        with suppress(OSError, JobError):
            writable = is_uri(self.location) or os.access(self.location, os.W_OK)
            return writable and Store(self.location).exists(self.claim)
        return False

    def commit(self, task: Task, output: ShardOutput) -> Done:
        store, since = Store(self.location), time.perf_counter()
        if not store.exists(self.claim):
            raise lost_claim(store)
        commit(store, self.plan_id, output, repeated=task.repeated)
        return Done(add_into(output.tally, {"seconds": {"write": time.perf_counter() - since}}))


class Worker:
    """Opens the models once. Then for each shard: `begin`, `feed` its rows in order, and `finish`."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.name = assignment, f"{socket.gethostname()}:{os.getpid()}"
        assignment.plugins.load()
        captures = assignment.evaluation.captures
        self._interpreters = [model.open(captures(index)) for index, model in enumerate(assignment.models)]
        self.batch_rows = batch_rows(assignment.job, self._interpreters)
        # Without a core of its own, decoding would only add to the kernels' times. Users' code need not suit threads.
        has_functions = any(model.spec.preprocess for model in assignment.models)
        self._binds_ahead = has_spare_core(assignment.job) and not has_functions
        self._warm = False
        self._work = _ShardWork(0, 0)

    def process(self, task: Task) -> ShardOutput:
        """All three steps, for a worker that can read the data itself."""
        self.begin(task)
        self.feed(read_shard(self.assignment, task, self.batch_rows))
        return self.finish()

    def begin(self, task: Task) -> None:
        self._work = _ShardWork(task.shard.number, task.shard.start, task.shard.stop)

    def feed(self, batches: Iterable[pa.RecordBatch]) -> None:
        """A second thread gets the next batch ready. That hides the network, and decoding if a core is spare."""
        prepared = map(self._prepared, batches)
        with ThreadPoolExecutor(1, "reader") as reader:
            coming = reader.submit(next, prepared, None)
            while True:
                with self._work.timing("read"):
                    ready = coming.result()
                if ready is None:
                    return
                coming = reader.submit(next, prepared, None)
                self._add(*ready)

    def finish(self) -> ShardOutput:
        work, self._work = self._work, _ShardWork(0, 0)
        if work.next_row != work.stop:
            raise JobError(f"the data ended at row {work.next_row}; it has changed since the job was planned")
        source_of = self.assignment.dataset.source_of
        errors = [
            {"row": row, "source": without_secrets(source_of(row)), "reason": without_secrets(reason)}
            for row, reason in sorted(work.failures.items())
        ]
        rows = {"ok": sum(table.num_rows for table in work.results), "failed": len(errors)}
        return ShardOutput(
            work.number,
            pa.concat_tables(work.results) if work.results else None,
            pa.Table.from_pylist(errors, ERROR_SCHEMA) if errors else None,
            work.tally | {"rows": rows, "timings": work.kernels.tally(self.name), "seconds": dict(work.seconds)},
        )

    def _prepared(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, _Bound | RowError | None]:
        try:
            return batch, self.assignment.binding.inputs(batch) if self._binds_ahead else None
        except RowError as error:
            return batch, error

    def _add(self, batch: pa.RecordBatch, bound: _Bound | RowError | None) -> None:
        work = self._work
        rows = np.arange(work.next_row, work.next_row + batch.num_rows)
        work.next_row += batch.num_rows
        # Any stage may turn rows down; the batch then starts over without them.
        while rows.size:
            try:
                if isinstance(bound, RowError):
                    raise bound
                return self._run(batch, rows, bound)
            except RowError as error:
                work.failures |= error.renumbered(rows.tolist()).reasons
                good = np.delete(np.arange(rows.size), error.rows)
                batch, rows, bound = batch.take(good), rows[good], None
        return None

    def _run(self, batch: pa.RecordBatch, rows: np.ndarray, bound: _Bound | None) -> None:
        """Keeps nothing but the time spent unless every stage succeeds."""
        assignment, work = self.assignment, self._work
        with work.timing("bind"):
            inputs, fed = bound or assignment.binding.inputs(batch)
        self._warm_up(inputs)
        with work.timing("interpret"):
            for interpreter in self._interpreters:
                interpreter.reset_timings()
            outputs = [interpreter.run(arrays) for interpreter, arrays in zip(self._interpreters, inputs)]
            timings = [interpreter.timings() for interpreter in self._interpreters]
        with work.timing("evaluate"):
            columns, measured = assignment.evaluation.evaluate(batch, rows, self._interpreters, inputs, outputs)
            kept = assignment.binding.kept(batch, ["row", *columns])
            work.results.append(pa.table({"row": rows, **kept, **columns}))
            add_into(work.tally, {"binding": fed, "evaluation": measured})
        for model, kernels in zip(assignment.models, timings):
            work.kernels.add(model.name, kernels)

    def _warm_up(self, inputs: list[Arrays]) -> None:
        """The first call of a kernel pays for cold caches and untouched memory, which no timing should show."""
        if not self._warm:
            for interpreter, arrays in zip(self._interpreters, inputs):
                interpreter.run({name: rows[:_WARM_UP_ROWS] for name, rows in arrays.items()})
            self._warm = True


@dataclass
class _ShardWork:
    number: int
    next_row: int
    stop: int = 0
    results: list[pa.Table] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    tally: Tally = field(default_factory=dict)
    kernels: KernelTotals = field(default_factory=KernelTotals)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        since = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - since


def read_shard(assignment: Assignment, task: Task, batch_rows: int) -> Iterator[pa.RecordBatch]:
    rows = max(1, min(batch_rows, task.shard.stop - task.shard.start) // task.shrink)
    return assignment.dataset.read(task.shard.start, task.shard.stop, assignment.columns, rows)
