"""A task at work: each model's scores, and how far a candidate's fall behind the baseline's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.task import Predicted, Task
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures import statistics
from pipeline.measures.accumulators import Accumulator, Columns, Count, Keyed, Moments, Record
from pipeline.measures.metrics import Metric


class Losses(Moments):
    """By how much each row scores worse than with the baseline, and in how many it is worse or better at all."""

    def __init__(self, _: str = "") -> None:
        super().__init__("loss")
        self.lost, self.gained = Count("lost"), Count("gained")


class ScoreTally(Record):
    def __init__(self, metrics: Sequence[Metric], own: Accumulator) -> None:
        self.own: Any = own
        self.means = Record(**{metric.key: Moments(metric.column) for metric in metrics if metric.column})
        self.losses = Keyed(Losses)

    def add(self, columns: Columns) -> None:
        self.own.add(columns)
        self.means.add(columns)
        self.losses.add(columns.get("_losses", {}))


@dataclass(frozen=True)
class Scoring(Consumer):
    task: Task
    lineup: Lineup

    @property
    def columns(self) -> list[str]:
        return [self.task.column] if self.task.column else []

    def start(self) -> Keyed[ScoreTally]:
        return Keyed(lambda _: ScoreTally(self.task.metrics, self.task.start()))

    def consume(self, batch: Batch) -> Columns:
        truth, scored = self.task.truth(batch.records), dict[str, Columns]()
        self.lineup.write(batch, known := self.task.truth_columns(truth))
        for index, (name, outputs) in enumerate(zip(self.lineup.names, self.lineup.real(batch))):
            scores = self.task.score(Predicted(index, outputs, partial(self.lineup.placements, batch, index)), truth)
            self.lineup.write(batch, scores, index)
            losses = row_losses(self.task.metrics, next(iter(scored.values())), scores) if index else {}
            scored[name] = {"row": batch.rows, **known, **scores, "_losses": losses}
        return scored


def is_paired(metric: Metric) -> bool:
    return metric.interval == "student" or (metric.interval == "wilson" and metric.headline)


def row_losses(metrics: Sequence[Metric], baseline: Columns, candidate: Columns) -> dict[str, Columns]:
    losses: dict[str, Columns] = {}
    for metric in filter(is_paired, metrics):
        a, b = (pa.array(side[str(metric.column)]) for side in (baseline, candidate))
        counted = np.asarray(a.is_valid()) & np.asarray(b.is_valid())
        ours, theirs = (np.asarray(side.filter(counted), np.float64) for side in (a, b))
        loss = ours - theirs if metric.better == "higher" else theirs - ours
        losses[metric.key] = {"loss": loss, "lost": loss > 0, "gained": loss < 0}
    return losses


def own_figures(metrics: Sequence[Metric], tally: ScoreTally, measured: Mapping[str, float]) -> dict[str, float]:
    """A model's metrics in their declared order: the means from its tally, and the others as `measured`."""
    figures = dict[str, float]()
    for metric in metrics:
        mean: Moments | None = getattr(tally.means, metric.key, None)
        if mean is None or metric.interval is None:
            figures[metric.key] = mean.mean if mean else measured.get(metric.key, math.nan)
        elif metric.interval == "wilson":
            hits = round(mean.sum.over(1))
            figures |= metric.with_interval(mean.mean, statistics.wilson_interval(hits, mean.rows.value))
        else:
            figures |= metric.with_interval(mean.mean, statistics.student_interval(mean))
    return figures


def changes(
    metrics: Sequence[Metric], baseline: Mapping[str, float], candidate: Mapping[str, float], tally: ScoreTally
) -> dict[str, float]:
    """Positive where the candidate, whose `tally` it is, is worse."""
    figures = dict[str, float]()
    for metric in metrics:
        change, losses = metric.change, tally.losses[metric.key]
        lost, gained, rows = losses.lost.value, losses.gained.value, losses.rows.value
        loss = (baseline[metric.key] - candidate[metric.key]) * (1 if metric.better == "higher" else -1)
        if metric.interval == "student":
            figures |= change.with_interval(losses.mean, statistics.student_interval(losses))
        elif is_paired(metric):
            figures |= change.with_interval(losses.mean, statistics.paired_rate_interval(lost, gained, rows))
            chance = statistics.mcnemar_p(lost, gained) if rows else math.nan
            figures |= {"lost": lost, "gained": gained, "mcnemar_p": chance}
        elif metric.interval == "wilson":  # in whole rows, so that a drop of exactly the bound meets it
            rows = getattr(tally.means, metric.key).rows.value
            figures[change.key] = statistics.ratio(np.rint(loss * rows).item(), rows)
        else:
            figures[change.key] = loss + 0.0
    return figures


def verdict_on(headline: Metric, figures: Mapping[str, float]) -> str:
    """Without an interval, nothing can be said but that the outputs differ."""
    low, high = (figures.get(end, math.nan) for end in headline.change.ends)
    if headline.interval == "wilson":
        is_clear = figures["mcnemar_p"] < statistics.SIGNIFICANCE
        low = high = figures[headline.change.key] if is_clear else 0
    return "worse" if low > 0 else "better" if high < 0 else "no significant difference" if low <= high else "different"


METRICS = (
    Metric("lost", "rows that became wrong", "count"),
    Metric("gained", "rows that became right", "count"),
    Metric("mcnemar_p", "McNemar's p", "chance"),
)
