"""A worker as a Ray actor. Faults come back as values, so that any exception from Ray means a lost actor."""

import os
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

import pipeline
from pipeline.errors import JobError, JobRefused
from pipeline.execution.assignment import Assignment
from pipeline.execution.pool import Done, Failure, Task
from pipeline.execution.startup import spare_pandas_import, use_one_core
from pipeline.execution.worker import Destination, Worker
from pipeline.results.parts import ShardOutput


class Briefing(NamedTuple):
    assignment: Assignment
    destination: Destination
    version: str
    folder: str
    """The driver's current folder, from which users' code may open its own files."""


class Abilities(NamedTuple):
    """What an actor found out about its node."""

    node: str
    reads: bool
    writes: bool
    batch_rows: int


class Actor:
    def start(self, briefing: Briefing) -> Abilities | Failure:
        import ray

        try:
            if briefing.version != pipeline.__version__:
                raise JobRefused(f"a node has circleval {pipeline.__version__}; install {briefing.version} there too")
            with suppress(OSError):
                os.chdir(briefing.folder)
            use_one_core()
            spare_pandas_import()
            self._worker, self._destination = Worker(briefing.assignment), briefing.destination
        except Exception as error:
            return Failure.of(error)
        reads, self._writes = False, self._destination.is_reachable()
        with suppress(OSError, JobError):
            reads = briefing.assignment.dataset.is_reachable()
        return Abilities(ray.get_runtime_context().get_node_id(), reads, self._writes, self._worker.batch_rows)

    def run(self, task: Task) -> Done | ShardOutput | Failure:
        try:
            return self._delivered(task, self._worker.process(task))
        except Exception as error:
            return Failure.of(error)

    def feed(self, task: Task, chunk: bytes, first: bool, last: bool) -> Done | ShardOutput | Failure | None:
        """`run` in steps, on rows that the driver sends as Arrow streams."""
        try:
            if first:
                self._worker.begin(task)
            self._worker.feed(pa.ipc.open_stream(chunk))
            return self._delivered(task, self._worker.finish()) if last else None
        except Exception as error:
            return Failure.of(error)

    def _delivered(self, task: Task, output: ShardOutput) -> Done | ShardOutput:
        return self._destination.commit(task, output) if self._writes else output
