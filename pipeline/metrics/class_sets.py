"""Several labels for each row: each class's average precision, ROC area and F1, and their means."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.classes import roc_auc
from pipeline.metrics.intervals import ratio
from pipeline.metrics.whole_set import SetStatistics, Spill

_VALUES_AT_ONCE = 32 << 20
_LEVELS = 64
"""The number of bins for a class's scores in a bootstrap draw. Binning moves its figures far less than they vary."""
_MEANS = {"mean_ap": "ap", "macro_f1": "f1", "roc_auc": "roc_auc"}
_CLASS_SCHEMA = pa.schema(
    {"class": pa.int64(), "name": pa.string()}
    | dict.fromkeys(("support", "predicted", "correct"), pa.int64())
    | dict.fromkeys(("precision", "recall", "f1", "ap", "roc_auc"), pa.float64())
)


class ClassSetStatistics(SetStatistics):
    """The means are over the classes that some row has."""

    columns = ("label", "prediction", "scores")
    values_per_row = 64

    def __init__(self) -> None:
        self._rows = 0
        self._share = (0, 1)
        self._settled: dict[int, list[Array]] | None = None
        """Each class's replicates."""
        self._scores = Spill()
        self._blocks = list[Array]()
        self._marked: dict[str, list[Array]] = {"label": [], "prediction": []}

    def take_share(self, share: int, shares: int) -> bool:
        self._share = share, shares
        return True

    def settle(self, weights: Array | None) -> None:
        self._settled = {} if weights is None else self._by_draw(weights)
        self._per_class = self._per_class
        del self._scores, self._blocks, self._marked

    def merge(self, other: Self) -> None:
        self._per_class = sorted(self._per_class + other._per_class, key=lambda row: row["class"])
        self._settled = dict(sorted({**(self._settled or {}), **(other._settled or {})}.items()))

    def add(self, columns: Columns, blocks: Array) -> None:
        for stem, marked in self._marked.items():
            rows = self._scores.rows + np.repeat(np.arange(len(blocks)), columns[stem].value_lengths())
            marked.append(np.stack([np.asarray(columns[stem].flatten(), np.int64), rows]))
        self._scores.add(columns["scores"])
        self._rows += len(blocks)
        self._blocks.append(blocks.astype(np.int16))

    def _each_class(self) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yields each class's number, with each row's score, label and prediction for that class."""
        rows = self._scores.rows
        marked = [np.concatenate(marks, axis=1) for marks in self._marked.values()]
        marked = [marks[:, marks[0].argsort(kind="stable")] for marks in marked]
        classes = np.unique(marked[0][0])
        step = max(1, _VALUES_AT_ONCE // max(self._scores.width, 1))
        classes = classes[classes % self._share[1] == self._share[0]]
        for some in np.array_split(classes, 1 + len(classes) * rows // _VALUES_AT_ONCE):
            scores = np.concatenate([self._scores.read(start, step)[:, some] for start in range(0, rows, step)])
            for index, class_scores in zip(some.tolist(), scores.T):
                marks = np.zeros((2, rows), bool)
                for mark, (numbers, where) in zip(marks, marked):
                    mark[where[slice(*numbers.searchsorted([index, index + 1]))]] = True
                yield index, class_scores, marks[0], marks[1]

    @cached_property
    def _per_class(self) -> list[dict[str, Any]]:
        found = []
        for index, scores, has, guessed in self._each_class():
            support, predicted, correct = (int(np.count_nonzero(flags)) for flags in (has, guessed, has & guessed))
            counts = {"class": index, "support": support, "predicted": predicted, "correct": correct}
            rates = {"precision": correct / max(predicted, 1), "recall": correct / support}
            areas = {"ap": average_precision(has, scores), "roc_auc": roc_auc(has, scores)}
            found.append(counts | rates | {"f1": 2 * correct / (support + predicted)} | areas)
        return found

    def class_table(self, names: Mapping[int, str]) -> pa.Table:
        return pa.Table.from_pylist([row | {"name": names.get(row["class"])} for row in self._per_class], _CLASS_SCHEMA)

    def figures(self) -> dict[str, float]:
        def mean(values: list[float]) -> float:
            return ratio(math.fsum(values), len(values))

        rows = self._rows
        figures = {
            key: mean([figures[rate] for figures in self._per_class if rate != "roc_auc" or figures["support"] < rows])
            for key, rate in _MEANS.items()
        }
        return figures | {"classes": len(self._per_class)}

    def replicates(self, weights: Array) -> dict[str, Array]:
        found = list((self._by_draw(weights) if self._settled is None else self._settled).values())
        figures: Array = np.reshape(found, (len(found), len(_MEANS), len(weights)))
        known = np.isfinite(figures)
        with np.errstate(all="ignore"):
            return dict(zip(_MEANS, np.where(known, figures, 0).sum(axis=0) / known.sum(axis=0)))

    def _by_draw(self, weights: Array) -> dict[int, list[Array]]:
        """Each class's figures for every draw, in the order of `_MEANS`."""
        used, blocks = np.unique(np.concatenate(self._blocks), return_inverse=True)
        weights = np.ascontiguousarray(weights[:, used], np.float32)
        found = {}

        def totals(rows: Array, bins: Array | int = 0, width: int = 1) -> Array:
            cells = np.bincount((blocks * width + bins)[rows], minlength=len(used) * width)
            return np.asarray(weights @ cells.reshape(-1, width).astype(np.float32), np.float64)

        for index, scores, has, guessed in self._each_class():
            edges = np.unique(np.sort(scores[has])[:: 1 + np.count_nonzero(has) // _LEVELS])
            bins = len(edges) - edges.searchsorted(scores, "right")  # the best first, and each ends at a positive
            hits, misses = (totals(side, bins, len(edges) + 1) for side in (has, ~has))
            support = hits.sum(axis=1)
            right = hits.cumsum(axis=1)
            wrong = misses.cumsum(axis=1)
            with np.errstate(all="ignore"):
                ap = (hits * right / np.maximum(right + wrong, 1)).sum(axis=1) / support
                f1 = 2 * totals(has & guessed)[:, 0] / (support + totals(guessed)[:, 0])
                area = (hits * (wrong[:, -1:] - wrong)).sum(axis=1) / (support * wrong[:, -1])
            found[index] = [ap, np.where(support > 0, f1, np.nan), area]
        return found


def average_precision(is_positive: Array, scores: Array) -> float:
    """The mean, over the positives, of the precision among the rows that score at least as high."""
    if np.isnan(scores).any():
        return math.nan
    positives = np.sort(scores[is_positive])
    every = np.sort(scores)
    return float(
        np.mean((len(positives) - positives.searchsorted(positives)) / (len(every) - every.searchsorted(positives)))
    )
