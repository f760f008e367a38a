"""A worker group owns workers and the models that they have open, and runs one sweep after another on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from pipeline.execution.local_pool import LocalPool
from pipeline.execution.pool import Pool
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.sizing import needs_of, usable_cores, uses_cuda
from pipeline.execution.small_jobs import is_small
from pipeline.execution.startup import use_one_core
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.execution.worker import Worker
from pipeline.execution.workers import Policy
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.plugins import Plugins
from pipeline.results.plan import Shard

T = TypeVar("T")
U = TypeVar("U")


class WorkerGroup:
    def __init__(self, pool: Pool, options: ExecutionOptions) -> None:
        self._pool = pool
        self._policy = Policy(options.retries, options.shard_timeout, options.start_timeout)

    def begin(self, sweep: Sweep, shards: Iterable[Shard]) -> Scheduler:
        """Starts a sweep, and returns its scheduler to a caller that follows it step by step."""
        self._pool.begin(sweep)
        return Scheduler(self._pool, shards, self._policy)

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """`map` between sweeps, shared among the workers that reach the last one's destination."""
        return self._pool.map(function, items)

    def run(self, sweep: Sweep, shards: Iterable[Shard]) -> SweepTally[Any]:
        scheduler = self.begin(sweep, shards)
        total = sweep.start()
        while not scheduler.finished:
            for _, tally in scheduler.step():
                total.merge(tally)
        return total


@contextmanager
def worker_group(
    options: ExecutionOptions,
    plugins: Plugins,
    sweep: Sweep,
    shards: Sequence[Shard],
    cluster: str | None,
    *,
    may_stay: bool = False,
) -> Iterator[WorkerGroup]:
    """Starts workers that suit the sweep: in this process, on the `cluster`, or on a Ray of its own.

    With `may_stay`, a small sweep runs in this process, unless the options give a number of workers.
    """
    models = sweep.models
    rows = sum(shard.stop - shard.start for shard in shards)
    is_open = may_stay and options.workers is None and cluster is None and not uses_cuda(models)
    with ExitStack() as stack:
        worker = Worker(options)
        with use_one_core():
            if options.workers == 0 or (is_open and is_small(worker, sweep, rows)):
                yield WorkerGroup(LocalPool(worker), options)
                return
        del worker
        from pipeline.execution.ray_pool import RayPool
        from pipeline.execution.ray_session import ray_session

        cores = min(options.workers or usable_cores(), len(shards))
        sent = sum(len(m.file.content or b"") for m in models)
        stack.enter_context(ray_session(cluster, cores, sent))
        pool = RayPool(options, plugins, needs_of(options, sweep), can_grow=cluster is not None)
        stack.callback(pool.close)
        yield WorkerGroup(pool, options)
