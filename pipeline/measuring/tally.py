"""The list of what a job measures, and the tally that adds it up over all batches. `diff` fills one too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.errors import JobFailed
from pipeline.layers.layer import LayerTally
from pipeline.measuring.differences import Difference, DifferenceTally
from pipeline.measuring.predictions import PredictionTally
from pipeline.measuring.scoring import ScoreTally
from pipeline.measuring.steps import StepTally
from pipeline.metrics.accumulators import (
    AccumulatorGroup,
    Columns,
    Count,
    Counts,
    Keyed,
    columns_at,
    group_texts,
    groups_in,
)
from pipeline.metrics.totals import MetricSet
from pipeline.results.summary import TaskSummary

MOST_GROUPS = 1000
TOO_MANY_GROUPS = (
    f"has more than {MOST_GROUPS:,} different values; group by a column of a few, such as a binned copy of it"
)


@dataclass(frozen=True)
class Measures:
    models: Sequence[str]
    """The baseline first."""
    task: TaskSummary | None
    task_metrics: MetricSet
    user_metrics: MetricSet
    differences: Sequence[Difference]
    group_by: Sequence[str]
    compares_predictions: bool
    """Whether the task's verdict speaks for all of a model's outputs."""
    unit: str | None = None
    """The kept column whose values tell which rows belong together."""

    @property
    def has_labels(self) -> bool:
        """Whether the task scores each model by itself."""
        return any(not metric.relative for metric in self.task_metrics.metrics)


@dataclass(frozen=True)
class Measured:
    """Everything that was measured on one batch."""

    rows: Array
    task_scores: Mapping[str, Columns]
    user_scores: Mapping[str, Columns]
    """This and the field above are keyed by model. Each is empty if the job has no such metrics."""
    differences: Mapping[Difference, Columns]

    def at(self, positions: Array) -> "Measured":
        return Measured(
            self.rows[positions],
            {model: columns_at(columns, positions) for model, columns in self.task_scores.items()},
            {model: columns_at(columns, positions) for model, columns in self.user_scores.items()},
            {difference: columns_at(columns, positions) for difference, columns in self.differences.items()},
        )


class SliceTally(AccumulatorGroup):
    """The figures that are added up for all rows, and again for each slice."""

    def __init__(self, measures: Measures) -> None:
        self._baseline = measures.models[0]
        self.rows = Count("rows")
        self.task = Keyed(lambda model: ScoreTally(measures.task_metrics))
        self.user = Keyed(lambda model: ScoreTally(measures.user_metrics))
        self.differences = Keyed(lambda candidate: Keyed(lambda output: DifferenceTally()))

    def add_measured(self, measured: Measured) -> None:
        self.rows.value += len(measured.rows)
        for tallies, scores in ((self.task, measured.task_scores), (self.user, measured.user_scores)):
            for model, columns in scores.items():
                tallies[model].add_scores(columns, None if model == self._baseline else scores[self._baseline])
        for difference, columns in measured.differences.items():
            self.of_difference(difference).add(columns)

    def of_difference(self, difference: Difference) -> DifferenceTally:
        return self.differences[difference.candidate][difference.output]


class _Slices(Keyed[SliceTally]):
    def merge(self, stored: Mapping[str, Any]) -> None:
        super().merge(stored)
        if len(self.parts) > MOST_GROUPS:
            raise JobFailed(f"a column of --group-by {TOO_MANY_GROUPS}")


class Tally(SliceTally):
    def __init__(self, measures: Measures) -> None:
        super().__init__(measures)
        self.groups = Keyed(lambda column: _Slices(lambda value: SliceTally(measures)))
        self.values = Keyed(lambda model: Keyed(lambda output: Counts()))
        """How many of an output's values are NaN or infinite."""
        self.predictions = Keyed(lambda model: PredictionTally())
        self.steps = Keyed(lambda model: StepTally())
        self.layers = Keyed(lambda candidate: Keyed(LayerTally))

    def add_batch(self, measured: Measured, groups: Mapping[str, pa.Array], labels: Mapping[str, Array]) -> None:
        """`groups` are the columns of `--group-by`. `labels` has each row's class by output, for the examples."""
        self.add_measured(measured)
        for difference, columns in measured.differences.items():
            self.of_difference(difference).offer_examples(measured.rows, columns, labels.get(difference.output))
        for column, values in groups.items():
            for value, positions in groups_in(group_texts(values)):
                self.groups[column][value].add_measured(measured.at(positions))
