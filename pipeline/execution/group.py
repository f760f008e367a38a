"""A worker group owns workers and the models that they have open, and runs one sweep after another on them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pipeline.execution.local_pool import LocalPool
from pipeline.execution.pool import Pool
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.sizing import gpus_per_worker, usable_cores
from pipeline.execution.startup import use_one_core
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.execution.workers import Policy
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.plugins import Plugins
from pipeline.models.model import Model
from pipeline.results.plan import Shard


class WorkerGroup:
    def __init__(self, pool: Pool, options: ExecutionOptions) -> None:
        self._pool, self._policy = pool, Policy(options.retries, options.shard_timeout, options.start_timeout)

    def begin(self, sweep: Sweep, shards: Iterable[Shard]) -> Scheduler:
        """For a caller that follows the sweep step by step."""
        self._pool.begin(sweep)
        return Scheduler(self._pool, shards, self._policy)

    def run(self, sweep: Sweep, shards: Iterable[Shard]) -> SweepTally:
        scheduler, total = self.begin(sweep, shards), sweep.start()
        while not scheduler.finished:
            for _, tally in scheduler.step():
                total.merge(tally)
        return total


@contextmanager
def worker_group(
    options: ExecutionOptions, plugins: Plugins, models: Sequence[Model], cluster: str | None, most: int
) -> Iterator[WorkerGroup]:
    """In this process, on the `cluster`, or on a Ray of its own with room for at `most` so many such workers."""
    with ExitStack() as stack:
        if options.workers == 0:
            stack.enter_context(use_one_core())
            yield WorkerGroup(LocalPool(options), options)
            return
        from pipeline.execution.ray_pool import RayPool
        from pipeline.execution.ray_session import ray_session

        cores, sent = min(options.workers or usable_cores(), most), sum(len(m.file.content or b"") for m in models)
        stack.enter_context(ray_session(cluster, cores, sent))
        pool = RayPool(options, plugins, gpus_per_worker(options, models), can_grow=cluster is not None)
        stack.callback(pool.close)
        yield WorkerGroup(pool, options)
