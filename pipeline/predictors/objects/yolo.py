"""YOLOv5, YOLOv8 and later, and RT-DETR. Thresholds and suppression are those of their makers' own validation."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from interpreter.ir.types import Array
from pipeline.predictors.objects.found import Decoder, Detector, Found, corners_around, unsuppressed
from pipeline.predictors.objects.yolo_layout import BOX_FIELDS, anchor_counts, find_layout
from pipeline.tensors import squeezed

_MIN_SCORE = 0.001
_MOST_CANDIDATES = 30_000
_MOST_KEPT = 300
_COCO_CLASSES = 80
_LARGEST_STRIDE = 32
_TASKS = {"detect": "detection", "segment": "detection", "pose": "keypoints"}


class Yolo8(Decoder):
    """Decodes YOLOv8 and later.

    The output has a centre, a size and each class's score for every anchor; or it lists corners, each with a score and
    a class.
    """

    name = "yolov8"
    stays_in_picture = True
    _first_score: ClassVar[int] = BOX_FIELDS
    _anchors_per_cell: ClassVar[int] = 1
    _usual_iou: ClassVar[float] = 0.7
    _has_queries: ClassVar[bool] = False
    """Whether its entries are a transformer's queries, which always have centres and need no suppression."""

    def __init__(self, model: Detector) -> None:
        anchors = set() if self._has_queries else anchor_counts(model, self._anchors_per_cell)
        self._layout = find_layout(model, self._first_score, anchors, has_centres=self._has_queries)
        self.is_ranked = self._layout.is_listed or self._has_queries
        self.classes = self._layout.classes
        self._min_score = _MIN_SCORE if model.min_score is None else model.min_score
        self._iou = self._usual_iou if model.nms_iou is None else model.nms_iou

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        shapes = [shape for output in model.outputs.values() if len(shape := squeezed(output.spec.shape)) == 2]
        if len(shapes) != 1:
            return None
        if head := model.metadata.head:
            is_ours = head.is_rt_detr == cls._has_queries and cls._anchors_per_cell == 1
            return _TASKS.get(head.task) if is_ours else None
        fits_strides = all(side > 0 and side % _LARGEST_STRIDE == 0 for side in model.input_size or (0,))
        if cls._has_queries or not fits_strides or anchor_counts(model, cls._anchors_per_cell).isdisjoint(shapes[0]):
            return None
        if cls._anchors_per_cell > 1:
            return "detection" if len(model.outputs) == 1 and min(shapes[0]) > cls._first_score else None
        # With the fields last, it could be a YOLOX, whose boxes are not decoded yet.
        return "detection" if shapes[0][0] - cls._first_score in (model.class_count, _COCO_CLASSES) else None

    def shortlist(self, codes: Array, dequantize: Callable[[Array], Array]) -> Array:
        if self._layout.is_listed:
            return codes
        table = self._layout.table(codes)
        best = dequantize(self._class_scores(table).max(axis=1))
        objectness = dequantize(table[:, BOX_FIELDS]) if self._first_score > BOX_FIELDS else 1
        entries = table[(best * objectness > self._min_score) | (objectness < 0)]
        return entries.T if self._layout.has_fields_first else entries

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        layout = self._layout
        table = layout.table(outputs[layout.key])
        if layout.is_listed:
            chosen = np.flatnonzero(table[:, BOX_FIELDS] > self._min_score)
            scores = table[chosen, BOX_FIELDS]
            classes = np.rint(table[chosen, BOX_FIELDS + 1])
        else:
            chosen, classes, scores = self._candidates(table)
        stored = table[chosen, :BOX_FIELDS].astype(np.float64)
        has_corners = layout.is_listed and not self._has_queries
        boxes = stored if has_corners else corners_around(stored[:, :2], stored[:, 2:])
        boxes *= (width, height, width, height) if layout.has_box_fractions else 1
        found = Found(boxes, scores, classes.astype(np.int64))
        if not self.is_ranked:
            kept = unsuppressed(found.boxes, found.classes, self._iou, _MOST_KEPT)
            found = found.take(kept)
            chosen = chosen[kept]
        return found._replace(points=self._points(table[chosen], height, width)) if layout.point_fields else found

    def _class_scores(self, table: Array) -> Array:
        return table[:, self._first_score : self._first_score + (self.classes or 0)]

    def _candidates(self, table: Array) -> tuple[Array, Array, Array]:
        """The entry, the class and the score of each that passes the threshold, best first."""
        scores = self._class_scores(table)
        scores = scores * table[:, BOX_FIELDS, None] if self._first_score > BOX_FIELDS else scores
        # Few anchors have any score worth looking at.
        entries = np.flatnonzero(scores.max(axis=1) > self._min_score)
        scores = scores[entries]
        places, classes = np.nonzero(scores > self._min_score)
        best = np.argsort(-scores[places, classes], kind="stable")
        best = best[: _MOST_KEPT if self._has_queries else _MOST_CANDIDATES]
        return entries[places[best]], classes[best], scores[places[best], classes[best]]

    def _points(self, entries: Array, height: int, width: int) -> Array:
        stored = self._layout.points(entries)
        places = stored[..., :2] * ((float(width), float(height)) if self._layout.has_point_fractions else (1.0, 1.0))
        return np.dstack([places, stored[..., 2] if stored.shape[2] > 2 else np.ones(stored.shape[:2])])


class Yolo5(Yolo8):
    """Like YOLOv8, but with three anchors for each cell, and an objectness before the classes."""

    name = "yolov5"
    _first_score = BOX_FIELDS + 1
    _anchors_per_cell = 3
    _usual_iou = 0.6


class RtDetr(Yolo8):
    name = "rtdetr"
    _has_queries = True
