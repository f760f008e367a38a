"""Users' own metrics: a function of one row's output and label, averaged over the rows."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.binding import Arrays
from pipeline.data.columns import arrays_of, element_dtype
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.contenders import Contender
from pipeline.evaluation.result_columns import ResultColumns
from pipeline.evaluation.rows import Rows, moments
from pipeline.evaluation.statistics import mean_with_interval
from pipeline.job.spec import Job
from pipeline.plugins import find_function
from pipeline.tally import Tally


@dataclass(frozen=True)
class UserMetrics:
    references: Mapping[str, str]
    """By the functions' names, which are the metrics'."""
    label: str | None

    @classmethod
    def of(cls, job: Job, dataset: DataSet) -> Self:
        references = {}
        for reference in dict.fromkeys(job.metric):
            find_function(reference)
            name = reference.rpartition(":")[2].rpartition(".")[2]
            if name in references:
                raise JobRefused(f"--metric: two functions are called {name!r}; rename one")
            references[name] = reference
        return cls(references, dataset.loaded(job.label) if job.label else None)

    def measure(
        self,
        columns: ResultColumns,
        contenders: Sequence[Contender],
        real: Sequence[Arrays],
        batch: pa.RecordBatch,
        truth: Rows | None,
    ) -> Tally:
        labels = self._stored_labels(batch) if truth is None else truth
        outputs = [_by_row(each, own, len(contenders[0].outputs) > 1) for each, own in zip(contenders, real)]
        tally: Tally = {}
        for name, reference in self.references.items():
            values = [_apply(reference, own, labels) for own in outputs]
            for index, (contender, own) in enumerate(zip(contenders, values)):
                columns.add({f"metric_{name}": pa.array(own)}, index)
                paired = moments(values[0] - own) if index else {}
                tally.setdefault(contender.name, {})[name] = {"own": moments(own), "paired": paired}
        return tally

    def _stored_labels(self, batch: pa.RecordBatch) -> Any:
        if self.label is None:
            return [None] * batch.num_rows
        is_numeric = element_dtype(batch.schema.field(self.label)) is not None
        return arrays_of(batch, self.label) if is_numeric else batch[self.label].to_pylist()

    def metrics(self, tally: Tally, contender: str) -> dict[str, float]:
        return self._means(tally.get(contender, {}), "own", "")

    def contrast(self, tally: Tally, candidate: str) -> dict[str, float]:
        return self._means(tally.get(candidate, {}), "paired", "_drop")

    def _means(self, tally: Tally, part: str, suffix: str) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name in self.references:
            metrics |= mean_with_interval(name + suffix, tally.get(name, {}).get(part, {}))
        return metrics


def _by_row(contender: Contender, real: Arrays, several: bool) -> list[Any]:
    tensors = {
        key: [row[0] if output.spec.shape[:1] == (1,) and not output.spec.ragged else row for row in real[key]]
        for key, output in contender.outputs.items()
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
