"""Counts of each label with each prediction. Only the cells that occur are kept, so many classes cost little."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns, Counts
from pipeline.metrics.intervals import ratio

NO_CLASS = -1
"""The prediction from scores with a NaN among them. It is never right."""
MOST_CLASSES = 1 << 31
"""The assumed number of classes of a model that gives an index without saying out of how many."""
_SURE = 3.0
"""Standard deviations above shuffled answers."""
_SOME_GAIN, _LARGE_GAIN = 0.05, 0.5
"""Shares of the way from chance to all right, as Cohen's kappa measures it."""
_TIMES_CHANCE = 1.5
CELLS = pa.list_(pa.struct(dict.fromkeys(("label", "prediction", "count"), pa.int64())))
_CLASS_SCHEMA = pa.schema(
    {"class": pa.int64(), "name": pa.string()}
    | dict.fromkeys(("support", "predicted", "correct"), pa.int64())
    | dict.fromkeys(("precision", "recall", "f1", "iou"), pa.float64())
)
_CELL_SCHEMA = pa.schema(dict.fromkeys(("label", "prediction", "count"), pa.int64()))


def count_cells(labels: Array, predictions: Array, repeats: Array | None = None) -> tuple[Array, Array, Array]:
    """The label, the prediction and the count of each pair that occurs. A pair counts as often as `repeats` says."""
    width = MOST_CLASSES + 2
    pairs = labels.astype(np.int64) * width + np.clip(predictions.astype(np.int64), NO_CLASS, MOST_CLASSES) + 1
    cells = np.unique(pairs)
    counts = np.bincount(cells.searchsorted(pairs), repeats).astype(np.int64)
    return cells // width, cells % width - 1, counts


class Confusion(Counts):
    """A confusion matrix, from the columns `label` and `prediction`, or from lists of counted cells in `confusion`."""

    def add(self, columns: Columns) -> None:
        if "confusion" in columns:
            cells = [np.asarray(field) for field in columns["confusion"].flatten().flatten()]
        else:
            cells = [*count_cells(np.asarray(columns["label"]), np.asarray(columns["prediction"].fill_null(NO_CLASS)))]
        for label, prediction, count in zip(*(field.tolist() for field in cells)):
            self.counts[f"{label},{prediction}"] += count

    def cells(self) -> dict[tuple[int, int], int]:
        pairs = ((key.split(","), count) for key, count in self.counts.items())
        return dict(sorted(((int(label), int(prediction)), count) for (label, prediction), count in pairs))

    def share_right(self, shift: int = 0) -> float:
        """The share of rows that would be right if `shift` were added to the labels."""
        hits = (count for (label, guess), count in self.cells().items() if label + shift == guess != NO_CLASS)
        return ratio(sum(hits), self.counts.total())

    def _per_class(self) -> list[dict[str, Any]]:
        """The figures of each class that occurs as a label or as a prediction. A rate over no rows is None."""
        cells = self.cells()
        support = Counter[int]()
        predicted = Counter[int]()
        rows = []
        for (label, prediction), count in cells.items():
            support[label] += count
            predicted[prediction] += count
        for index in sorted((support.keys() | predicted.keys()) - {NO_CLASS}):
            true = support[index]
            said = predicted[index]
            correct = cells.get((index, index), 0)
            rates = {"precision": correct / said if said else None, "recall": correct / true if true else None}
            overlaps = {"f1": 2 * correct / (true + said), "iou": correct / (true + said - correct)}
            rows.append({"class": index, "support": true, "predicted": said, "correct": correct} | rates | overlaps)
        return rows

    def class_table(self, names: Mapping[int, str]) -> pa.Table:
        rows = [row | {"name": names.get(row["class"])} for row in self._per_class()]
        return pa.Table.from_pylist(rows, _CLASS_SCHEMA)

    def cell_table(self) -> pa.Table:
        rows = [
            {"label": label, "prediction": None if prediction == NO_CLASS else prediction, "count": count}
            for (label, prediction), count in self.cells().items()
        ]
        return pa.Table.from_pylist(rows, _CELL_SCHEMA)

    def means(self, rates: Iterable[str]) -> list[float]:
        """Over the classes that occur. A rate over nothing counts as 0."""
        rows = self._per_class()
        return [ratio(sum(row[rate] or 0 for row in rows), len(rows)) for rate in rates]

    def sanity_failure(self, unit: str) -> str | None:
        """Why the predictions say nothing: they are all alike, or no more often right than shuffled ones."""
        rows = self._per_class()
        total = self.counts.total()
        shares = [(row["support"] / total, row["predicted"] / total) for row in rows]
        kinds, answers = (sum(row[side] > 0 for row in rows) for side in ("support", "predicted"))
        right = self.share_right()
        chance = sum(labelled * said for labelled, said in shares)
        if not rows or (kinds == 1 and right > 0):
            return None
        if answers <= 1:
            return f"gives one answer to all {total:,} {unit}; check its preprocessing"
        variance = (chance + chance**2 - sum(a * b * (a + b) for a, b in shares)) / max(total - 1, 1)
        gain = (right - chance) / (1 - chance)
        is_clear = right - chance > _SURE * math.sqrt(max(variance, 0))
        if (gain < _SOME_GAIN and right < _TIMES_CHANCE * chance) or (gain < _LARGE_GAIN and not is_clear):
            return (
                f"is no better than chance on these {total:,} {unit} ({right:.1%} right, and {chance:.1%} if its "
                "answers were shuffled); check its preprocessing and the labels"
            )
        return None
