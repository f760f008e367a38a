"""Decides whether a job is so small that it would finish in this process before Ray had started."""

import time
from contextlib import suppress

from pipeline.execution.pool import WorkItem
from pipeline.execution.sweep import Sweep
from pipeline.execution.worker import Worker
from pipeline.results.plan import Shard

_RAY_SECONDS = 3.0
"""Starting and stopping it."""
_HOPELESS_WEIGHT_BYTES = 200 << 30
"""Summed over the rows. No core passes through as much in that time, so there is no need to try."""
_TRIAL_SECONDS = 0.05


def is_small(worker: Worker, sweep: Sweep, rows: int) -> bool:
    """Whether the job is so short that starting Ray would cost more than it saves.

    It times a growing number of the first rows, and drops their results. What it compiles stays in the cache, so actors
    do not compile it again.
    """
    if rows * sum(model.file.size for model in sweep.models) > _HOPELESS_WEIGHT_BYTES:
        return False
    if any(invoker.has_long_rows for invoker in sweep.invokers):
        return rows == 1  # a trial would run that row twice
    with suppress(Exception):  # the job meets the same fault, and knows what to do about it
        worker.join(sweep)
        _seconds(worker, count := 1)
        while (seconds := _seconds(worker, count)) < _TRIAL_SECONDS and count < rows:
            count = min(4 * count, rows)
        return seconds * rows / count < _RAY_SECONDS
    return False


def _seconds(worker: Worker, rows: int) -> float:
    since = time.perf_counter()
    worker.process(WorkItem(Shard(0, 0, rows)))
    return time.perf_counter() - since
