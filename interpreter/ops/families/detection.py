"""The end of an SSD detector: boxes are decoded against their anchors, and the best of them kept."""

import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, Tensor, require, require_supported
from interpreter.ops.contract.custom_options import custom_options, typed_option
from interpreter.ops.contract.registry import F32, QUANTIZED, operator
from interpreter.ops.families.searching import greatest_first
from interpreter.ops.families.suppression import STRUCK, Picks, Ranked, pick_greedily


@dataclass(frozen=True)
class _Settings:
    classes: int
    max_detections: int
    classes_per_detection: int
    detections_per_class: int
    regular: bool
    """Whether each class is suppressed on its own. Otherwise a box competes with its best class's score."""
    min_score: np.float32
    max_overlap: np.float32
    scales: Array
    """What the encodings of y, x, height and width were multiplied by."""

    @classmethod
    def of(cls, op: Op) -> Self:
        options = custom_options(op)
        settings = cls(
            typed_option(options, "num_classes", int),
            typed_option(options, "max_detections", int),
            typed_option(options, "max_classes_per_detection", int),
            typed_option(options, "detections_per_class", int, 100),
            typed_option(options, "use_regular_nms", bool, False),
            np.float32(typed_option(options, "nms_score_threshold", float)),
            np.float32(typed_option(options, "nms_iou_threshold", float)),
            np.array([typed_option(options, f"{part}_scale", float) for part in "yxhw"], np.float32),
        )
        least = min(settings.classes, settings.classes_per_detection, settings.max_detections + 1)
        require(least > 0, "its numbers of classes and detections must be positive")
        require(not settings.regular or settings.detections_per_class > 0, "detections_per_class must be positive")
        require(0 < settings.max_overlap <= 1, "nms_iou_threshold must be above 0 and at most 1")
        return settings

    def decode(self, encodings: Array, anchors: Array) -> Array:
        """Corners from (y, x, height, width). The reference works in float64, and rounds centers and halves."""
        relative = encodings / self.scales.astype(np.float64)
        sizes = anchors[..., 2:]
        centers = (relative[..., :2] * sizes + anchors[..., :2]).astype(np.float32)
        halves = (0.5 * np.exp(relative[..., 2:]) * sizes).astype(np.float32)
        return np.concatenate([centers - halves, centers + halves], -1)

    def pick(self, boxes: Array, scores: Array) -> Picks:
        """`scores` is [rows, classes, anchors]."""

        def rescore(rivals: Array, overlaps: Array, picked: Array) -> Array:
            struck = overlaps > self.max_overlap
            struck[np.arange(len(picked)), picked] = True
            return np.where(struck, STRUCK, rivals)

        candidates = np.where(scores >= self.min_score, scores, STRUCK)
        per_class = self.detections_per_class if self.regular else None
        return pick_greedily(boxes, candidates, self.max_detections, rescore, per_class)


def _best_classes(scores: Array, count: int) -> Array:
    """The `count` best for each detection. Ties fall as they do in LiteRT's partial heap sort."""
    ranked = greatest_first(scores, min(count + 1, scores.shape[-1]))
    tied = (np.diff(np.take_along_axis(scores, ranked, -1)) == 0).any(axis=-1) & (count > 1)
    for detection in np.flatnonzero(tied):
        entries = [Ranked.of(score, index) for index, score in enumerate(scores[detection].tolist())]
        heap = entries[:count]
        heapq.heapify(heap)
        for entry in entries[count:]:
            heapq.heappushpop(heap, entry)
        ranked[detection, :count] = [heapq.heappop(heap).index for _ in range(count)][::-1]
    return ranked[..., :count]


def _check_inputs(encodings: Tensor, scores: Tensor, anchors: Tensor, classes: int) -> None:
    count = anchors.size // 4
    fits = anchors.shape == (count, 4) and encodings.shape[:-1] == scores.shape[:-1] == (1, count)
    shapes = ", ".join(str(list(x.shape)) for x in (encodings, scores, anchors))
    require(
        fits and encodings.shape[-1] >= 4, f"it needs [1, n, 4] boxes, [1, n, c] scores and [n, 4] anchors: {shapes}"
    )
    require(0 <= scores.shape[-1] - classes <= 1, f"it has {scores.shape[-1]} scores a box for {classes} classes")
    for x in (encodings, scores, anchors):
        require_supported(x.dtype is F32 or (x.is_quantized and x.scale > 0), f"{x.name!r} as plain {x.dtype}")


@operator("TFLite_Detection_PostProcess", dtypes=(F32, *QUANTIZED), custom=True, note="unused slots hold zeros")
def detection_postprocess(op: Op) -> Execute:
    settings = _Settings.of(op)
    encodings, scores, anchors = op.inputs
    _check_inputs(encodings, scores, anchors, settings.classes)
    slots = settings.max_detections * settings.classes_per_detection
    op.returns((1, slots, 4), (1, slots), (1, slots), (1,), dtype=F32)
    greater = np.fmax if scores.dtype is F32 else np.maximum  # the one passes over NaN, the other is faster

    def execute(encoded: Array, predictions: Array, priors: Array) -> tuple[Array, ...]:
        boxes = settings.decode(encodings.real(encoded[:, 0, :, :4]), anchors.real(priors))
        reject_rows(boxes[..., :2] > boxes[..., 2:], "one of its boxes has a negative size")
        boxes, predictions = same_rows(boxes, predictions[:, 0, :, -settings.classes :])  # without the background
        rivals = predictions.swapaxes(1, 2) if settings.regular else greater.reduce(predictions, -1)[:, None]
        picks = settings.pick(boxes, scores.real(rivals))
        used = np.arange(settings.max_detections) < picks.counts[:, None]
        row, detection = np.nonzero(used)
        anchor = picks.boxes[used]
        if settings.regular:
            classes = picks.classes[used][:, None]
            places = detection[:, None]
        else:
            listed = min(settings.classes_per_detection, settings.classes)
            classes = _best_classes(scores.real(predictions[row, anchor]), listed)
            places = detection[:, None] * settings.classes_per_detection + np.arange(listed)
        row, anchor = row[:, None], anchor[:, None]
        results = []
        for found in (boxes[row, anchor], classes, scores.real(predictions[row, anchor, classes])):
            results.append(np.zeros((len(boxes), 1, slots, *found.shape[2:]), np.float32))
            results[-1][row, 0, places] = found
        return *results, picks.counts[:, None].astype(np.float32)

    return execute
