"""The running state of a task's metrics, for those that are more than a mean over rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipeline.metrics.accumulators import AccumulatorGroup, Histogram
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.whole_set import SetStatistics


class Totals(AccumulatorGroup):
    """One model's running totals.

    Each attribute that is an accumulator gets every batch's truth, prediction and scores.
    """

    def figures(self) -> Figures:
        return {}

    def sanity_failure(self, figures: Figures) -> str | None:
        """Why nothing can be concluded from this model, as words that follow its name. It gets all its `figures`."""
        return None

    def warnings(self) -> list[str]:
        return []

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        """This model's rows of further files of the output folder, by the files' names."""
        return {}

    def error_histogram(self) -> Histogram | None:
        return None


@dataclass(frozen=True)
class MetricSet:
    """Metrics, and where they keep their state.

    A metric with a `column` is that column's mean, and needs no more. Any other takes its value from the `Totals`,
    which workers add up as rows go by, or from the `SetStatistics`, which read the stored columns afterwards.
    """

    metrics: Sequence[Metric]
    start_totals: Callable[[], Totals] = Totals
    statistics: type[SetStatistics] | None = None
