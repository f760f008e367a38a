"""The real scheduler, commit and recovery on a real folder, under seeded faults between any two steps of a commit."""

import math
import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.driver.ledger import Ledger
from pipeline.execution.pool import Done, Failure, Fault
from pipeline.execution.sweep import SweepTally
from pipeline.results.parts import ERROR_SCHEMA, ShardOutput, commit, recover
from pipeline.results.plan import shards_between
from pipeline.storage.store import Store
from tests.support.simulation import SimulatedPool

SCHEDULES, ROWS = 300, 20
SHARDS = shards_between(range(0, ROWS + 1, 4))
BAD = [0, 1, 2, 3, 9, 19]
GOOD = [row for row in range(ROWS) if row not in BAD]


def output_of(shard):
    good, bad = ([row for row in rows if shard.start <= row < shard.stop] for rows in (GOOD, BAD))
    errors = pa.Table.from_pylist([{"row": row} for row in bad], ERROR_SCHEMA)
    tally = {"rows": {"ok": len(good), "failed": len(bad)}, "seconds": {"sum": sum(good)}}
    return ShardOutput(shard.number, pa.table({"row": good}) if good else None, errors if bad else None, tally)


OUTPUTS = list(map(output_of, SHARDS))


class StepRecorder(Store):
    """Turns a commit into its steps, so that other things can happen between them."""

    def __init__(self, store):
        self.store, self.steps = store, []

    def write(self, name, content):
        self.steps.append((f"write {name.split('/')[0]}", lambda: self.store.write(name, content)))

    def delete(self, name):
        self.steps.append(("delete", lambda: self.store.delete(name)))


def faulty_work(store, rng, seen):
    def work(worker, item):
        recorder = StepRecorder(store)
        commit(recorder, "plan", OUTPUTS[item.shard.number], repeated=item.repeated)
        for step, act in [*recorder.steps, ("report", lambda: None)]:
            fault = rng.choice([None] * 20 + [Fault.LOST, Fault.MEMORY, Fault.PASSING, "hang", "stall"])
            seen[step, fault] += 1
            if isinstance(fault, Fault):
                return Failure(fault, "injected")
            # A stalled worker is doubled or given up on, and then wakes and goes on writing.
            yield {"hang": math.inf, "stall": rng.uniform(3, 9)}.get(fault, rng.uniform(0, 0.4))
            act()
        return Done(OUTPUTS[item.shard.number].tally)

    return work


def rows_in(store, folder):
    """As a plain reader sees them: every file in the folder."""
    return [row for name in store.files(folder) for row in store.read_table(name)["row"].to_pylist()]


def run_schedule(store, rng, seen):
    while True:
        ledger = Ledger(SweepTally({}))
        for number, tally in recover(store, "plan", {}):
            ledger.add(number, tally)
        pool = SimulatedPool(faulty_work(store, rng, seen), room=rng.randint(1, 4))
        left = [shard for shard in SHARDS if shard.number not in ledger.finished]
        scheduler, killed_at = pool.scheduler(left, retries=50, shard_timeout=6), rng.expovariate(1 / 8)
        while not scheduler.finished and pool.now < killed_at:
            for shard, tally in scheduler.step():
                ledger.add(shard.number, tally)
        if scheduler.finished:
            for _ in range(50):
                pool.wait(1)
            return ledger
        seen["driver killed"] += 1
        rows = rows_in(store, "results")
        assert len(rows) == len(set(rows))


def test_every_schedule_ends_as_an_undisturbed_run_does(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    seen = Counter()
    for seed in range(SCHEDULES):
        store = Store(str(tmp_path / str(seed)))
        ledger = run_schedule(store, random.Random(seed), seen)
        assert ledger.total.rows.counts == {"ok": len(GOOD), "failed": len(BAD)}, seed
        assert ledger.total.seconds.counts == {"sum": sum(GOOD)}, seed
        assert (rows_in(store, "results"), rows_in(store, "errors")) == (GOOD, BAD), seed
        assert dict(recover(store, "plan", {})) == {output.index: output.tally for output in OUTPUTS}, seed
    assert pq.read_table(f"{store.location}/results")["row"].to_pylist() == GOOD
    for step in ("delete", "write errors", "write results", "report"):
        for fault in (Fault.LOST, Fault.MEMORY, Fault.PASSING, "hang", "stall"):
            assert seen[step, fault], (step, fault)
    assert seen["driver killed"] > SCHEDULES / 2
