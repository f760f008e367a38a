"""From each model's scores to its metrics, to how far a candidate falls behind the baseline, and to the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.evaluation.scoring import ScoreTally, is_paired
from pipeline.evaluation.stored import Pooled
from pipeline.measures import statistics
from pipeline.measures.bootstrap import Pool
from pipeline.measures.metrics import Metric, headline_of

Figures = dict[str, float]

INCONCLUSIVE = "inconclusive"
METRICS = (
    Metric("lost", "rows that became wrong", "count", change_of="top1"),
    Metric("gained", "rows that became right", "count", change_of="top1"),
    Metric("mcnemar_p", "McNemar's p", "chance", change_of="top1"),
)
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class _Standing:
    tally: ScoreTally
    measured: Mapping[str, float]
    replicates: Mapping[str, Array]
    pool: Pool | None

    def value(self, metric: Metric) -> float:
        mean = getattr(self.tally.means, metric.key, None)
        return float(mean.mean if mean else self.measured.get(metric.key, math.nan))


def judge(
    metrics: Sequence[Metric],
    tallies: Mapping[str, ScoreTally],
    measured: Mapping[str, Mapping[str, float]],
    pooled: Pooled | None,
    *,
    draw: bool = True,
) -> tuple[dict[str, Figures], dict[str, Figures]]:
    """Each model's metrics, and each candidate's changes, which are positive where it is worse than the first."""
    pools, standings = pooled.pools if pooled else {}, {}
    weights = pooled.draws.weights() if pooled and pools and draw else None
    for name, tally in tallies.items():
        own = (pools[name].figures() if pools else {}) | dict(measured.get(name, {}))
        standings[name] = _Standing(
            tally, own, {} if weights is None else pools[name].replicates(weights), pools.get(name)
        )
    baseline, *candidates = standings
    own_figures = {
        name: {k: v for m in metrics for k, v in _own(m, each, pooled).items()} for name, each in standings.items()
    }
    return own_figures, {
        name: {k: v for m in metrics for k, v in _change(m, standings[baseline], standings[name], pooled).items()}
        for name in candidates
    }


def _own(metric: Metric, own: _Standing, pooled: Pooled | None) -> Figures:
    value, mean = own.value(metric), getattr(own.tally.means, metric.key, None)
    if metric.interval == "bootstrap":
        low, high = pooled.draws.interval(value, own.replicates.get(metric.key), value) if pooled else (math.nan,) * 2
        return metric.with_interval(value, _within((low, high), 0 if metric.unit == "rate" else -math.inf, metric))
    if metric.interval == "pool":
        return metric.with_interval(value, own.pool.intervals()[metric.key] if own.pool else (math.nan, math.nan))
    if mean and metric.interval == "wilson":
        return metric.with_interval(value, statistics.wilson_interval(round(mean.sum.over(1)), mean.rows.value))
    return (
        metric.with_interval(value, statistics.student_interval(mean))
        if mean and metric.interval
        else {metric.key: value}
    )


def _change(metric: Metric, baseline: _Standing, candidate: _Standing, pooled: Pooled | None) -> Figures:
    change, sign = metric.change, 1 if metric.better == "higher" else -1
    loss = sign * (baseline.value(metric) - candidate.value(metric)) + 0.0
    if metric.interval == "bootstrap":
        ours, theirs = (each.replicates.get(metric.key) for each in (baseline, candidate))
        losses = None if ours is None or theirs is None else ours - theirs
        interval = pooled.draws.interval(loss, losses, baseline.value(metric)) if pooled else (math.nan, math.nan)
        return change.with_interval(loss, _within(interval, -1 if metric.unit == "rate" else -math.inf, metric))
    if metric.interval == "pool":
        found = candidate.pool.intervals(baseline.pool)[metric.key] if candidate.pool else (math.nan, math.nan)
        return change.with_interval(loss, found)
    if metric.column and is_paired(metric):
        paired = candidate.tally.losses[metric.key]
        if metric.interval == "student":
            return change.with_interval(paired.mean, statistics.student_interval(paired))
        lost, gained, rows = paired.lost.value, paired.gained.value, paired.rows.value
        tested = {"lost": lost, "gained": gained, "mcnemar_p": statistics.mcnemar_p(lost, gained) if rows else math.nan}
        return change.with_interval(paired.mean, statistics.paired_rate_interval(lost, gained, rows)) | tested
    if metric.interval == "wilson":  # in whole rows, so that a drop of exactly the bound meets it
        rows = max(each.rows.value for each in vars(candidate.tally.means).values())
        loss = statistics.ratio(np.rint(loss * rows).item(), rows)
    return {} if metric.unit == "count" else {change.key: loss}


def _within(interval: statistics.Interval, least: float, metric: Metric) -> statistics.Interval:
    low, high = np.clip(interval, least, 1 if metric.unit == "rate" else math.inf).tolist()
    return low, high


def verdict_on(metrics: Sequence[Metric], changes: Mapping[str, float]) -> str:
    """By the headline. Without an interval, nothing can be said but that the outputs differ."""
    if any(metric.guards and changes.get(metric.change.ends[0], 0) > 0 for metric in metrics):
        return "worse"
    headline = headline_of(metrics)
    low, high = (changes.get(end, math.nan) for end in headline.change.ends)
    if headline.interval == "wilson" and not math.isnan(low):
        low = high = changes[headline.change.key] if changes["mcnemar_p"] < statistics.SIGNIFICANCE else 0
    return "worse" if low > 0 else "better" if high < 0 else "no significant difference" if low <= high else "different"


def classes_lost(table: pa.Table, rate: str, baseline: str, candidate: str, *, by_rows: bool) -> list[dict[str, Any]]:
    """Those whose `rate` in `classes.parquet` fell most; `by_rows`, those that lost the most rows."""
    rows = table.select(["model", "class", "name", "support", rate]).to_pylist()
    after = {row["class"]: row[rate] or 0.0 for row in rows if row["model"] == candidate}
    lost = [
        {"class": row["class"], "name": row["name"], "support": row["support"], "baseline": row[rate], "candidate": now}
        for row in rows
        if row["model"] == baseline and (now := after.get(row["class"], 0.0)) < (row[rate] or 0)
    ]
    lost.sort(key=lambda each: (each["candidate"] - each["baseline"]) * (each["support"] if by_rows else 1))
    return lost[:_CLASSES_NAMED]
