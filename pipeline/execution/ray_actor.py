"""A worker as a Ray actor. Faults come back as values, so that any exception from Ray means a lost actor."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from pipeline.errors import JobError, JobRefused
from pipeline.execution.pool import Done, Failure, WorkItem
from pipeline.execution.startup import spare_pandas_import, use_one_core
from pipeline.execution.worker import Worker
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.plugins import Plugins
from pipeline.results.parts import ShardOutput
from pipeline.runners.model_file import RECEIVED
from pipeline.version import __version__


class ActorSetup(NamedTuple):
    options: ExecutionOptions
    plugins: Plugins
    version: str
    folder: str
    """The driver's current folder, from which users' code may open its own files."""


class Abilities(NamedTuple):
    """An actor's report on what its node can reach."""

    node: str
    reads: bool
    writes: bool
    batch_rows: int


class Missing(NamedTuple):
    """The models that an actor cannot find on its node, by SHA-256."""

    files: list[str]


class Actor:
    _worker: Worker

    def join(self, setup: ActorSetup, shared: dict[str, Any]) -> Abilities | Missing | Failure:
        """`shared` refers to the `sweep`, which may need the plugins to be unpickled, and to models' content."""
        import ray

        try:
            if not hasattr(self, "_worker"):
                self._start(setup)
            sweep = ray.get(shared.pop("sweep"))
            RECEIVED.update(zip(shared, ray.get(list(shared.values()))))
            if missing := [model.file.sha256 for model in sweep.models if not model.file.is_here]:
                return Missing(missing)
            self._worker.join(sweep)
        except Exception as error:
            return Failure.of(error)
        reads = False
        self._writes = sweep.destination is None or sweep.destination.is_reachable()
        with suppress(OSError, JobError):
            reads = sweep.dataset.is_reachable()
        return Abilities(ray.get_runtime_context().get_node_id(), reads, self._writes, self._worker.batch_rows)

    def _start(self, setup: ActorSetup) -> None:
        if setup.version != __version__:
            raise JobRefused(f"a node has circleval {__version__}; install {setup.version} there too")
        with suppress(OSError):
            os.chdir(setup.folder)
        use_one_core()
        spare_pandas_import()
        setup.plugins.load()
        self._worker = Worker(setup.options)

    def run(self, item: WorkItem) -> Done | ShardOutput | Failure:
        try:
            return self._delivered(item, self._worker.process(item))
        except Exception as error:
            return Failure.of(error)

    def feed(self, item: WorkItem, chunk: bytes, first: bool, last: bool) -> Done | ShardOutput | Failure | None:
        """`run` in steps, on rows that the driver sends as Arrow streams."""
        try:
            if first:
                self._worker.begin(item)
            self._worker.feed(pa.ipc.open_stream(chunk))
            return self._delivered(item, self._worker.finish()) if last else None
        except Exception as error:
            return Failure.of(error)

    def apply(self, function: Callable[[Any], Any], item: Any) -> Any:
        return function(item)

    def _delivered(self, item: WorkItem, output: ShardOutput) -> Done | ShardOutput:
        return Done.after_commit(self._worker.sweep, item, output) if self._writes else output
