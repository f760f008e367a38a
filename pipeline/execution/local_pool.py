"""The pool of `--workers 0`: one worker, in this process, that works while the scheduler waits."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.execution.assignment import Assignment
from pipeline.execution.pool import Event, Failure, Ready, Task
from pipeline.execution.startup import use_one_core
from pipeline.execution.worker import Destination, Worker


class LocalPool:
    def __init__(self, assignment: Assignment, destination: Destination) -> None:
        self._worker, self._destination = Worker(assignment), destination
        self._next: tuple[int, Task | None] | None = None

    def limit(self) -> int:
        return 1

    def spawn(self, worker: int) -> None:
        self._next = worker, None

    def assign(self, worker: int, task: Task) -> None:
        self._next = worker, task

    def dismiss(self, worker: int) -> None:
        self._next = None

    def wait(self, seconds: float) -> Sequence[Event]:
        if self._next is None:
            time.sleep(seconds)
            return []
        (worker, task), self._next = self._next, None
        if task is None:
            return [(worker, Ready("this process"))]
        try:
            return [(worker, self._destination.commit(task, self._worker.process(task)))]
        except Exception as error:
            return [(worker, Failure.of(error))]

    def why_pending(self) -> str:
        return "the worker in this process has not started"


@contextmanager
def local_pool(assignment: Assignment, destination: Destination) -> Iterator[LocalPool]:
    with use_one_core():
        yield LocalPool(assignment, destination)
