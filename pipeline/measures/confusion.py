"""Counts of each label with each prediction. Only the cells that occur are kept, so many classes cost little."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.measures.accumulators import Columns, Counts
from pipeline.measures.statistics import ratio

NO_CLASS = -1
"""The prediction from scores with a NaN among them. It is never right."""
MOST_CLASSES = 1 << 31
"""For a model that gives an index without saying out of how many."""
CELLS = pa.list_(pa.struct(dict.fromkeys(("label", "prediction", "count"), pa.int64())))


def count_cells(labels: Array, predictions: Array) -> tuple[Array, Array, Array]:
    """The label, the prediction and the count of each pair that occurs."""
    width = MOST_CLASSES + 2
    cells, counts = np.unique(labels * width + np.clip(predictions, NO_CLASS, MOST_CLASSES) + 1, return_counts=True)
    return cells // width, cells % width - 1, counts


class Confusion(Counts):
    """Of the columns `label` and `prediction`, or of lists of counted `_cells`."""

    def add(self, columns: Columns) -> None:
        if "_cells" in columns:
            cells = [np.asarray(field) for field in columns["_cells"].flatten().flatten()]
        else:
            cells = [*count_cells(np.asarray(columns["label"]), np.asarray(columns["prediction"].fill_null(NO_CLASS)))]
        for label, prediction, count in zip(*(field.tolist() for field in cells)):
            self.counts[f"{label},{prediction}"] += count

    def cells(self) -> dict[tuple[int, int], int]:
        pairs = ((key.split(","), count) for key, count in self.counts.items())
        return dict(sorted(((int(label), int(prediction)), count) for (label, prediction), count in pairs))

    def share_right(self, shift: int = 0) -> float:
        """As if `shift` were added to the labels."""
        hits = (count for (label, guess), count in self.cells().items() if label + shift == guess != NO_CLASS)
        return ratio(sum(hits), self.counts.total())

    def per_class(self) -> list[dict[str, Any]]:
        """For the classes that occur, as a label or as a prediction. A rate over nothing is None."""
        cells, support, predicted, rows = self.cells(), Counter[int](), Counter[int](), []
        for (label, prediction), count in cells.items():
            support[label] += count
            predicted[prediction] += count
        for index in sorted((support.keys() | predicted.keys()) - {NO_CLASS}):
            true, said, correct = support[index], predicted[index], cells.get((index, index), 0)
            rates = {"precision": correct / said if said else None, "recall": correct / true if true else None}
            overlaps = {"f1": 2 * correct / (true + said), "iou": correct / (true + said - correct)}
            rows.append({"class": index, "support": true, "predicted": said, "correct": correct} | rates | overlaps)
        return rows

    def means(self, rates: Iterable[str]) -> list[float]:
        """Over the classes that occur. A rate over nothing counts as 0."""
        rows = self.per_class()
        return [ratio(sum(row[rate] or 0 for row in rows), len(rows)) for rate in rates]
