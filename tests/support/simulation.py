"""Workers that exist only as entries on a timeline, for the real scheduler to drive."""

import heapq
import itertools
import math

from pipeline.execution.pool import Done, Ready
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.workers import Policy
from pipeline.results.plan import shards_between


class SimulatedPool:
    """`work(worker, item)` is a generator: it yields the seconds that each step takes, and returns the event."""

    def __init__(self, work=None, *, room=4, wanted=None, start=None):
        self.now, self.room, self.wanted = 0.0, room, wanted
        self.work = work or (lambda worker, item: after(1, Done({})))
        self.start = start or (lambda worker: after(1, Ready(f"node {worker}")))
        self.pending, self.placed, self.tasks = [], set(), []
        self._timeline, self._order = [], itertools.count()

    def limit(self):
        return self.wanted or self.room

    def spawn(self, worker):
        self.pending.append(worker)

    def assign(self, worker, item):
        assert worker in self.placed
        self.tasks.append((worker, item))
        self._schedule(0, worker, self.work(worker, item))

    def dismiss(self, worker):
        """Its item goes on, as that of an actor on a cut-off node would."""
        (self.pending if worker in self.pending else self.placed).remove(worker)

    def wait(self, seconds):
        while self.pending and len(self.placed) < self.room:
            self.placed.add(worker := self.pending.pop(0))
            self._schedule(0, worker, self.start(worker))
        deadline = self.now + seconds
        while self._timeline and self._timeline[0][0] <= deadline:
            self.now, _, worker, steps = heapq.heappop(self._timeline)
            try:
                self._schedule(next(steps), worker, steps)
            except StopIteration as end:
                return [(worker, end.value)]
        self.now = deadline
        return []

    def why_pending(self):
        return "there is no room"

    def scheduler(self, shards, **policy):
        """For a number of shards of ten rows, or a list of shards."""
        shards = shards_between(range(0, 10 * shards + 1, 10)) if isinstance(shards, int) else shards
        policy = {"retries": 3, "shard_timeout": 1000, "start_timeout": 100} | policy
        return Scheduler(self, shards, Policy(**policy), lambda: self.now)

    def _schedule(self, seconds, worker, steps):
        if seconds < math.inf:
            heapq.heappush(self._timeline, (self.now + seconds, next(self._order), worker, steps))


def after(seconds, event):
    yield seconds
    return event
