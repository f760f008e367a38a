"""Predictors of classes: one for each row, or any number of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import fixed_column, list_column
from pipeline.labels.class_names import ClassNames
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.confusion import NO_CLASS
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.heads import Head, OutputMeaning
from pipeline.predictors.predictor import ModelOutputs, Participant, Predicted, Predictor
from pipeline.tensors import flat

_CLASSES_IN_A_CAPTION = 4


class Classified(NamedTuple):
    scores: Array
    """`(rows, classes)`, or `(rows, 1)` for an output of one value."""
    classes: Array
    """Each row's class number. Where a row can have several classes, a boolean for each class."""


@dataclass(frozen=True)
class OneClass(Predictor[Classified]):
    head: Head
    names: ClassNames
    top_k: int | None
    gives_probabilities: bool

    def decode(self, outputs: ModelOutputs) -> Classified:
        scores = flat(np.asarray(outputs.values[self.output]))
        return Classified(scores, self.head.predict(scores))

    def columns(self, prediction: Classified) -> Columns:
        columns = class_columns("prediction", prediction.classes, self.names)
        if self.top_k:
            columns["top"] = top_column(*self._best(prediction, self.top_k), self.names)
        if self.has_positive_score:
            columns["score"] = pa.array(self._positive_score(prediction.scores))
        return columns

    @property
    def has_positive_score(self) -> bool:
        return self.head.classes == 2 and self.head.kind != "index"

    def _positive_score(self, scores: Array) -> Array:
        """The score of class 1. Of two logits, only the difference has a meaning."""
        wide = scores.astype(np.float64)
        return wide[:, -1] if self.gives_probabilities or wide.shape[1] == 1 else wide[:, 1] - wide[:, 0]

    def _best(self, prediction: Classified, count: int) -> tuple[Array, Array]:
        if self.head.kind == "scores":
            return best_classes(prediction.scores, count)
        classes = np.stack([prediction.classes == 1, prediction.classes != 1], axis=1)[:, :count].astype(np.int64)
        of_class_0 = 1 - prediction.scores if self.gives_probabilities else -prediction.scores
        return classes, np.where(classes == 1, prediction.scores, of_class_0)

    def meaning(self, output: str, guessed: OutputMeaning) -> OutputMeaning:
        return (
            replace(guessed, head=self.head, by_token=False, names_a_class=True) if output == self.output else guessed
        )

    def count_classes(self, prediction: Classified) -> Mapping[int, int]:
        return count_of_each(prediction.classes)

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return self.names.by_index

    def draw(self, predicted: Predicted[Classified], position: int) -> Sketch:
        scores, classes = predicted.prediction
        name = self.names.title(int(classes[position]))
        if self.head.kind == "index":
            return {"caption": name}
        _, best = self._best(Classified(scores[position, None], classes[position, None]), 1)
        return {"caption": f"{name} {best.item():.2f}"}


@dataclass(frozen=True)
class ClassSet(Predictor[Classified]):
    """All the classes whose score is above the threshold."""

    threshold: float
    names: ClassNames
    top_k: int | None

    counted = "predictions"

    def decode(self, outputs: ModelOutputs) -> Classified:
        scores = flat(np.asarray(outputs.values[self.output], np.float32))
        return Classified(scores, scores > self.threshold)

    def columns(self, prediction: Classified) -> Columns:
        classes = marked_classes(prediction.classes)
        columns = {"prediction": classes}
        if self.names.by_index:
            names = self.names.column(np.asarray(classes.values))
            columns["prediction_name"] = pa.ListArray.from_arrays(classes.offsets, names)
        if self.top_k:
            columns["top"] = top_column(*best_classes(prediction.scores, self.top_k), self.names)
        return columns | {"scores": fixed_column(prediction.scores)}

    def count_classes(self, prediction: Classified) -> Mapping[int, int]:
        return count_of_each(np.nonzero(prediction.classes)[1])

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return self.names.by_index

    def draw(self, predicted: Predicted[Classified], position: int) -> Sketch:
        scores, is_predicted = (rows[position] for rows in predicted.prediction)
        best = [index for index in best_classes(scores[None], _CLASSES_IN_A_CAPTION)[0][0] if is_predicted[index]]
        return {"caption": ", ".join(self.names.title(int(index)) for index in best) or "no class"}


def class_columns(stem: str, classes: Array, names: ClassNames | None = None) -> dict[str, pa.Array]:
    """The classes' numbers, and their names where those are known."""
    columns = {stem: pa.array(classes, pa.int64(), mask=classes == NO_CLASS)}
    return columns | ({f"{stem}_name": names.column(classes)} if names and names.by_index else {})


def marked_classes(marks: Array) -> pa.Array:
    """Turns a boolean for each row and class into a list of classes for each row."""
    return list_column(np.count_nonzero(marks, axis=1), pa.array(np.nonzero(marks)[1].astype(np.int32)))


def best_classes(scores: Array, count: int) -> tuple[Array, Array]:
    """Each row's best classes and their scores, best first. Among equal scores the lower index comes first."""
    classes = np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :count]
    return classes, np.take_along_axis(scores, classes, axis=1)


def top_column(classes: Array, scores: Array, names: ClassNames) -> pa.Array:
    fields = {
        "class": pa.array(classes.ravel(), pa.int64()),
        "name": names.column(classes.ravel()),
        "score": pa.array(scores.ravel().astype(np.float32)),
    }
    entries = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return list_column(np.full(len(classes), classes.shape[1]), entries)


def count_of_each(classes: Array) -> dict[int, int]:
    distinct, counts = np.unique(classes, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist()))
