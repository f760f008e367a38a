"""One class for each row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.columns import arrays_of
from pipeline.data.schemas import is_text
from pipeline.evaluation import statistics
from pipeline.evaluation.heads import NO_CLASS, Head, class_column
from pipeline.evaluation.result_columns import column_name
from pipeline.evaluation.rows import Rows, alike, flat, worst_rows
from pipeline.evaluation.statistics import ratio, with_interval
from pipeline.evaluation.tasks.base import Judgement, Task
from pipeline.evaluation.tasks.confusion import Confusion, class_tables, confusion_tally
from pipeline.evaluation.tasks.labels import Classes
from pipeline.results.store import Store
from pipeline.tally import Tally


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    head: Head
    classes: Classes
    tops: Sequence[int]
    gives_probabilities: bool

    def truth(self, batch: pa.RecordBatch) -> Array:
        if is_text(batch.schema.field(self.column).type):
            return self.classes.of_names(batch[self.column])
        labels = np.empty(batch.num_rows, np.int64)
        for positions, (given,) in alike(arrays_of(batch, self.column)):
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

    def judge(self, rows: Array, values: Rows, truth: Array) -> Judgement:
        scores = flat(np.asarray(values))
        predictions = self.head.predict(scores)
        correct = predictions == truth
        columns = self._class_columns("prediction", predictions) | {"correct": pa.array(correct)}
        if self._has_curve:
            columns["score"] = pa.array(self._positive_score(scores))
        ranks = self._ranks(scores, truth, predictions, np.flatnonzero(~correct))
        tally = {
            "top": {str(k): int(correct.sum() + np.sum(ranks < k)) for k in self.tops},
            "confusion": confusion_tally(truth, predictions),
            "worst": worst_rows(
                rows, self._confidence(scores, predictions), ~correct, {"label": truth, "prediction": predictions}
            ),
        }
        return Judgement(columns, tally, correct.astype(np.float64), slice(None), predictions)

    def _ranks(self, scores: Array, truth: Array, predictions: Array, wrong: Array) -> Array:
        """For the wrong rows that have a prediction, how many classes come before the true one."""
        wrong = wrong[predictions[wrong] != NO_CLASS]
        if self.head.kind != "scores":
            return np.ones(len(wrong))
        scores, truth = scores[wrong], truth[wrong, None]
        own = np.take_along_axis(scores, truth, axis=1)
        earlier = np.arange(scores.shape[1]) < truth
        return np.asarray(np.count_nonzero((scores > own) | (earlier & (scores == own)), axis=1))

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

    def metrics(self, tally: Tally) -> dict[str, float]:
        confusion, metrics = Confusion(tally), dict[str, float]()
        for k in self.tops:
            hits, count = tally.get("top", {}).get(str(k), 0), confusion.total
            metrics |= with_interval(f"top{k}", ratio(hits, count), statistics.wilson_interval(hits, count))
        rates = ("precision", "recall", "f1")
        return metrics | {f"macro_{rate}": mean for rate, mean in zip(rates, confusion.means(rates))}

    def read_back(self, store: Store | None, candidate: str | None) -> dict[str, float]:
        if not self._has_curve:
            return {}
        if store is None or not store.parts("results"):
            return {"roc_auc": math.nan}
        score = column_name("score", None, candidate)
        results = store.read_table("results", ["label", score])
        return {"roc_auc": roc_auc(results["label"].to_numpy() == 1, results[score].to_numpy())}

    def contrast(
        self, baseline: Mapping[str, float], candidate: Mapping[str, float], paired: Tally
    ) -> dict[str, float]:
        lost, gained, count = (paired.get(key, 0) for key in ("lost", "gained", "rows"))
        interval = statistics.paired_rate_interval(lost, gained, count)
        # In whole rows, so that a drop of exactly the bound meets it.
        further = {k: np.rint((baseline[f"top{k}"] - candidate[f"top{k}"]) * count).item() for k in self.tops[1:]}
        return {
            **with_interval("top1_drop", ratio(lost - gained, count), interval),
            "lost": lost,
            "gained": gained,
            "mcnemar_p": statistics.mcnemar_p(lost, gained) if count else math.nan,
            **{f"top{k}_drop": ratio(rows, count) for k, rows in further.items()},
            **{f"{key}_drop": baseline[key] - candidate[key] for key in ("macro_f1", "roc_auc") if key in baseline},
        }

    def verdict(self, contrast: Mapping[str, float]) -> str:
        if contrast["mcnemar_p"] < statistics.SIGNIFICANCE:
            return "worse" if contrast["top1_drop"] > 0 else "better"
        return "no significant difference"

    def describe(self, tallies: Mapping[str, Tally]) -> dict[str, Any]:
        return {"classes": self.classes.count}

    def tables(self, tallies: Mapping[str, Tally]) -> dict[str, pa.Table]:
        return class_tables(tallies, self.classes.names)

    def warnings(self, tally: Tally) -> list[str]:
        confusion = Confusion(tally)
        return [
            f"{confusion.hits(shift) / confusion.total:.0%} of the predictions are the label {shift:+}; "
            f"should --label-offset be {self.classes.offset + shift}?"
            for shift in (1, -1)
            if len(confusion.cells) > 2 and confusion.hits(shift) > max(confusion.total / 2, 4 * confusion.hits())
        ]


def roc_auc(is_positive: Array, scores: Array) -> float:
    """The chance that a positive row scores above a negative one, with ties as half."""
    if np.isnan(scores).any():
        return math.nan
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    twice_the_wins = sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
    return ratio(twice_the_wins, 2 * len(positives) * len(negatives))
