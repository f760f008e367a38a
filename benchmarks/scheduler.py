"""What a shard costs the driver, and from that the cluster size at which the driver becomes the limit.

python -m benchmarks.scheduler [--shards N] [--workers N] [--no-ray]

The real scheduler and ledger drive simulated workers, which report a real job's tally. A small job on a real Ray then
shows what Ray's calls add to that.
"""

import argparse
import json
import logging
import pickle
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers import cpu_name
from pipeline.driver.ledger import Ledger
from pipeline.driver.run import execute
from pipeline.execution.pool import Done, Failure, Fault
from pipeline.job.file import as_job
from pipeline.planning.plan import plan_job
from pipeline.results.parts import part_name
from pipeline.storage.store import Store
from tests.support.simulation import SimulatedPool

DIGITS = Path(__file__).parents[1] / "jobs/digits"
JOB = {"model": DIGITS / "digits_int8.circle", "data": DIGITS / "digits_test.parquet", "label": "label"}
SHARD_SECONDS = 5.0
KERNELS = 50
LOSS_RATE = 0.001


def typical_tally() -> dict:
    """A shard's of the digits example, with as many kernels as a mobile network has."""
    with tempfile.TemporaryDirectory() as out:
        execute(as_job(JOB | {"out": out, "workers": 0}))
        tally = json.loads(Store(out).read_footer(part_name("results", 0))[b"circleval"])["tally"]
    [kernels] = tally["timings"].values()
    key, sums = next(iter(kernels.items()))
    return tally | {"timings": {f"{key} {number}": dict(sums) for number in range(KERNELS)}}


def simulate(shards: int, workers: int) -> tuple[float, float]:
    """The driver's CPU seconds for each shard, and the megabytes by which it grew."""
    rng = random.Random(0)
    report = pickle.dumps(typical_tally())

    def work(worker, task):
        yield rng.lognormvariate(0, 0.2) * SHARD_SECONDS
        if rng.random() < LOSS_RATE:
            return Failure(Fault.LOST, "simulated")
        tally = pickle.loads(report)
        return Done(tally | {"timings": {f"worker {worker}": tally["timings"]}})

    memory = peak_megabytes()
    since = time.process_time()
    scheduler = SimulatedPool(work, room=workers).scheduler(shards)
    ledger = Ledger(plan_job(as_job(JOB | {"out": "unused"})).sweep.start())
    while not scheduler.finished:
        for shard, tally in scheduler.step():
            ledger.add(shard.number, tally)
        ledger.progress(shards, len(scheduler.workers), list)
    assert len(ledger.finished) == shards
    return (time.process_time() - since) / shards, peak_megabytes() - memory


def cost_on_ray() -> float:
    """CPU seconds of all the driver's threads for each one-row shard, once the actors run."""
    marks = {}
    with tempfile.TemporaryDirectory() as out:
        job = as_job(JOB | {"out": out, "workers": 2, "shard_rows": 1})
        execute(job, lambda progress: marks.setdefault(progress.rows, time.process_time()))
    first, last = min(rows for rows in marks if rows >= 100), max(marks)
    return (marks[last] - marks[first]) / (last - first)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--no-ray", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("pipeline").setLevel(logging.ERROR)
    simulated, grown = simulate(arguments.shards, arguments.workers)
    print(f"{cpu_name()}\n\n| What | Driver CPU a shard | Shards/s | Workers kept busy by {SHARD_SECONDS:g} s shards |")
    print("|---|--:|--:|--:|")
    costs = {f"{arguments.shards:,} shards on {arguments.workers:,} simulated workers": simulated}
    if not arguments.no_ray:
        costs["600 shards on 2 real actors"] = cost_on_ray()
        costs["both added up"] = sum(costs.values())
    for what, cost in costs.items():
        print(f"| {what} | {cost * 1000:.2f} ms | {1 / cost:,.0f} | {SHARD_SECONDS / cost:,.0f} |")
    print(f"\nThe simulated run added {grown:.0f} MB to the driver's peak memory.")


if __name__ == "__main__":
    main()
