"""The pool of `--workers 0` and of small jobs: one worker, in this process, that works while the scheduler waits."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pipeline.execution.pool import Done, Event, Failure, Ready, WorkItem
from pipeline.execution.sweep import Sweep
from pipeline.execution.worker import Worker

T = TypeVar("T")
U = TypeVar("U")


class LocalPool:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._next: tuple[int, WorkItem | None] | None = None

    def begin(self, sweep: Sweep) -> None:
        self._worker.join(sweep)

    def limit(self) -> int:
        return 1

    def spawn(self, worker: int) -> None:
        self._next = worker, None

    def assign(self, worker: int, item: WorkItem) -> None:
        self._next = worker, item

    def dismiss(self, worker: int) -> None:
        self._next = None

    def wait(self, seconds: float) -> Sequence[Event]:
        if self._next is None:
            time.sleep(seconds)
            return []
        worker, item = self._next
        self._next = None
        if item is None:
            return [(worker, Ready("this process"))]
        try:
            return [(worker, Done.after_commit(self._worker.sweep, item, self._worker.process(item)))]
        except Exception as error:
            return [(worker, Failure.of(error))]

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        return map(function, items)

    def why_pending(self) -> str:
        return "the worker in this process has not started"
