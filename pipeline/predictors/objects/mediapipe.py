"""MediaPipe's detectors, as Model Maker exports them: offsets and scores for the anchors in their metadata."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from interpreter.ir.types import Array
from pipeline.predictors.objects.found import Decoder, Detector, Found, corners_around, unsuppressed

_MIN_SCORE = 0.001
_MOST_KEPT = 300
_USUAL_IOU = 0.3
"""MediaPipe's."""


class MediaPipe(Decoder):
    """Decodes as MediaPipe's object detector does: it takes each anchor's best class, and suppresses across classes."""

    name = "mediapipe"

    def __init__(self, model: Detector) -> None:
        if (stated := model.metadata.anchors) is None:
            raise ValueError("its file has no DETECTOR_METADATA with anchors")
        self._stated = stated
        self._anchors = np.array(stated.anchors).reshape(-1, 4)
        self._boxes_key = _output_for(model, "location", len(self._anchors), stated.values_per_box)
        self._scores_key = _output_for(model, "score", len(self._anchors), stated.classes)
        if stated.values_per_box < 4 or self._boxes_key == self._scores_key:
            raise ValueError("its metadata does not tell its boxes from its scores")
        self.classes = stated.classes
        self._min_score = _MIN_SCORE if model.min_score is None else model.min_score
        self._iou = _USUAL_IOU if model.nms_iou is None else model.nms_iou

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        return "detection" if model.metadata.anchors and len(model.outputs) == 2 else None

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        table = outputs[self._scores_key].reshape(len(self._anchors), -1)
        scores = expit(table.max(axis=1)) if self._stated.has_logits else table.max(axis=1)
        chosen = np.flatnonzero(scores > self._min_score)
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
        stored = outputs[self._boxes_key].reshape(len(self._anchors), -1)
        offsets = stored[chosen][:, [1, 0, 3, 2]] / np.array(self._stated.divisors)
        anchors = self._anchors[chosen]
        centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
        sizes = (np.exp(offsets[:, 2:]) if self._stated.has_log_sizes else offsets[:, 2:]) * anchors[:, 2:]
        boxes = corners_around(centres, sizes) * (width, height, width, height)
        found = Found(boxes, scores[chosen], table[chosen].argmax(axis=1)).take((sizes >= 0).all(axis=1))
        return found.take(unsuppressed(found.boxes, np.zeros(len(found.boxes), int), self._iou, _MOST_KEPT))


def _output_for(model: Detector, role: str, anchors: int, values: int) -> str:
    """Finds the output by its size. If both outputs have that size, its name in the metadata decides."""
    fitting = [key for key, output in model.outputs.items() if math.prod(output.spec.shape) == anchors * values]
    named = [key for key in fitting if model.outputs[key].metadata.name == role]
    if len(keys := named or fitting) != 1:
        raise ValueError(f"it needs one output `{role}` of {anchors:,} anchors by {values}, as its metadata states")
    return keys[0]
