"""Keeps track of a scheduler's workers, and adds or releases them to suit the work that is left."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.errors import JobFailed, JobRefused
from pipeline.execution.pool import Done, Failure, Fault, Pool, Ready

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    """Times are in seconds."""

    retries: int
    shard_timeout: float
    start_timeout: float
    first_pause: float = 0.5
    longest_pause: float = 60.0
    idle_timeout: float = 10.0
    explain_wait_after: float = 15.0
    spare_after: float = 60.0
    never_late_before: float = 3.0
    late_factor: float = 3.0

    def pause(self, failures: int) -> float:
        return min(self.longest_pause, self.first_pause * 2.0 ** min(failures - 1, 32))

    def late_after(self, usual_duration: float) -> float:
        return max(self.never_late_before, self.late_factor * usual_duration)


class Workers:
    """A worker is pending, then idle, busy or resting by turns, until it is dismissed."""

    def __init__(self, pool: Pool, policy: Policy, clock: Callable[[], float]) -> None:
        self._pool = pool
        self._policy = policy
        self._clock = clock
        self._ids = itertools.count()
        self._pending: dict[int, None] = {}
        self._node_of: dict[int, str] = {}
        """Of every worker that has started."""
        self._idle_since: dict[int, float] = {}
        self._resting_until: dict[int, float] = {}
        self._failures_in_a_row = Counter[int]()
        self._failed_starts = 0
        self._next_spawn = self._last_manned = clock()
        self._wait_explained = False
        self.peak = 0
        """The most workers that there were at one time."""

    def __len__(self) -> int:
        return len(self._node_of)

    def take(self, away_from: int | None = None) -> int | None:
        """An idle worker, which is then busy; on another node than `away_from` if there is one."""
        node = None if away_from is None else self._node_of[away_from]
        elsewhere = (worker for worker in reversed(self._idle_since) if self._node_of[worker] != node)
        worker = next(itertools.chain(elsewhere, self._idle_since), None)
        if worker is not None:
            del self._idle_since[worker]
        return worker

    def put_back(self, worker: int) -> None:
        self._failures_in_a_row.pop(worker, None)
        self._idle_since[worker] = self._clock()

    def dismiss(self, worker: int) -> None:
        for table in (self._pending, self._node_of, self._idle_since, self._resting_until, self._failures_in_a_row):
            table.pop(worker, None)
        self._pool.dismiss(worker)

    def hear_of_start(self, worker: int, event: Ready | Done | Failure) -> None:
        if worker not in self._pending:
            return
        if isinstance(event, Ready):
            del self._pending[worker]
            self._node_of[worker] = event.node
            self._failed_starts = 0
            self.peak = max(self.peak, len(self))
            self.put_back(worker)
        elif isinstance(event, Failure):
            self.dismiss(worker)
            self._start_failed(event)

    def hear_of_failure(self, worker: int, failure: Failure) -> None:
        if failure.fault is Fault.PASSING:
            # It rests longer than its shard does, so that a worker with a fault of its own cannot use up the retries.
            self._failures_in_a_row[worker] += 1
            self._resting_until[worker] = self._clock() + 2 * self._policy.pause(self._failures_in_a_row[worker])
            return
        # If the whole node is gone, its idle workers would each cost a shard an attempt before that showed.
        node = self._node_of[worker]
        for member in [worker, *self._idle_since, *self._resting_until]:
            if self._node_of[member] == node:
                self.dismiss(member)

    def resize(self, needed: int) -> None:
        now = self._clock()
        target = min(needed, self._pool.limit())
        # An actor whose node was cut off as it started can stay pending for ever, and a second one need not.
        target += bool(target and not self._node_of and now - self._last_manned > self._policy.spare_after)
        for worker in [worker for worker, until in self._resting_until.items() if until <= now]:
            del self._resting_until[worker]
            self._idle_since[worker] = now
        while self._pending and len(self) + len(self._pending) > target:
            self.dismiss(next(reversed(self._pending)))
        # Idle workers are kept a while, because a straggler or a retry may yet need them.
        for worker, since in list(self._idle_since.items()):
            if len(self) > needed and now - since > self._policy.idle_timeout:
                self.dismiss(worker)
        while now >= self._next_spawn and len(self) + len(self._pending) < target:
            self._pending[worker := next(self._ids)] = None
            self._pool.spawn(worker)
        self._watch_deadline(now)

    def _start_failed(self, failure: Failure) -> None:
        if failure.fault is Fault.FATAL and not self.peak:
            raise JobRefused(failure.reason)
        now = self._clock()
        if now < self._next_spawn:
            return  # workers that were asked for together fail together, and count once
        self._failed_starts += 1
        self._next_spawn = now + self._policy.pause(self._failed_starts)
        if self._failed_starts > self._policy.retries and not self._node_of:
            raise JobFailed(f"no worker could start: {failure.reason}")
        if self._failed_starts == 1:
            log.warning("a worker could not start: %s", failure.reason)

    def _watch_deadline(self, now: float) -> None:
        if self._node_of:
            self._last_manned = now
            self._wait_explained = False
        elif (waited := now - self._last_manned) > self._policy.start_timeout:
            raise JobFailed(
                f"no worker started within {self._policy.start_timeout:g} s (see --start-timeout): "
                f"{self._pool.why_pending()}"
            )
        elif waited > self._policy.explain_wait_after and not self._wait_explained:
            self._wait_explained = True
            log.warning("still waiting for a worker: %s", self._pool.why_pending())
