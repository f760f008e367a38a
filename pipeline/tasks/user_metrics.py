"""Users' own metrics: a function of one row's output and label, averaged over the rows."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.errors import JobRefused, cause_of
from pipeline.job.plugins import find_function
from pipeline.metrics.metric import Metric
from pipeline.metrics.totals import MetricSet
from pipeline.predictors.predictor import ModelOutputs, Predicted
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup

USER_COLUMN = "metric_"
"""The prefix of the result column of a user's metric."""


def user_metric(reference: str) -> Metric:
    """Declares the metric for a user's function. It gets the function's name."""
    name = reference.rpartition(":")[2].rpartition(".")[2]
    return Metric(name, name, interval="student", column=USER_COLUMN + name)


@dataclass(frozen=True)
class UserMetrics(Scorer[Any, Any]):
    functions: Mapping[Metric, str]
    read_classes: Callable[[pa.RecordBatch], Array] | None
    has_several_outputs: bool

    @classmethod
    def of(cls, setup: TaskSetup, read_classes: Callable[[pa.RecordBatch], Array] | None) -> Self:
        functions = {}
        for reference in dict.fromkeys(setup.options.metric):
            find_function(reference)
            if (metric := user_metric(reference)) in functions:
                raise JobRefused(f"--metric: two functions are called {metric.key!r}; rename one")
            functions[metric] = reference
        return cls(setup.label, functions, read_classes, len(setup.outputs) > 1)

    @property
    def metrics(self) -> MetricSet:
        return MetricSet(list(self.functions))

    def truth(self, records: pa.RecordBatch, baseline: Predicted[Any]) -> Any:
        if not self.label:
            return [None] * records.num_rows
        if self.read_classes:
            return self.read_classes(records)
        is_numeric = element_dtype(records.schema.field(self.label)) is not None
        return arrays_of(records, self.label) if is_numeric else records[self.label].to_pylist()

    def score(self, predicted: Predicted[Any], truth: Any) -> Scores:
        outputs = self._by_row(predicted.outputs)
        return Scores({str(metric.column): _apply(name, outputs, truth) for metric, name in self.functions.items()})

    def _by_row(self, outputs: ModelOutputs) -> list[Any]:
        tensors = {}
        for key, output in outputs.participant.outputs.items():
            has_batch_axis = output.spec.shape[:1] == (1,) and not output.spec.ragged
            tensors[key] = [row[0] if has_batch_axis else row for row in outputs.values[key]]
        return [dict(zip(tensors, row)) if self.has_several_outputs else row[0] for row in zip(*tensors.values())]


def _apply(reference: str, outputs: Sequence[Any], labels: Any) -> Array:
    function = find_function(reference)
    values = np.empty(len(outputs))
    faults = {}
    for at, (output, label) in enumerate(zip(outputs, labels)):
        try:
            # Copies, because the result columns share these arrays' memory.
            values[at] = float(np.asarray(function(deepcopy(output), deepcopy(label))).item())
        except Exception as error:
            faults[at] = f"the metric {reference} did not give a number: {cause_of(error)}"
    if faults:
        raise RowError(faults)
    return values
