"""For a job without labels: counts how often each class is predicted, and keeps a few rows as examples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import AccumulatorGroup, Count, Counts, TopRows
from pipeline.predictors.predictor import Predicted, Predictor
from pipeline.results.summary import PredictedClass, PredictedCounts
from pipeline.shuffling import shuffled

_MOST_CLASSES_LISTED = 1000


class PredictionTally(AccumulatorGroup):
    def __init__(self) -> None:
        self.rows = Count("rows")
        self.classes = Counts()
        self.examples = TopRows()

    def add_predictions(self, rows: Array, predictor: Predictor[Any], predicted: Predicted[Any]) -> None:
        if (counts := predictor.count_classes(predicted.prediction)) is not None:
            self.rows.value += len(rows)
            self.classes.merge({str(index): count for index, count in counts.items()})
        if type(predictor).draw is not Predictor.draw:  # it has something to show
            self.examples.offer(
                rows, shuffled(rows), np.ones(len(rows), bool), draw=lambda at: [predictor.draw(predicted, at)]
            )

    def summary(self, unit: str, names: Mapping[int, str]) -> PredictedCounts | None:
        if not self.rows.value:
            return None
        counts = sorted(
            ((int(index), count) for index, count in self.classes.counts.items()), key=lambda c: (-c[1], c[0])
        )
        classes = [
            PredictedClass(index=index, name=names.get(index), count=count)
            for index, count in counts[:_MOST_CLASSES_LISTED]
        ]
        return PredictedCounts(unit=unit, rows=self.rows.value, total=self.classes.counts.total(), classes=classes)
