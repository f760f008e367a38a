"""One class for each row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.data.arrow.schemas import is_text
from pipeline.errors import JobRefused
from pipeline.labels.class_indices import ClassReader
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.classes import ClassStatistics
from pipeline.metrics.confusion import NO_CLASS, Confusion
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.predictors.classes import Classified, OneClass, class_columns
from pipeline.predictors.heads import Head, head_of
from pipeline.predictors.predictor import Predicted
from pipeline.results.layout import CLASSES, CONFUSION
from pipeline.runners.outputs import Output
from pipeline.tasks.embeddings import why_labels_name_groups
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import NEEDS_THRESHOLD, TaskSetup, is_vector
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import alike, flat

_MACRO = (
    Metric("macro_precision", "precision, macro", "rate"),
    Metric("macro_recall", "recall, macro", "rate"),
    Metric("macro_f1", "F1, macro", "rate", interval="bootstrap"),
)
_AUC = Metric("roc_auc", "ROC AUC", "rate", interval="bootstrap")
_MOST_CLASSES_SORTED_AS_TEXT = 1 << 16


def top_metric(k: int, classes: int | None = None) -> Metric:
    """The metric of the top `k`. It is hidden if there are so few classes that every row meets it."""
    column = "correct" if k == 1 else f"in_top{k}"
    shown = k < (classes or math.inf)
    return Metric(
        f"top{k}", f"top-{k} accuracy", "rate", interval="wilson", column=column, headline=k == 1, shown=shown
    )


@dataclass(frozen=True)
class ClassScorer(Scorer[Classified, Array]):
    classes: ClassReader
    head: Head
    tops: Sequence[int]

    def truth(self, records: pa.RecordBatch, baseline: object = None) -> Array:
        if is_text(records.schema.field(self.label).type):
            return self.classes.of_names(records[self.label])
        labels = np.empty(records.num_rows, np.int64)
        for positions, (given,) in alike(arrays_of(records, self.label)):
            try:
                labels[positions] = self._indices(flat(given))
            except RowError as error:
                raise error.renumbered(positions.tolist()) from None
        return labels

    def _indices(self, given: Array) -> Array:
        width = given.shape[1]
        count = self.classes.count
        if width == 1:
            return self.classes.of_numbers(given[:, 0])
        if count is None or width + self.classes.offset == count:
            return self.classes.of_one_hot(given)
        remedy = "give --label-offset 1 for a background class" if width + 1 == count else "it must be one class"
        reason = f"the label has {width:,} values, and the model {count:,} classes; {remedy}"
        raise RowError(dict.fromkeys(range(len(given)), reason))

    def truth_columns(self, truth: Array) -> Columns:
        return class_columns("label", truth, self.classes.names)

    def score(self, predicted: Predicted[Classified], truth: Array) -> Scores:
        prediction = predicted.prediction
        ranks = self._ranks(prediction, truth)
        return Scores(
            {"correct": prediction.classes == truth},
            {f"in_top{k}": ranks < k for k in self.tops},
            error=np.log1p(np.minimum(ranks, prediction.scores.shape[1])),
            severity=self._confidence(prediction),
            classes={"label": truth, "prediction": prediction.classes},
            focus=truth * (self.head.kind == "scores"),
        )

    def _ranks(self, prediction: Classified, truth: Array) -> Array:
        """How many classes come before the true one."""
        ranks = np.where(prediction.classes == NO_CLASS, np.inf, prediction.classes != truth)
        if self.head.kind == "scores":
            wrong = np.flatnonzero(ranks == 1)
            scores = prediction.scores[wrong]
            true_score = np.take_along_axis(scores, truth[wrong, None], axis=1)
            is_earlier = np.arange(scores.shape[1]) < truth[wrong, None]
            ranks[wrong] = np.count_nonzero((scores > true_score) | (is_earlier & (scores == true_score)), axis=1)
        return ranks

    def _confidence(self, prediction: Classified) -> Array:
        scores, classes = prediction
        if self.head.kind == "scores":
            return np.where(classes == NO_CLASS, np.nan, scores[np.arange(len(scores)), classes])
        if self.head.kind == "threshold":
            return np.asarray(np.abs(scores[:, 0] - np.float64(self.head.threshold)))
        return np.zeros(len(scores))


class ClassTotals(Totals):
    def __init__(self, classes: ClassReader) -> None:
        self.classes = classes
        self.confusion = Confusion()

    def figures(self) -> Figures:
        return dict(zip((metric.key for metric in _MACRO), self.confusion.means(("precision", "recall", "f1"))))

    def sanity_failure(self, figures: Figures) -> str | None:
        return self.confusion.sanity_failure("rows")

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        return {
            CLASSES: self.confusion.class_table(self.classes.names.by_index),
            CONFUSION: self.confusion.cell_table(),
        }

    def warnings(self) -> list[str]:
        confusion = self.confusion
        as_text = sorted(map(str, range(min(self.classes.count or 0, _MOST_CLASSES_SORTED_AS_TEXT))))
        place_as_text = {int(text): place for place, text in enumerate(as_text)}
        hits = sum(count for (label, guess), count in confusion.cells().items() if place_as_text.get(label) == guess)
        if hits > max(0.5, 1.5 * confusion.share_right()) * confusion.counts.total():
            return [
                "the model seems to number its classes in the order of text (0, 1, 10, 11, 2); "
                "list them so in a --labels-file"
            ]
        shares = {shift: confusion.share_right(shift) for shift in (1, -1)}
        return [
            f"{share:.0%} of the predictions are the label {shift:+}; "
            f"should --label-offset be {self.classes.offset + shift}?"
            for shift, share in shares.items()
            if len(confusion.counts) > 2 and share > max(0.5, 4 * confusion.share_right())
        ]


def _recognize(setup: TaskSetup) -> str | None:
    if setup.has_steps:
        return None
    if not setup.label:
        reasons = [reason for output in setup.outputs_that(_has_head(setup)) if (reason := _why_classes(setup, output))]
        if not reasons and len(setup.outputs_that(is_vector)) == 1 and setup.options.given(["top_k", "labels_file"]):
            return "--top-k or --labels-file is given, and one output is a vector"
        is_alone = len(setup.outputs_that(lambda output: len(output.shape) > 1)) == 0
        return reasons[0] if len(reasons) == 1 and is_alone else None
    if why_labels_name_groups(setup):
        return None
    sample = setup.sample
    output = setup.labelled_output
    if sample.is_text:
        return "the labels are names"
    if sample.shape:
        is_one_hot = len(output.shape) == 1 and sample.is_one_hot and not output.is_decision
        return "the labels are one-hot" if is_one_hot else None
    names_a_class = len(output.shape) == 1 or (not output.shape and setup.decides(output))
    return "the labels are whole numbers, and the output names a class" if sample.is_whole and names_a_class else None


def _has_head(setup: TaskSetup) -> Callable[[Output], bool]:
    return lambda output: head_of(output, setup.options.threshold) is not None


def _why_classes(setup: TaskSetup, output: Output) -> str | None:
    """The reason to think, without labels, that the output names a class. None if there is none."""
    if output.last_op == "SOFTMAX":
        return f"the output {output.name!r} is a softmax"
    if output.metadata.labels:
        return f"the metadata names the classes of {output.name!r}"
    if not output.shape and setup.decides(output):
        return f"the output {output.name!r} is a class, or one score with a threshold"
    return None


def _plan(setup: TaskSetup) -> Parts:
    options = setup.options
    if setup.label:
        output = setup.labelled_output
    else:
        output = setup.choose_output("has the classes", _has_head(setup), lambda out: bool(_why_classes(setup, out)))
        setup.require_of_all(output)
    head = _head(setup, output)
    classes = setup.class_reader(head.classes, output)
    for participant in setup.participants:
        if participant.outputs[output.name].calibration:
            setup.choices.add(f"scores of {participant.name}", "calibrated", "its metadata states how", announce=True)
    predictor = OneClass(output.name, head, classes.names, options.top_k, output.is_probability)
    tops = [1] if head.kind == "index" else sorted({1, 5, options.top_k or 1})
    scorer = ClassScorer(setup.label, classes, head, tops)
    if setup.label and (setup.sample.is_text or setup.sample.shape):  # a number out of range may be one row's fault
        setup.try_labels(scorer.truth)
    metrics = [*(top_metric(k, classes.count) for k in tops), *_MACRO, *[_AUC] * predictor.has_positive_score]
    metric_set = MetricSet(metrics, partial(ClassTotals, classes), ClassStatistics)
    return Parts(predictor, scorer, metric_set, {"classes": classes.count}, read_classes=scorer.truth)


def _head(setup: TaskSetup, output: Output) -> Head:
    if (head := head_of(output, setup.options.threshold)) is None:
        why = "is not one score for each class" if output.shape else f"is one value, and {NEEDS_THRESHOLD}"
        raise JobRefused(f"the output {output.name!r} {list(output.spec.shape_signature)} {why}")
    if head.kind == "scores":
        setup.refuse_keys(["threshold"], f"is for an output of one value, and {output.name!r} has {head.classes}")
    if head.kind == "index":
        setup.refuse_keys(["top_k"], f"needs scores, and the output {output.name!r} is a class")
    setup.choices.add("predicted class", head, "the output's shape and last operator, and --threshold")
    return head


register(
    Task(
        "classification",
        _plan,
        MetricSet([top_metric(1), top_metric(5), *_MACRO, _AUC], statistics=ClassStatistics),
        keys=["label_output", "labels_file", "label_offset", "top_k", "threshold"],
        recognize=_recognize,
        suits=lambda setup: bool(setup.outputs_that(is_vector)),
        presentation=Presentation(
            worst_rows=("Most confident mistakes", "confidence"), class_rates=["recall", "precision"]
        ),
    )
)
