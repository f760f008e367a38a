"""Users' own metrics: a function of one row's output and label, averaged over the rows."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.predictors import Predictor
from pipeline.evaluation.rows import Rows
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task
from pipeline.job.plugins import find_function
from pipeline.measures.accumulators import Columns
from pipeline.measures.metrics import Metric


def user_metric(name: str) -> Metric:
    return Metric(name, name, interval="student", column=f"metric_{name}")


def name_of(reference: str) -> str:
    return reference.rpartition(":")[2].rpartition(".")[2]


@dataclass(frozen=True)
class UserMetrics(Task):
    references: Mapping[str, str]
    """By the functions' names, which are the metrics'."""
    predictors: Sequence[Predictor]
    task: Task | None
    """Whose labels the functions get."""

    @classmethod
    def of(cls, setup: TaskSetup, task: Task | None) -> Self | None:
        references = {}
        for reference in dict.fromkeys(setup.options.metric):
            find_function(reference)
            if (name := name_of(reference)) in references:
                raise JobRefused(f"--metric: two functions are called {name!r}; rename one")
            references[name] = reference
        return cls("", setup.column, references, setup.predictors, task) if references else None

    @property
    def metrics(self) -> list[Metric]:
        return list(map(user_metric, self.references))

    def truth(self, records: pa.RecordBatch, placements: object = None) -> Any:
        if self.task and self.task.class_head:
            return self.task.truth(records, list)
        if not self.column:
            return [None] * records.num_rows
        is_numeric = element_dtype(records.schema.field(self.column)) is not None
        return arrays_of(records, self.column) if is_numeric else records[self.column].to_pylist()

    def score(self, predicted: Predicted, truth: Any) -> Columns:
        outputs = _by_row(self.predictors[predicted.predictor], predicted.outputs, len(self.predictors[0].outputs) > 1)
        return {f"metric_{name}": _apply(reference, outputs, truth) for name, reference in self.references.items()}


def _by_row(predictor: Predictor, real: Mapping[str, Rows], several: bool) -> list[Any]:
    tensors = {
        key: [row[0] if output.spec.shape[:1] == (1,) and not output.spec.ragged else row for row in real[key]]
        for key, output in predictor.outputs.items()
    }
    return [dict(zip(tensors, row)) if several else row[0] for row in zip(*tensors.values())]


def _apply(reference: str, outputs: Sequence[Any], labels: Any) -> Array:
    function, values, faults = find_function(reference), np.empty(len(outputs)), {}
    for at, (output, label) in enumerate(zip(outputs, labels)):
        try:
            # Copies, because the result columns share these arrays' memory.
            values[at] = float(np.asarray(function(deepcopy(output), deepcopy(label))).item())
        except Exception as error:
            faults[at] = f"the metric {reference} did not give a number: {cause_of(error)}"
    if faults:
        raise RowError(faults)
    return values
