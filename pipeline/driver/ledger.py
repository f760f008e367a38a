"""Keeps track of a job's finished shards, from this run and from earlier ones."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeline.conclusion.conclusion import definitions_of
from pipeline.conclusion.judging import estimate, judge
from pipeline.execution.sweep import SweepTally
from pipeline.measuring.tally import Measures, Tally
from pipeline.report.wording import Wording
from pipeline.results.parts import ShardTally


class FigureSoFar(NamedTuple):
    model: str
    metric: str
    value: float
    low: float
    high: float
    text: str


def figures_so_far(measures: Measures, tally: Tally) -> list[FigureSoFar]:
    """The figures that have an interval: each model's, and each candidate's against the baseline."""
    judged = judge(estimate(measures, tally))
    words = Wording(definitions_of(measures))
    found = []
    for model, figures in (
        *judged.models.items(),
        *((comparison.candidate, comparison.metrics) for comparison in judged.comparisons),
    ):
        for key in words.shown_keys([figures]):
            if interval := words.interval(key, figures):
                low, high = (figures[end] for end in words.metrics[key].ends)
                text = f"{words.title(key)} {words.figure(key, figures[key])} ({interval})"
                found.append(FigureSoFar(model, key, figures[key], low, high, text))
    return found


class Progress(NamedTuple):
    rows: int
    """Finished, good or bad."""
    failed: int
    total: int
    workers: int
    rows_per_second: float | None
    estimates: Callable[[], list[FigureSoFar]]
    """Computes the metrics so far. That takes some time, so it is done only when they are shown."""

    @property
    def seconds_left(self) -> int | None:
        return math.ceil((self.total - self.rows) / self.rows_per_second) if self.rows_per_second else None


@dataclass
class Ledger:
    total: SweepTally[Any]
    finished: set[int] = field(default_factory=set)
    first_bad_shard: int | None = None
    resumed_rows: int = 0
    workers: int = 0
    """The most that this run had at one time."""
    retries: int = 0
    stopped_with: float | None = None
    """If the job stopped before its last row: the rate at which each of its intervals may miss."""
    seconds: dict[str, float] = field(default_factory=dict)
    """How long each stage of this run took."""
    stage_since: float = field(default_factory=time.monotonic)

    @property
    def failed_rows(self) -> int:
        return self.total.rows.counts["failed"]

    @property
    def good_rows(self) -> int:
        return self.total.rows.counts["ok"]

    @property
    def rows(self) -> int:
        return self.total.rows.counts.total()

    def add(self, shard: int, tally: ShardTally) -> None:
        self.finished.add(shard)
        self.total.merge(tally)
        if tally["rows"]["failed"] and (self.first_bad_shard is None or shard < self.first_bad_shard):
            self.first_bad_shard = shard

    def end_stage(self, name: str) -> None:
        now = time.monotonic()
        self.seconds[name] = now - self.stage_since
        self.stage_since = now

    def progress(self, total: int, workers: int, estimates: Callable[[], list[FigureSoFar]]) -> Progress:
        fresh = self.rows - self.resumed_rows
        elapsed = time.monotonic() - self.stage_since
        rate = fresh / elapsed if fresh and elapsed else None
        return Progress(self.rows, self.failed_rows, total, workers, rate, estimates)
