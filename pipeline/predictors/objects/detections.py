"""Boxes or poses, in the pixels of the picture as it is stored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import struct_lists
from pipeline.data.transforms.base import Placement
from pipeline.labels.categories import Categories
from pipeline.labels.class_names import ClassNames
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.classes import count_of_each
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.objects import coco_results
from pipeline.predictors.objects.found import Decoder, Found, corner_and_size
from pipeline.predictors.predictor import ModelOutputs, Participant, Predicted, Predictor, ReadColumns
from pipeline.results.layout import detections_name
from pipeline.tensors import Tensors, by_row

CONFIDENT = 0.25
MOST_DRAWN = 40


@dataclass(frozen=True)
class ModelClasses:
    """One participant's decoder, and what its classes stand for."""

    decoder: Decoder
    names: ClassNames
    categories: Categories


@dataclass(frozen=True)
class Detected:
    rows: list[Found]
    """Each picture's objects, best first, with the classes as the model numbers them."""
    classes: ModelClasses


@dataclass(frozen=True)
class Detections(Predictor[Detected]):
    models: Sequence[ModelClasses]
    confident: float
    """The score from which a detection is drawn and counted."""
    finds_poses: bool

    counted = "confident detections"

    def decode(self, outputs: ModelOutputs) -> Detected:
        classes = self.models[outputs.participant.index]

        values = _real_values(outputs, classes.decoder)

        def decoded(tensors: Sequence[Array], at: Placement) -> Found:
            found = classes.decoder(dict(zip(values, tensors)), at.height, at.width)
            return self._on_picture(found, classes.decoder, at)

        return Detected(by_row(decoded, zip(*values.values()), outputs.placements), classes)

    def _on_picture(self, found: Found, decoder: Decoder, at: Placement) -> Found:
        boxes = np.dstack(at.original(found.boxes[:, ::2], found.boxes[:, 1::2])).reshape(-1, 4)
        points = None
        if self.finds_poses:
            if found.points is None:
                raise ValueError(f"the decoder {decoder.name} gives no keypoints")
            points = np.dstack([*at.original(found.points[..., 0], found.points[..., 1]), found.points[..., 2]])
            boxes = Found.of_poses(points, found.scores).boxes
        elif decoder.stays_in_picture:
            boxes = np.clip(boxes, 0, at.picture[::-1] * 2)
        found = Found(boxes, found.scores.astype(np.float64), found.classes, points)
        is_sound = np.isfinite(boxes).all(axis=1) & np.isfinite(found.scores)
        found = found.take(is_sound if points is None else is_sound & np.isfinite(points).all(axis=(1, 2)))
        return found.take(np.argsort(-found.scores, kind="stable"))

    def columns(self, prediction: Detected) -> Columns:
        return {"detections": detections_column(prediction.rows, prediction.classes.names)}

    def meaning(self, output: str, guessed: OutputMeaning) -> OutputMeaning:
        """All outputs together are what a detector found, so none of them is a vector of classes."""
        has_amounts = guessed.has_amounts and not self.models[0].decoder.is_ranked
        return replace(guessed, head=None, by_token=False, names_a_class=False, has_amounts=has_amounts)

    def count_classes(self, prediction: Detected) -> Mapping[int, int]:
        return count_of_each(np.concatenate([row.classes[row.scores >= self.confident] for row in prediction.rows]))

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return self.models[participant.index].names.by_index

    def draw(self, predicted: Predicted[Detected], position: int) -> Sketch:
        size = predicted.outputs.placements[position].picture
        return draw_stored_detections(predicted.columns, position, self.confident) | {"size": size}

    def files(self, participant: Participant, read: ReadColumns) -> dict[str, Iterable[bytes]]:
        categories = self.models[participant.index].categories
        return {detections_name(participant.suffix): coco_results.coco_results(read(coco_results.COLUMNS), categories)}


def _real_values(outputs: ModelOutputs, decoder: Decoder) -> Tensors:
    """Like `outputs.values`. But a lone output of codes is first cut down to the decoder's shortlist."""
    (key, output), *others = outputs.participant.outputs.items()
    quantization = output.spec.quantization
    if others or output.calibration or not (quantization and quantization.per_tensor and quantization.scale > 0):
        return outputs.values
    dequantize = partial(quantization.dequantize, rank=0)
    return {key: [dequantize(decoder.shortlist(codes, dequantize)) for codes in outputs.codes[key]]}


def detections_column(rows: Sequence[Found], names: ClassNames) -> pa.Array:
    classes = np.concatenate([row.classes for row in rows]).astype(np.int64)
    fields = {
        "box": [row.boxes for row in rows],
        "score": [row.scores for row in rows],
        "class": pa.array(classes),
        "name": names.column(classes),
    }
    if rows[0].points is not None:
        fields["keypoints"] = [row.points for row in rows]
    return struct_lists([len(row.scores) for row in rows], fields)


def draw_stored_detections(columns: Columns, position: int, confident: float = CONFIDENT) -> Sketch:
    entries: list[dict[str, Any]] = columns["detections"][position].values[:MOST_DRAWN].to_pylist()
    entries = [entry for entry in entries if entry["score"] >= confident]
    if entries and "keypoints" in entries[0]:
        return draw_poses(np.array([entry["keypoints"] for entry in entries]), confident)
    corners = np.reshape([entry["box"] for entry in entries], (-1, 4))
    texts = [f"{entry['name'] or entry['class']} {entry['score']:.2f}" for entry in entries]
    return draw_boxes(corner_and_size(corners), texts)


def draw_boxes(boxes: Array, texts: Sequence[str]) -> Sketch:
    return {
        "boxes": [(x, y, width, height, text) for (x, y, width, height), text in zip(boxes.round(1).tolist(), texts)]
    }


def draw_poses(points: Array, least: float) -> Sketch:
    return {"poses": [[(x, y) if seen >= least else None for x, y, seen in pose] for pose in points.round(2).tolist()]}
