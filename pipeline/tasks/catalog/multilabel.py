"""Any number of classes for each row, as the sounds in a clip are."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.arrow.schemas import is_list
from pipeline.errors import JobRefused
from pipeline.labels.class_indices import ClassReader
from pipeline.labels.class_names import ClassNames
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.class_sets import ClassSetStatistics
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.predictors.classes import Classified, ClassSet, marked_classes
from pipeline.predictors.predictor import Predicted
from pipeline.results.layout import CLASSES
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup, is_vector
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_CLEAR_AREA = 0.75
"""Above it, an interval that reaches one half only says that the rows are few."""
_METRICS = (
    Metric("mean_ap", "mean average precision", "rate", interval="bootstrap", headline=True),
    Metric("macro_f1", "F1, macro", "rate", interval="bootstrap"),
    Metric("roc_auc", "ROC AUC, macro", "rate", interval="bootstrap"),
    Metric("classes", "classes that occur", "count"),
)


@dataclass(frozen=True)
class ClassSetScorer(Scorer[Classified, Array]):
    classes: ClassReader
    count: int
    threshold: float
    are_marks: bool
    """Whether a list has a 0 or a 1 for each class, and not the numbers of those that it has."""

    def truth(self, records: pa.RecordBatch, baseline: object = None) -> Array:
        return np.stack(by_row(self._marks, records[self.label].to_pylist()))

    def _marks(self, label: Any) -> Array:
        if label is None or (isinstance(label, list) and None in label):
            raise ValueError("the label is null; a row without classes has an empty list")
        if self.are_marks:
            if len(label) != self.count or not set(label) <= {0, 1}:
                raise ValueError(
                    f"the label is not a 0 or a 1 for each of the {self.count:,} classes, as the first are"
                )
            return np.array(label, bool)
        given = self._split(label) if isinstance(label, str) else np.ravel(label).tolist()
        marks = np.zeros(self.count, bool)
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
        names = []
        knows = self.classes.names.knows
        for group in re.split("[;|]" if re.search(r"[^\d\s,;|\[\]]", text) else r"[;|,\s]", text.strip("[]")):
            parts = [] if not group.strip() else group.split(",")
            while parts:
                count = next((n for n in range(len(parts), 1, -1) if knows(",".join(parts[:n]).strip(" '\""))), 1)
                names.append(",".join(parts[:count]).strip(" '\""))
                parts = parts[count:]
        return names

    def truth_columns(self, truth: Array) -> Columns:
        return {"label": marked_classes(truth)}

    def score(self, predicted: Predicted[Classified], truth: Array) -> Scores:
        """A row's error is the number of wrong classes that score at least as high as its weakest true one."""
        scores = predicted.prediction.scores
        weakest = np.where(truth, scores, np.inf).argmin(axis=1)
        level = np.where(truth.any(axis=1), scores[np.arange(len(scores)), weakest], self.threshold)
        errors = np.count_nonzero((scores >= level[:, None]) & ~truth, axis=1).astype(float)
        return Scores({}, error=errors, focus=np.where(truth.any(axis=1), weakest, scores.argmax(axis=1)))


class ClassSetTotals(Totals):
    def __init__(self, names: ClassNames) -> None:
        self.names = names

    def sanity_failure(self, figures: Figures) -> str | None:
        if not figures["classes"]:
            return "has nothing to find, as no row has a class"
        if math.isnan(figures["mean_ap"]):
            return "gives scores that are NaN"
        if math.isnan(figures["roc_auc"]):
            return "cannot rank a row wrongly, as all rows have the same classes"
        if figures["roc_auc_low"] <= 0.5 and figures["roc_auc"] < _CLEAR_AREA:
            return "ranks the rows no better than chance; check its preprocessing and the labels"
        return None

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        assert isinstance(statistics, ClassSetStatistics)
        return {CLASSES: statistics.class_table(self.names.by_index)}


def _are_marks(labels: pa.Array, count: int) -> bool:
    if not _is_flat_list(labels) or element_dtype(pa.field("", labels.type)) is None:
        return False
    rows = [row for row in labels.to_pylist() if row is not None]
    return 2 * sum(len(row) == count and set(row) <= {0, 1} for row in rows) > len(rows)


def _is_flat_list(labels: pa.Array) -> bool:
    return is_list(labels.type) and not labels.type.value_type.num_fields


def _recognize(setup: TaskSetup) -> str | None:
    output, *others = setup.outputs.values()
    if not setup.label or others or output.last_op != "LOGISTIC" or not is_vector(output):
        return None
    labels = setup.first_labels[setup.label]
    if not _is_flat_list(labels):
        return None
    if _are_marks(labels, output.shape[0]):
        are_sets = not setup.sample.is_one_hot
    else:
        other_lengths = set(labels.value_lengths().to_pylist()) - {None, 1, output.shape[0]}
        are_sets = bool(other_lengths) and not pa.types.is_floating(labels.type.value_type)
    return "the output is a sigmoid for each class, and the labels are sets of classes" if are_sets else None


def _plan(setup: TaskSetup) -> Parts:
    if not setup.outputs_that(is_vector):
        raise JobRefused("multilabel needs an output with one score for each class")
    output = setup.choose_output("the labels are for", is_vector)
    setup.require_of_all(output)
    if output.is_probability or setup.options.threshold is not None:
        threshold = setup.choose_threshold(0.5, "the output is a probability")
    else:
        threshold = 0
        reason = f"the output {output.name!r} is no sigmoid's"
        setup.choices.add("threshold", "a class counts as predicted above the logit 0", reason, announce=True)
    (count,) = output.shape
    classes = setup.class_reader(count, output)
    predictor = ClassSet(output.name, threshold, classes.names, setup.options.top_k)
    if not setup.label:
        return Parts(predictor, None)
    scorer = ClassSetScorer(setup.label, classes, count, threshold, _are_marks(setup.first_labels[setup.label], count))
    setup.try_labels(scorer.truth)
    return Parts(predictor, scorer, MetricSet(_METRICS, partial(ClassSetTotals, classes.names), ClassSetStatistics))


register(
    Task(
        "multilabel",
        _plan,
        MetricSet(_METRICS, statistics=ClassSetStatistics),
        keys=["label_output", "labels_file", "label_offset", "threshold", "top_k"],
        recognize=_recognize,
        suits=lambda setup: bool(setup.outputs_that(lambda output: is_vector(output) and output.is_probability)),
        presentation=Presentation(worst_rows=("Rows whose classes rank worst", "error"), class_rates=["ap", "f1"]),
    )
)
