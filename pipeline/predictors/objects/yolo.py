"""YOLOv5, and YOLOv8 and later. Thresholds and suppression are those of their makers' own validation."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.object_matching import box_overlaps
from pipeline.predictors.objects.found import Decoder, Detector, Found, corner_and_size
from pipeline.tensors import squeezed

_MIN_SCORE = 0.001
_CANDIDATES, _KEPT = 30_000, 300
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_COCO_CLASSES = 80
_LISTED_FIELDS = 6
"""Of an export that suppresses by itself: two corners, the score and the class."""


class Yolo8(Decoder):
    """For each anchor a centre, a size and each class's score; then a pose's points or a mask's coefficients."""

    name, stays_in_picture = "yolov8", True
    _first_class: ClassVar[int] = 4
    _anchors_per_cell: ClassVar[int] = 1
    _usual_iou: ClassVar[float] = 0.7

    def __init__(self, model: Detector) -> None:
        tables = {key: out.spec.shape[-2:] for key, out in model.outputs.items() if len(out.spec.shape) in (2, 3)}
        if len(tables) != 1 or min(next(iter(tables.values()))) < 1:
            raise ValueError("it takes one output of anchors by boxes and classes, as [1, 84, 8400] is")
        ((self._key, shape),), anchors = tables.items(), self._anchor_counts(model)
        self._points = 3 * (model.keypoints or 0)
        wanted = self._first_class + (model.class_count or 0) + self._points
        # The axis of the fields is not that of the anchors, or has room for just the classes, or is the shorter.
        fields = min(
            (1, 0),
            key=lambda axis: (
                shape[1 - axis] not in anchors,
                shape[axis] != wanted,
                shape[axis] <= self._first_class,
                shape[axis],
            ),
        )
        self._is_transposed = fields == 0
        self._may_be_listed = shape[1] == _LISTED_FIELDS + self._points and shape[0] not in anchors
        self.is_ranked = self._may_be_listed and (shape[0] == _KEPT or shape[fields] != wanted)
        scores = shape[fields] - self._first_class - self._points
        self._scores = min(scores, model.class_count or scores) if len(model.outputs) > 1 else scores
        if self._scores < 1:
            raise ValueError(f"its output {list(shape)} has no room for classes")
        self.classes = None if self.is_ranked else self._scores
        self._min_score = _MIN_SCORE if model.min_score is None else model.min_score
        self._iou = self._usual_iou if model.nms_iou is None else model.nms_iou

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        shapes = [shape for out in model.outputs.values() if len(shape := squeezed(out.spec.shape)) == 2]
        if len(shapes) != 1:
            return None
        is_gridded = not cls._anchor_counts(model).isdisjoint(shapes[0])
        if cls._anchors_per_cell > 1:
            return "detection" if is_gridded and len(model.outputs) == 1 else None
        if model.stated_task:
            return {"detect": "detection", "segment": "detection", "pose": "keypoints"}.get(model.stated_task)
        # With the fields last, it could be a YOLOX, whose boxes are not decoded yet.
        return (
            "detection"
            if is_gridded and shapes[0][0] - cls._first_class in (model.class_count, _COCO_CLASSES)
            else None
        )

    @classmethod
    def _anchor_counts(cls, model: Detector) -> set[int]:
        height, width = model.input_size or (0, 0)
        return {cls._anchors_per_cell * sum(-(-height // s) * -(-width // s) for s in strides) for strides in _STRIDES}

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        table = outputs[self._key].reshape(outputs[self._key].shape[-2:])
        if is_listed := self._may_be_listed and _is_listed(table):
            anchors = np.flatnonzero(table[:, 4] > self._min_score)
            boxes, scores, classes = (
                table[anchors, :4].astype(np.float64),
                table[anchors, 4],
                np.rint(table[anchors, 5]),
            )
        else:
            table = table.T if self._is_transposed else table
            anchors, classes, scores = self._candidates(table)
            centres, sizes = table[anchors, :2].astype(np.float64), table[anchors, 2:4]
            boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        # Centres, unlike sizes, stay near the picture, so they tell fractions of it from pixels.
        scale = (width, height) if table[:, : 4 if is_listed else 2].max() <= 2 else (1, 1)
        points = (
            table[anchors, -self._points :].reshape(len(anchors), self._points // 3, 3) * (*scale, 1.0)
            if self._points
            else None
        )
        found = Found(boxes * (*scale, *scale), scores, classes.astype(np.int64), points)
        return found if is_listed else found.take(_unsuppressed(found, self._iou))

    def _candidates(self, table: Array) -> tuple[Array, Array, Array]:
        """Every class of every anchor that passes the threshold, best first."""
        scores = table[:, self._first_class : self._first_class + self._scores]
        scores = scores * table[:, 4:5] if self._first_class > 4 else scores
        anchors, classes = np.nonzero(scores > self._min_score)
        best = np.argsort(-scores[anchors, classes], kind="stable")[:_CANDIDATES]
        return anchors[best], classes[best], scores[anchors[best], classes[best]]


class Yolo5(Yolo8):
    """The same with three anchors for each cell, and an objectness before the classes."""

    name = "yolov5"
    _first_class, _anchors_per_cell, _usual_iou = 5, 3, 0.6


def _is_listed(table: Array) -> bool:
    return bool((np.abs(table[:, 5] - np.rint(table[:, 5])) < 1e-3).all() and (table[:, 2:4] >= table[:, :2]).all())


def _unsuppressed(found: Found, most_overlap: float) -> Array:
    """Greedily and within each class, of boxes that come best first."""
    boxes = corner_and_size(found.boxes)
    rivals = {kind: np.flatnonzero(found.classes == kind) for kind in np.unique(found.classes).tolist()}
    alive, kept = np.ones(len(boxes), bool), list[int]()
    while len(kept) < _KEPT and alive.any():
        kept.append(best := int(alive.argmax()))
        own = rivals[found.classes[best]]
        alive[own[box_overlaps(boxes[best, None], boxes[own])[0] > most_overlap]] = alive[best] = False
    return np.array(kept, int)
