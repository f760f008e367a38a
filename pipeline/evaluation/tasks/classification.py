"""One class for each row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.data.arrow.schemas import is_text
from pipeline.errors import JobRefused
from pipeline.evaluation.class_tables import class_tables
from pipeline.evaluation.heads import Head, class_column
from pipeline.evaluation.labels import Classes
from pipeline.evaluation.rows import alike, flat
from pipeline.evaluation.setup import NEEDS_THRESHOLD, TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Record, Worst
from pipeline.measures.class_pool import ClassPool
from pipeline.measures.confusion import NO_CLASS, Confusion
from pipeline.measures.metrics import Metric


class _Tally(Record):
    def __init__(self) -> None:
        self.confusion, self.worst = Confusion(), Worst("_confidence", "_wrong", ("label", "prediction"))


def top_metric(k: int, classes: int | None = None) -> Metric:
    """One that nothing can miss is not shown."""
    column, shown = "correct" if k == 1 else f"_top{k}", k < (classes or math.inf)
    return Metric(
        f"top{k}", f"top-{k} accuracy", "rate", interval="wilson", column=column, headline=k == 1, shown=shown
    )


_MACRO = (
    Metric("macro_precision", "precision, macro", "rate"),
    Metric("macro_recall", "recall, macro", "rate"),
    Metric("macro_f1", "F1, macro", "rate", interval="bootstrap"),
)
_AUC = Metric("roc_auc", "ROC AUC", "rate", interval="bootstrap")


@task("classification")
@dataclass(frozen=True)
class Classification(Task):
    declared = (top_metric(1), top_metric(5), *_MACRO, _AUC)
    keys = ("label_output", "labels_file", "label_offset", "top_k", "threshold")
    worst_rows = ("Most confident mistakes", "confidence")
    class_rates, pool = ("recall", "precision"), ClassPool

    head: Head
    classes: Classes
    tops: Sequence[int]
    gives_probabilities: bool

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        if not setup.column or setup.has_steps or setup.is_for_an_embedding:
            return False
        sample, shape = setup.sample, setup.shape
        if sample.is_text or sample.shape:
            return sample.is_text or (len(shape) == 1 and sample.is_one_hot and not setup.output.is_decision)
        return sample.is_whole and (len(shape) == 1 or (not shape and setup.decides))

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        output, key = setup.output, setup.output.spec.name
        if (head := output.head(setup.options.threshold)) is None:
            why = "is not one score for each class" if setup.shape else f"is one value, and {NEEDS_THRESHOLD}"
            raise JobRefused(f"the output {key!r} {list(output.spec.shape_signature)} {why}")
        if head.kind == "scores":
            setup.refuse_keys(["threshold"], f"is for an output of one value, and {key!r} has {head.classes}")
        if head.kind == "index":
            setup.refuse_keys(["top_k"], f"needs scores, and the output {key!r} is a class")
        tops = [1] if head.kind == "index" else sorted({1, 5, setup.options.top_k or 1})
        planned = cls(key, setup.column, head, setup.classes(head.classes, output), tops, output.is_probability)
        setup.try_labels(planned.truth)
        for each in setup.predictors:
            if each.outputs[key].calibration:
                setup.notes.append(f"the scores of {each.name} are calibrated as its metadata states")
        return planned

    @cached_property
    def metrics(self) -> list[Metric]:
        return [*(top_metric(k, self.classes.count) for k in self.tops), *_MACRO, *[_AUC] * self._has_curve]

    @property
    def class_head(self) -> Head:
        return self.head

    def truth(self, records: pa.RecordBatch, placements: object = None) -> Array:
        if is_text(records.schema.field(self.column).type):
            return self.classes.of_names(records[self.column])
        labels = np.empty(records.num_rows, np.int64)
        for positions, (given,) in alike(arrays_of(records, self.column)):
            try:
                labels[positions] = self._indices(flat(given))
            except RowError as error:
                raise error.renumbered(positions.tolist()) from None
        return labels

    def _indices(self, given: Array) -> Array:
        width, count = given.shape[1], self.classes.count
        if width == 1:
            return self.classes.of_numbers(given[:, 0])
        if count is None or width + self.classes.offset == count:
            return self.classes.of_one_hot(given)
        remedy = "give --label-offset 1 for a background class" if width + 1 == count else "it must be one class"
        reason = f"the label has {width:,} values, and the model {count:,} classes; {remedy}"
        raise RowError(dict.fromkeys(range(len(given)), reason))

    def truth_columns(self, truth: Array) -> dict[str, pa.Array]:
        return self._class_columns("label", truth)

    def score(self, predicted: Predicted, truth: Array) -> Columns:
        scores = flat(np.asarray(predicted.outputs[self.output]))
        predictions = self.head.predict(scores)
        correct, ranks = predictions == truth, self._ranks(scores, truth, predictions)
        return {
            **self._class_columns("prediction", predictions),
            "correct": correct,
            **({"score": self._positive_score(scores)} if self._has_curve else {}),
            **{f"_top{k}": ranks < k for k in self.tops},
            "_wrong": ~correct,
            "_error": np.log1p(np.minimum(ranks, scores.shape[1])),
            "_channel": truth * (self.head.kind == "scores"),
            "_confidence": self._confidence(scores, predictions),
        }

    def _ranks(self, scores: Array, truth: Array, predictions: Array) -> Array:
        """How many classes come before the true one."""
        ranks = np.where(predictions == NO_CLASS, np.inf, predictions != truth)
        if self.head.kind == "scores":
            wrong = np.flatnonzero(ranks == 1)
            scores, truth = scores[wrong], truth[wrong, None]
            own, earlier = np.take_along_axis(scores, truth, axis=1), np.arange(scores.shape[1]) < truth
            ranks[wrong] = np.count_nonzero((scores > own) | (earlier & (scores == own)), axis=1)
        return ranks

    def _confidence(self, scores: Array, predictions: Array) -> Array:
        if self.head.kind == "scores":
            return np.where(predictions == NO_CLASS, np.nan, scores[np.arange(len(scores)), predictions])
        if self.head.kind == "threshold":
            return np.asarray(np.abs(scores[:, 0] - np.float64(self.head.threshold)))
        return np.zeros(len(scores))

    @property
    def _has_curve(self) -> bool:
        return self.classes.count == 2 and self.head.kind != "index"

    def _positive_score(self, scores: Array) -> Array:
        """Of two logits only the difference has a meaning."""
        wide = scores.astype(np.float64)
        return wide[:, -1] if self.gives_probabilities or wide.shape[1] == 1 else wide[:, 1] - wide[:, 0]

    def _class_columns(self, stem: str, indices: Array) -> dict[str, pa.Array]:
        columns = {stem: class_column(indices)}
        if self.classes.names.by_index:
            named = (indices >= 0) & (indices < len(self._names))
            columns[f"{stem}_name"] = self._names.take(pa.array(indices, mask=~named))
        return columns

    @cached_property
    def _names(self) -> pa.Array:
        names = self.classes.names.by_index
        return pa.array([names.get(index) for index in range(max(names) + 1)], pa.string())

    def start(self) -> _Tally:
        return _Tally()

    def measure(self, tally: _Tally) -> dict[str, float]:
        return dict(zip((metric.key for metric in _MACRO), tally.confusion.means(("precision", "recall", "f1"))))

    def doubt(self, tally: _Tally, figures: Mapping[str, float]) -> str | None:
        return tally.confusion.doubt(self.counts)

    def describe(self, tallies: Mapping[str, _Tally]) -> dict[str, Any]:
        return {"classes": self.classes.count}

    def tables(self, tallies: Mapping[str, _Tally], pools: Mapping[str, Any]) -> dict[str, pa.Table]:
        return class_tables(tallies, self.classes.names)

    def warnings(self, tally: _Tally) -> list[str]:
        shares = {shift: tally.confusion.share_right(shift) for shift in (1, -1)}
        in_text_order = {
            int(text): at for at, text in enumerate(sorted(map(str, range(min(self.classes.count or 0, 1 << 16)))))
        }
        hits = sum(n for (label, guess), n in tally.confusion.cells().items() if in_text_order.get(label) == guess)
        if hits > max(0.5, 1.5 * tally.confusion.share_right()) * tally.confusion.counts.total():
            return [
                "the model seems to number its classes in the order of text (0, 1, 10, 11, 2); "
                "list them so in a --labels-file"
            ]
        return [
            f"{share:.0%} of the predictions are the label {shift:+}; "
            f"should --label-offset be {self.classes.offset + shift}?"
            for shift, share in shares.items()
            if len(tally.confusion.counts) > 2 and share > max(0.5, 4 * tally.confusion.share_right())
        ]
