"""Counts of each label with each prediction. Only the cells that occur are kept, so many classes cost little."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.evaluation.heads import NO_CLASS
from pipeline.evaluation.statistics import ratio
from pipeline.evaluation.tasks.class_names import ClassNames
from pipeline.evaluation.tasks.labels import MOST_CLASSES
from pipeline.tally import Tally

CLASSES, CONFUSION = "classes.parquet", "confusion.parquet"
_CLASS_SCHEMA = pa.schema(
    {"model": pa.string(), "class": pa.int64(), "name": pa.string()}
    | dict.fromkeys(("support", "predicted", "correct"), pa.int64())
    | dict.fromkeys(("precision", "recall", "f1", "iou"), pa.float64())
)
_CELL_SCHEMA = pa.schema({"model": pa.string(), "label": pa.int64(), "prediction": pa.int64(), "count": pa.int64()})


def confusion_tally(labels: Array, predictions: Array) -> Tally:
    width = MOST_CLASSES + 2
    cells, counts = np.unique(labels * width + np.clip(predictions, NO_CLASS, MOST_CLASSES) + 1, return_counts=True)
    truths, guesses = np.divmod(cells, width)
    return dict(zip(map("{},{}".format, truths.tolist(), (guesses - 1).tolist()), counts.tolist()))


class Confusion:
    def __init__(self, tally: Tally) -> None:
        pairs = ((key.split(","), count) for key, count in tally.get("confusion", {}).items())
        self.cells = dict(sorted(((int(label), int(prediction)), count) for (label, prediction), count in pairs))
        self.total = sum(self.cells.values())

    def hits(self, shift: int = 0) -> int:
        """How many predictions would be right with `shift` added to the labels."""
        return sum(
            count for (label, prediction), count in self.cells.items() if label + shift == prediction != NO_CLASS
        )

    def per_class(self) -> list[dict[str, Any]]:
        """For the classes that occur, as a label or as a prediction. A rate over nothing is None."""
        support, predicted = Counter[int](), Counter[int]()
        for (label, prediction), count in self.cells.items():
            support[label] += count
            predicted[prediction] += count
        rows = []
        for index in sorted((support.keys() | predicted.keys()) - {NO_CLASS}):
            true, said, correct = support[index], predicted[index], self.cells.get((index, index), 0)
            rates = {"precision": correct / said if said else None, "recall": correct / true if true else None}
            overlaps = {"f1": 2 * correct / (true + said), "iou": correct / (true + said - correct)}
            rows.append({"class": index, "support": true, "predicted": said, "correct": correct} | rates | overlaps)
        return rows

    def means(self, rates: Iterable[str]) -> list[float]:
        """Over the classes that occur. A rate over nothing counts as 0."""
        rows = self.per_class()
        return [ratio(sum(row[rate] or 0 for row in rows), len(rows)) for rate in rates]


def class_tables(tallies: Mapping[str, Tally], names: ClassNames) -> dict[str, pa.Table]:
    classes, cells = [], []
    for model, tally in tallies.items():
        confusion = Confusion(tally)
        classes += [{"model": model, "name": names.by_index.get(row["class"])} | row for row in confusion.per_class()]
        cells += [
            {"model": model, "label": label, "prediction": None if guess == NO_CLASS else guess, "count": count}
            for (label, guess), count in confusion.cells.items()
        ]
    return {CLASSES: pa.Table.from_pylist(classes, _CLASS_SCHEMA), CONFUSION: pa.Table.from_pylist(cells, _CELL_SCHEMA)}
