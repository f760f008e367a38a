"""Chooses the sizes of shards and batches, and the number of workers, where the job does not give them."""

import bisect
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.execution.sweep import Sweep
from pipeline.job.execution_options import ExecutionOptions
from pipeline.runners.model import Model
from pipeline.tensors import row_bytes_of

_WORKER_BYTES = 400 << 20
"""Python with its libraries, the batches under way, and a shard's results."""
_BATCH_BYTES = 16 << 20
_LEAST_BATCH_ROWS = 64
_BATCH_BYTES_FOR_LEAST_ROWS = 64 << 20
"""Each batch costs a few milliseconds of Python, which a larger one spreads over more of the heavy rows."""
_MAX_BATCH_ROWS = 2048
_GPU_BATCH_BYTES = 512 << 20
_MAX_GPU_BATCH_ROWS = 65_536
_GPU_SHARD_FACTOR = 16
_SHARD_BYTES = 256 << 20
_PASSING_DISCOUNT = 4
"""Inputs that are not kept take no memory, and a worker waits for the first batch of every shard."""
_KEPT_COPIES = 2
"""Kept images do not compress, so a part takes as much again while it is written."""
_SHARD_WEIGHT_BYTES = 200 << 30
"""Weights that one shard may pass through, summed over its rows: a stand-in for its running time."""
_MAX_SHARD_ROWS = 65_536
_WORTHWHILE_SHARD_ROWS = 1024
_SHARDS_PER_WORKER = 8
_ACTORS_FOR_A_SHARD = 4096
"""Less than the largest shard divided by this is not worth starting an actor for: 16 light rows, or 1 heavy one."""
_ASSUMED_CLUSTER_CORES = 64
_ASSUMED_CLUSTER_GPUS = 8


def shard_bounds(job: ExecutionOptions, sweep: Sweep) -> list[int]:
    """The first row of each shard, and then the number of rows."""
    bounds = [0]
    for end in sweep.dataset.stages or [sweep.dataset.rows]:
        start = bounds[-1]
        bounds += [start + bound for bound in _bounds(job, sweep, end - start)[1:]]
    return bounds


def _bounds(job: ExecutionOptions, sweep: Sweep, rows: int) -> list[int]:
    if job.shard_rows:
        return [*range(0, rows, job.shard_rows), rows]
    inputs = row_bytes_of(sweep.inputs)
    kept = (head := sweep.dataset.head(sweep.keep)).nbytes // head.num_rows if sweep.keep else 0
    row_bytes = row_bytes_of(sweep.stored) + max(_KEPT_COPIES * kept, inputs // _PASSING_DISCOUNT)
    weights = sum(model.file.size for model in sweep.models)
    steps = max(1, sum(invoker.row_bytes for invoker in sweep.invokers) // inputs)
    row_bytes, weights = row_bytes * steps, weights * steps
    largest = max(1, min(_MAX_SHARD_ROWS, _SHARD_BYTES // row_bytes, _SHARD_WEIGHT_BYTES // weights))
    if uses_cuda(sweep.models):
        largest = largest * _GPU_SHARD_FACTOR
        workers = _ASSUMED_CLUSTER_GPUS if job.address else 1
    else:
        workers = _ASSUMED_CLUSTER_CORES if job.address else usable_cores()
    least = largest // _ACTORS_FOR_A_SHARD if job.workers is None else 1
    workers = workers if job.workers is None else job.workers
    seams = [] if sweep.dataset.stages else sweep.dataset.seams()
    return cut_at_seams(rows, seams, max(least, shard_rows(rows, max(workers, 1), largest)))


def shard_rows(rows: int, workers: int, largest: int) -> int:
    """Several shards for each worker, so that they finish together; fewer where the files would be tiny."""
    worthwhile = min(_WORTHWHILE_SHARD_ROWS, largest // _SHARDS_PER_WORKER + 1)
    shards_per_worker = max(1, min(_SHARDS_PER_WORKER, rows // (workers * worthwhile)))
    size = math.ceil(rows / (workers * shards_per_worker))
    # Rounding up may leave a worker without a shard, as with 5 rows for 4.
    return min(largest, size if math.ceil(rows / size) >= workers else max(size - 1, 1))


def cut_at_seams(rows: int, seams: Sequence[int], size: int) -> list[int]:
    """Even cuts about `size` rows apart, each moved to a seam if one is within a quarter of that."""
    count = math.ceil(rows / size)
    bounds = [0]
    for number in range(1, count):
        even = rows * number // count
        at = bisect.bisect_left(seams, even)
        nearest = min(seams[max(at - 1, 0) : at + 1], key=lambda seam: abs(seam - even), default=even)
        bounds.append(nearest if 4 * count * abs(nearest - even) <= rows - count else even)
    return [*bounds, rows]


def batch_rows(job: ExecutionOptions, sweep: Sweep) -> int:
    """The interpreter slices a batch to fit the cache, so only what enters and leaves it counts here."""
    outputs = (output.spec for invoker in sweep.invokers for output in invoker.outputs)
    specs = [*sweep.inputs, *outputs, *(spec for participant in sweep.participants for spec in participant.captured)]
    budget, most = (
        (_GPU_BATCH_BYTES, _MAX_GPU_BATCH_ROWS) if uses_cuda(sweep.models) else (_BATCH_BYTES, _MAX_BATCH_ROWS)
    )
    row_bytes = row_bytes_of(specs)
    least = min(_LEAST_BATCH_ROWS, _BATCH_BYTES_FOR_LEAST_ROWS // row_bytes)
    return job.batch_size or max(1, least, min(most, budget // row_bytes))


def uses_cuda(models: Sequence[Model]) -> bool:
    return any(model.spec.backend == "cuda" for model in models)


class Needs(NamedTuple):
    """The resources that a worker needs beside its core."""

    gpus: float
    own_bytes: int
    shared_bytes: int
    """Once on a node: the models' files and their packed weights."""

    def room(self, node: Mapping[str, float]) -> int:
        """How many workers a node with these resources holds. Memory is an estimate, and so never rules out one."""
        by_memory = max(1, int(node.get("memory", 0) - self.shared_bytes) // self.own_bytes)
        # A fraction of a GPU cannot be pieced together from two.
        by_gpus = int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-9) if self.gpus else by_memory
        return min(int(node.get("CPU", 0)), by_gpus, by_memory)


def needs_of(job: ExecutionOptions, sweep: Sweep) -> Needs:
    gpus = float(uses_cuda(sweep.models)) if job.gpus_per_worker is None else job.gpus_per_worker
    mapped = sum(model.file.size for model in sweep.models if model.shares_weights)
    files = sum(model.file.size for model in sweep.models)
    # The other backends and runtimes widen weights into memory of their own.
    working = sum(invoker.working_bytes for invoker in sweep.invokers) + sweep.consumer_bytes
    private_bytes = _WORKER_BYTES + 4 * (files - mapped) + working
    return Needs(gpus, private_bytes, files + mapped)


def has_spare_core(job: ExecutionOptions) -> bool:
    """Whether each worker is known to have a second core, which on a cluster it never is."""
    return not job.address and job.workers is not None and 2 * max(job.workers, 1) <= usable_cores()


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in Path("/sys/fs/cgroup", name).read_text().split())
            if quota > 0:
                return max(1, min(cores, quota // period))
    return cores
