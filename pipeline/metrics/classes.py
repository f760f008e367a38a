"""Means over classes, and the area under the ROC curve, for any weighting of the rows."""

import math
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.confusion import NO_CLASS
from pipeline.metrics.intervals import ratio
from pipeline.metrics.whole_set import BLOCKS, SetStatistics

_CLASSES_AT_ONCE = 1024
_HELD_ENTRIES = 1 << 22
_SCORE_BINS = 1024


class _BlockCounts:
    """A count for each class and block that occurs."""

    def __init__(self) -> None:
        self._keys = [np.empty(0, np.int64)]
        self._counts = [np.empty(0)]
        self._held = 0

    def add(self, classes: Array, blocks: Array, counts: Array) -> None:
        self._keys.append((classes * BLOCKS + blocks)[counts > 0])
        self._counts.append(counts[counts > 0])
        self._held += len(classes)
        if self._held > _HELD_ENTRIES:
            self.merged()

    def __getstate__(self) -> dict[str, Any]:
        self.merged()
        return vars(self)

    def merge(self, other: Self) -> None:
        keys, counts = other.merged()
        self.add(keys // BLOCKS, keys % BLOCKS, counts)

    def merged(self) -> tuple[Array, Array]:
        keys, which = np.unique(np.concatenate(self._keys), return_inverse=True)
        counts: Array = np.bincount(which, np.concatenate(self._counts), len(keys))
        self._keys = [keys]
        self._counts = [counts]
        self._held = 0
        return keys, self._counts[0]


class ClassStatistics(SetStatistics):
    """Statistics of the columns `label` and `prediction`, or of the counted cells in `confusion`."""

    columns = ("label", "prediction", "confusion", "score")

    values_per_row = 1

    @classmethod
    def adds_up(cls, columns: Collection[str]) -> bool:
        """The area under the ROC curve needs all scores in one place."""
        return "score" not in columns

    @classmethod
    def can_use(cls, columns: Collection[str]) -> bool:
        return "confusion" in columns or ("label" in columns and "prediction" in columns)

    def __init__(self) -> None:
        self._labelled = _BlockCounts()
        self._predicted = _BlockCounts()
        self._right = _BlockCounts()
        self._scored: list[tuple[Array, Array, Array]] = []
        self._settled_area: dict[str, float] = {}
        self._settled_areas: dict[str, Array] = {}

    def add(self, columns: Columns, blocks: Array) -> None:
        if "confusion" in columns:
            labels, guesses, counts = map(np.asarray, columns["confusion"].flatten().flatten())
            blocks = np.repeat(blocks, columns["confusion"].value_lengths())
        else:
            labels = np.asarray(columns["label"])
            guesses = np.asarray(columns["prediction"].fill_null(NO_CLASS))
            counts = np.ones(len(labels))
        self._labelled.add(labels, blocks, counts)
        self._predicted.add(guesses, blocks, counts * (guesses != NO_CLASS))
        self._right.add(labels, blocks, counts * (labels == guesses))
        if "score" in columns:
            self._scored.append((labels == 1, np.asarray(columns["score"]), blocks.astype(np.int16)))

    def merge(self, later: Self) -> None:
        self._labelled.merge(later._labelled)
        self._predicted.merge(later._predicted)
        self._right.merge(later._right)

    def settle(self, weights: Array | None) -> None:
        if self._scored:
            self._settled_area = {"roc_auc": roc_auc(*self._all_scored()[:2])}
            self._settled_areas = {} if weights is None else {"roc_auc": self._areas(weights)}
            self._scored = []

    def figures(self) -> dict[str, float]:
        figures = {key: float(values[0]) for key, values in self._means(np.ones((1, BLOCKS))).items()}
        return figures | ({"roc_auc": roc_auc(*self._all_scored()[:2])} if self._scored else self._settled_area)

    def replicates(self, weights: Array) -> dict[str, Array]:
        return self._means(weights) | ({"roc_auc": self._areas(weights)} if self._scored else self._settled_areas)

    def _means(self, weights: Array) -> dict[str, Array]:
        totals = [counts.merged() for counts in (self._labelled, self._predicted, self._right)]
        classes = np.unique(np.concatenate([keys // BLOCKS for keys, _ in totals]))
        sums = np.zeros((3, len(weights)))
        for start in range(0, len(classes), _CLASSES_AT_ONCE):
            some = classes[start : start + _CLASSES_AT_ONCE]
            weighted = []
            for keys, counts in totals:
                in_range = slice(*keys.searchsorted([some[0] * BLOCKS, (some[-1] + 1) * BLOCKS]))
                dense = np.zeros((BLOCKS, len(some)))
                dense[keys[in_range] % BLOCKS, some.searchsorted(keys[in_range] // BLOCKS)] = counts[in_range]
                weighted.append(weights @ dense)
            both = weighted[0] + weighted[1]
            right = weighted[2]
            sums += np.sum([both > 0, 2 * right / np.maximum(both, 1), right / np.maximum(both - right, 1)], axis=2)
        with np.errstate(all="ignore"):
            return {"macro_f1": sums[1] / sums[0], "mean_iou": sums[2] / sums[0]}

    def _all_scored(self) -> list[Array]:
        return [np.concatenate(parts) for parts in zip(*self._scored)]

    def _areas(self, weights: Array) -> Array:
        """Scores are put in bins, which moves an area by far less than its standard error."""
        is_positive, scores, blocks = self._all_scored()
        edges = np.unique(np.sort(scores)[:: 1 + len(scores) // _SCORE_BINS])
        cells = blocks.astype(np.int64) * (width := len(edges) + 1) + edges.searchsorted(scores, "right")
        positives, negatives = (
            weights @ np.bincount(cells[side], minlength=BLOCKS * width).reshape(BLOCKS, width)
            for side in (is_positive, ~is_positive)
        )
        wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.asarray(wins / (positives.sum(axis=1) * negatives.sum(axis=1)))


def roc_auc(is_positive: Array, scores: Array) -> float:
    """The chance that a positive row scores above a negative one, with ties as half."""
    if np.isnan(scores).any():
        return math.nan
    positives = np.sort(scores[is_positive])
    negatives = np.sort(scores[~is_positive])
    twice_the_wins = sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
    return ratio(twice_the_wins, 2 * len(positives) * len(negatives))
