"""Any number of classes for each row, as the sounds in a clip are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.arrow.schemas import is_list
from pipeline.data.arrow.tensor_columns import fixed_column
from pipeline.errors import JobRefused
from pipeline.evaluation.labels import Classes
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import by_row, flat, sample_shape
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Record, Worst
from pipeline.measures.label_pool import LabelPool
from pipeline.measures.metrics import Metric
from pipeline.results.layout import CLASSES

_CLEAR_AREA = 0.75
"""Above it, an interval that reaches one half only says that the rows are few."""
_SCHEMA = pa.schema(
    {"model": pa.string(), "class": pa.int64(), "name": pa.string()}
    | dict.fromkeys(("support", "predicted", "correct"), pa.int64())
    | dict.fromkeys(("precision", "recall", "f1", "ap", "roc_auc"), pa.float64())
)


@task("multilabel")
@dataclass(frozen=True)
class Multilabel(Task):
    declared = (
        Metric("mean_ap", "mean average precision", "rate", interval="bootstrap", headline=True),
        Metric("macro_f1", "F1, macro", "rate", interval="bootstrap"),
        Metric("roc_auc", "ROC AUC, macro", "rate", interval="bootstrap"),
        Metric("classes", "classes that occur", "count"),
    )
    keys = ("label_output", "labels_file", "label_offset", "threshold")
    worst_rows = ("Rows whose classes rank worst", "error")
    class_rates, pool = ("ap", "f1"), LabelPool

    classes: Classes
    count: int
    threshold: float
    are_marks: bool
    """Whether a list has a 0 or a 1 for each class, and not the numbers of those that it has."""

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        """A sigmoid for each class, and lists that can be neither one class nor amounts."""
        outputs = list(setup.predictors[0].outputs.values())
        if not setup.column or len(outputs) > 1 or outputs[0].last_op != "LOGISTIC":
            return False
        shape, labels = sample_shape(outputs[0].spec), setup.first_labels[setup.column]
        if len(shape) != 1 or shape[0] < 2 or not is_list(labels.type) or labels.type.value_type.num_fields:
            return False
        if _are_marks(labels, shape[0]):
            return not setup.sample.is_one_hot
        other_lengths = set(labels.value_lengths().to_pylist()) - {None, 1, shape[0]}
        return bool(other_lengths) and not pa.types.is_floating(labels.type.value_type)

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        options, outputs = setup.options, setup.predictors[0].outputs
        vectors = [
            key for key, each in outputs.items() if each.is_numeric and min(sample_shape(each.spec), default=0) > 1
        ]
        keys = (
            [require_output(options.label_output, list(outputs), "--label-output")] if options.label_output else vectors
        )
        if len(keys) > 1:
            raise JobRefused(f"say which output the labels are for with --label-output; there are {listed(keys)}")
        if not keys or len(shape := sample_shape((output := outputs[keys[0]]).spec)) != 1:
            raise JobRefused("multilabel needs an output with one score for each class")
        if options.threshold is None and not output.is_probability:
            setup.notes.append(
                f"the output {keys[0]!r} is no sigmoid's, so a class counts as predicted above the logit 0"
            )
        threshold = 0.5 * output.is_probability if options.threshold is None else options.threshold
        labels = setup.first_labels[setup.column]
        planned = cls(
            keys[0], setup.column, setup.classes(shape[0], output), shape[0], threshold, _are_marks(labels, shape[0])
        )
        try:
            planned.truth(setup.first_labels)
        except RowError as error:
            if len(error.rows) == len(labels):
                raise JobRefused(f"--label {options.label}: {error.reasons[0]}") from None
        return planned

    def truth(self, records: pa.RecordBatch, placements: object = None) -> Array:
        return np.stack(by_row(self._marks, records[self.column].to_pylist()))

    def _marks(self, label: Any) -> Array:
        if label is None or (isinstance(label, list) and None in label):
            raise ValueError("the label is null; a row without classes has an empty list")
        if self.are_marks:
            if len(label) != self.count or not set(label) <= {0, 1}:
                raise ValueError(
                    f"the label is not a 0 or a 1 for each of the {self.count:,} classes, as the first are"
                )
            return np.array(label, bool)
        given, marks = (
            self._split(label) if isinstance(label, str) else np.ravel(label).tolist(),
            np.zeros(self.count, bool),
        )
        try:
            if given and isinstance(given[0], str):
                marks[self.classes.of_names(pa.array(given))] = True
            elif given:
                marks[self.classes.of_numbers(np.array(given))] = True
        except (RowError, TypeError) as error:
            raise ValueError(
                error.reasons[error.rows[0]] if isinstance(error, RowError) else "the label is no list of classes"
            ) from None
        return marks

    def _split(self, text: str) -> Sequence[str]:
        """Some classes have a comma in their name, so the longest run of parts that is a name wins."""
        names, knows = [], self.classes.names.knows
        for group in re.split("[;|]" if re.search(r"[^\d\s,;|\[\]]", text) else r"[;|,\s]", text.strip("[]")):
            parts = [] if not group.strip() else group.split(",")
            while parts:
                count = next((n for n in range(len(parts), 1, -1) if knows(",".join(parts[:n]).strip(" '\""))), 1)
                names.append(",".join(parts[:count]).strip(" '\""))
                parts = parts[count:]
        return names

    def truth_columns(self, truth: Array) -> Columns:
        return {"label": _numbers(truth)}

    def score(self, predicted: Predicted, truth: Array) -> Columns:
        scores = flat(np.asarray(predicted.outputs[self.output], np.float32))
        weakest = np.where(truth, scores, np.inf).argmin(axis=1)
        level = np.where(truth.any(axis=1), scores[np.arange(len(scores)), weakest], self.threshold)
        return {
            "prediction": _numbers(scores > self.threshold),
            "scores": fixed_column(scores),
            "_error": (errors := np.count_nonzero((scores >= level[:, None]) & ~truth, axis=1).astype(float)),
            "_wrong": errors > 0,
            "_channel": np.where(truth.any(axis=1), weakest, scores.argmax(axis=1)),
        }

    def start(self) -> Record:
        return Record(worst=Worst("_error", "_wrong"))

    def doubt(self, tally: Any, figures: Mapping[str, float]) -> str | None:
        if not figures["classes"]:
            return "has nothing to find, as no row has a class"
        if np.isnan(figures["mean_ap"]):
            return "gives scores that are NaN"
        if np.isnan(figures["roc_auc"]):
            return "cannot rank a row wrongly, as all rows have the same classes"
        if figures["roc_auc_low"] <= 0.5 and figures["roc_auc"] < _CLEAR_AREA:
            return "ranks the rows no better than chance; check its preprocessing and the labels"
        return None

    def tables(self, tallies: Mapping[str, Any], pools: Mapping[str, LabelPool]) -> dict[str, pa.Table]:
        names = self.classes.names.by_index
        rows = [
            {"model": model, "name": names.get(own["class"])} | own for model in pools for own in pools[model].per_class
        ]
        return {CLASSES: pa.Table.from_pylist(rows, _SCHEMA)}


def _are_marks(labels: pa.Array, count: int) -> bool:
    if (
        not is_list(labels.type)
        or labels.type.value_type.num_fields
        or element_dtype(pa.field("", labels.type)) is None
    ):
        return False
    rows = [row for row in labels.to_pylist() if row is not None]
    return 2 * sum(len(row) == count and set(row) <= {0, 1} for row in rows) > len(rows)


def _numbers(marks: Array) -> pa.Array:
    offsets = np.append(0, np.count_nonzero(marks, axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, np.nonzero(marks)[1].astype(np.int32))
