"""A task at work on a batch: each model's scores, and by how much a candidate's fall behind the baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.task import Predicted, Task
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Accumulator, Columns, Count, Keyed, Moments, Record, Worst, present
from pipeline.measures.metrics import Metric

_LOSS = "_loss "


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
        self.behind = Worst("_behind", "_is_behind", sketches=("_truth_sketch", "_baseline_sketch", "_sketch"))

    def add(self, columns: Columns) -> None:
        for part in (self.own, self.means, *[self.behind] * ("_behind" in columns)):
            part.add(columns)
        for name in (name for name in columns if name.startswith(_LOSS)):
            loss = present(columns[name])
            self.losses[name.removeprefix(_LOSS)].add({"loss": loss, "lost": loss > 0, "gained": loss < 0})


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
        task, lineup, scored = self.task, self.lineup, dict[str, Columns]()
        predicted = [
            Predicted(index, outputs, cache(partial(lineup.placements, batch, index)), reduced, batch.bound.seconds)
            for index, (outputs, reduced) in enumerate(zip(lineup.calibrated(batch), lineup.reduced(batch)))
        ]
        is_agreement = task.agreement and not task.column
        truth = task.as_truth(predicted[0]) if is_agreement else task.truth(batch.records, predicted[0].placements)
        lineup.write(batch, known := task.truth_columns(truth))
        for name, own in zip(lineup.names, predicted):
            lineup.write(batch, scores := task.score(own, truth), own.predictor)
            against = row_losses(task.metrics, scored[lineup.names[0]], scores) if own.predictor else {}
            scored[name] = {"row": batch.rows, **known, **scores, **against}
        return scored


def is_paired(metric: Metric) -> bool:
    return metric.interval == "student" or (metric.interval == "wilson" and metric.headline)


def row_losses(metrics: Sequence[Metric], baseline: Columns, candidate: Columns) -> Columns:
    """Further columns for a candidate's `ScoreTally`."""
    losses = {}
    for metric in filter(is_paired, metrics):
        a, b = (pa.array(side[str(metric.column)]) for side in (baseline, candidate))
        loss = np.asarray(a, np.float64) - np.asarray(b, np.float64)
        uncounted = np.asarray(a.is_null()) | np.asarray(b.is_null())
        losses[_LOSS + metric.key] = pa.array(loss if metric.better == "higher" else -loss + 0.0, mask=uncounted)
    if "_sketch" in candidate:
        behind = candidate["_error"] - baseline["_error"]
        losses |= {"_behind": behind, "_is_behind": behind > 0, "_baseline_sketch": baseline["_sketch"]}
    return losses
