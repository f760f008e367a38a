"""One model's scores, added up."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Keyed, Moments, TopRows
from pipeline.metrics.estimates import Losses
from pipeline.metrics.metric import Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet
from pipeline.tasks.scorer import Scores


class ScoreTally(AccumulatorGroup):
    def __init__(self, metric_set: MetricSet) -> None:
        self._metrics = metric_set.metrics
        self.totals = metric_set.start_totals()
        columns = {metric.key: metric.column for metric in self._metrics}
        self.means = Keyed(lambda key: Moments(columns.get(key) or key))
        self.losses = Keyed(lambda _: Losses())
        self.mistakes = TopRows()
        self.behind = TopRows()
        """The rows on which a candidate falls furthest behind the baseline."""

    def add_scores(self, columns: Columns, baseline: Columns | None) -> None:
        """A candidate also gets the `baseline`'s columns for the same rows."""
        self.totals.add(columns)
        for metric in self._metrics:
            if metric.column and metric.column in columns:  # `diff` has only those that were stored
                self.means[metric.key].add(columns)
                if baseline is not None and metric.column in baseline:
                    self.losses[metric.key].add_losses(_losses(metric, baseline[metric.column], columns[metric.column]))

    def offer_mistakes(self, rows: Array, scores: Scores, draw: Callable[[int], Sequence[Sketch]]) -> None:
        if scores.error is not None:
            severity = scores.error if scores.severity is None else scores.severity
            self.mistakes.offer(rows, severity, wrong_rows(scores), scores.classes, draw)


def wrong_rows(scores: Scores) -> Array:
    assert scores.error is not None
    return scores.error > 0 if scores.is_wrong is None else scores.is_wrong


def _losses(metric: Metric, baseline: Array | pa.Array, candidate: Array | pa.Array) -> Array:
    """The candidate's loss in each row where neither score is null."""
    sides = pa.array(baseline), pa.array(candidate)
    before, after = (np.asarray(side, np.float64) for side in sides)
    is_null = np.asarray(sides[0].is_null()) | np.asarray(sides[1].is_null())
    return np.asarray((before - after if metric.better == "higher" else after - before)[~is_null] + 0.0)
