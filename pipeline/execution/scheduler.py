"""Hands shards to workers as they become free, until each is committed once. It knows nothing of Ray."""

import heapq
import logging
import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pipeline.errors import JobFailed
from pipeline.execution.pool import Done, Failure, Fault, Pool, WorkItem
from pipeline.execution.workers import Policy, Workers
from pipeline.results.parts import ShardTally
from pipeline.results.plan import Shard

_REVIEW_SECONDS = 0.2
_DURATIONS_KEPT = 101
_SHRINK_STEP = 4

log = logging.getLogger(__name__)


class Scheduler:
    """Call `step` until `finished`. Commits are idempotent, so a shard may safely be run twice at once."""

    def __init__(
        self, pool: Pool, shards: Iterable[Shard], policy: Policy, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._pool = pool
        self._policy = policy
        self._clock = clock
        self.workers = Workers(pool, policy, clock)
        self._queue = sorted(shards)
        """A heap, so that the earliest rows go first."""
        self._paused: list[tuple[float, Shard]] = []
        self._attempts: dict[int, _Attempt] = {}
        self._workers_on: dict[Shard, list[int]] = {}
        self._failures = Counter[Shard]()
        self._durations = deque[float](maxlen=_DURATIONS_KEPT)
        self._shrink = 1
        self._next_review = -math.inf
        self.retries = 0

    @property
    def finished(self) -> bool:
        return not (self._queue or self._paused or self._attempts)

    def step(self) -> list[tuple[Shard, ShardTally]]:
        """Wait a moment for news, and return the shards that were committed, each once.

        Raises:
            JobError: When a shard cannot be done, or no worker can be had.
        """
        if self._clock() >= self._next_review:
            self._review()
        while self._queue and (worker := self.workers.take()) is not None:
            self._assign(worker, heapq.heappop(self._queue))
        committed = []
        for worker, event in self._pool.wait(_REVIEW_SECONDS):
            if worker not in self._attempts:
                self.workers.hear_of_start(worker, event)
            elif isinstance(event, Done):
                committed.append((self._finish(worker), event.tally))
            elif isinstance(event, Failure):
                self._fail(worker, event)
        return committed

    def drop_unstarted(self) -> None:
        """Finish only what has been handed out."""
        self._queue = sorted(shard for shard in self._queue if shard in self._failures)

    def _assign(self, worker: int, shard: Shard) -> None:
        failures = self._failures[shard]
        workers = self._workers_on.setdefault(shard, [])
        # A worker that the kernel kills for its memory only seems lost, so a second failure shrinks the batch too.
        item = WorkItem(shard, bool(failures or workers), self._shrink * _SHRINK_STEP ** max(0, failures - 1))
        workers.append(worker)
        self._attempts[worker] = _Attempt(item, self._clock(), self._shrink)
        self._pool.assign(worker, item)

    def _finish(self, worker: int) -> Shard:
        attempt = self._attempts[worker]
        shard = attempt.item.shard
        self._durations.append(self._clock() - attempt.since)
        self._failures.pop(shard, None)
        for holder in self._workers_on.pop(shard):
            del self._attempts[holder]
            (self.workers.put_back if holder == worker else self.workers.dismiss)(holder)
        return shard

    def _fail(self, worker: int, failure: Failure) -> None:
        attempt = self._attempts.pop(worker)
        shard = attempt.item.shard
        if failure.fault is Fault.FATAL:
            raise JobFailed(f"{shard}: {failure.reason}")
        if failure.fault is Fault.MEMORY:
            self._shrink = max(self._shrink, attempt.job_shrink * _SHRINK_STEP)
        self.workers.hear_of_failure(worker, failure)
        self._failures[shard] += 1
        self._workers_on[shard].remove(worker)
        if self._workers_on[shard]:
            return
        del self._workers_on[shard]
        if (failures := self._failures[shard]) > self._policy.retries:
            raise JobFailed(f"gave up on {shard} after {failures} attempt{'s' * (failures > 1)}: {failure.reason}")
        log.warning("trying %s again: %s", shard, failure.reason)
        self.retries += 1
        heapq.heappush(self._paused, (self._clock() + self._policy.pause(failures), shard))

    def _review(self) -> None:
        """All that depends on the time, and all that takes a look at every worker."""
        now = self._clock()
        limit = self._policy.shard_timeout
        self._next_review = now + _REVIEW_SECONDS
        for worker in [worker for worker, attempt in self._attempts.items() if now - attempt.since > limit]:
            self._fail(worker, Failure(Fault.LOST, f"no result within {limit:g} s (see --shard-timeout)"))
        while self._paused and self._paused[0][0] <= now:
            heapq.heappush(self._queue, heapq.heappop(self._paused)[1])
        overdue = 0 if self._queue else self._double_stragglers(now)
        self.workers.resize(len(self._queue) + len(self._paused) + len(self._attempts) + overdue)

    def _double_stragglers(self, now: float) -> int:
        """Give late shards to a second worker. Returns for how many there was none."""
        if not self._durations:
            return 0
        late = self._policy.late_after(statistics.median(self._durations))
        overdue = 0
        for first, attempt in list(self._attempts.items()):
            shard = attempt.item.shard
            alone = len(self._workers_on[shard]) == 1
            if alone and now - attempt.since > late and self._failures[shard] < self._policy.retries:
                if (second := self.workers.take(away_from=first)) is None:
                    overdue += 1
                else:
                    self._assign(second, shard)
        return overdue


class _Attempt(NamedTuple):
    item: WorkItem
    since: float
    job_shrink: int
