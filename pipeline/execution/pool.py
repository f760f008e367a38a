"""The interface between the scheduler and whatever runs the workers: its requests, and the events that come back."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from pathlib import PurePath
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from interpreter import ModelError
from pipeline.errors import JobError, Outage, cause_of
from pipeline.execution.sweep import Sweep
from pipeline.results.parts import ShardOutput, ShardTally
from pipeline.results.plan import Shard

T = TypeVar("T")
U = TypeVar("U")


class WorkItem(NamedTuple):
    shard: Shard
    repeated: bool = False
    """Whether the shard has been handed out before."""
    shrink: int = 1
    """The batch size is divided by this, after a worker has run out of memory."""

    def batch_rows(self, usual: int) -> int:
        return max(1, min(usual, self.shard.stop - self.shard.start) // self.shrink)


class Ready(NamedTuple):
    node: str


class Done(NamedTuple):
    """The item's shard is committed."""

    tally: ShardTally

    @classmethod
    def after_commit(cls, sweep: Sweep, item: WorkItem, output: ShardOutput) -> "Done":
        if sweep.destination:
            sweep.destination.commit(output, repeated=item.repeated)
        return cls(output.tally)


class Fault(Enum):
    PASSING = "the worker lives, and another attempt may succeed"
    MEMORY = "the worker ran out of memory"
    LOST = "the worker is gone"
    FATAL = "another attempt would end the same way"


class Failure(NamedTuple):
    fault: Fault
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, MemoryError):
            return cls(Fault.MEMORY, "out of memory")
        if isinstance(error, OSError | Outage):
            return cls(Fault.PASSING, " ".join(str(error).split()))
        if isinstance(error, JobError | ModelError):
            return cls(Fault.FATAL, str(error))
        places = [f" ({PurePath(at.filename).name}:{at.lineno})" for at in traceback.extract_tb(error.__traceback__)]
        return cls(Fault.FATAL, cause_of(error) + "".join(places[-1:]))


Event: TypeAlias = tuple[int, Ready | Done | Failure]
"""A worker's id, and how its start or its item ended."""


class Pool(Protocol):
    """Nothing but `wait` blocks. A worker has one item at a time."""

    def begin(self, sweep: Sweep) -> None:
        """Workers are numbered afresh, and those that the last sweep left idle are the first to start."""

    def limit(self) -> int:
        """How many workers are worth asking for now."""

    def spawn(self, worker: int) -> None:
        """Ask for a worker. It may stay pending for ever."""

    def assign(self, worker: int, item: WorkItem) -> None: ...

    def dismiss(self, worker: int) -> None:
        """End a worker in any state. Events of it may still arrive."""

    def wait(self, seconds: float) -> Sequence[Event]:
        """Waits up to `seconds`, and returns the events as soon as there are any."""

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """Runs `function` on the workers once the sweep has ended, and yields the results in order. It blocks too."""

    def why_pending(self) -> str:
        """Why workers that were asked for do not start."""
