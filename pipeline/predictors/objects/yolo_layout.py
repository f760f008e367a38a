"""Works out what the numbers in a YOLO's output mean, once for each model and before any picture is decoded."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from interpreter.ir.types import Array
from pipeline.predictors.objects.found import Detector

BOX_FIELDS = 4
LISTED_FIELDS = 6
"""The values for each box, in a model that lists its best boxes: four corners, the score and the class."""
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_PROBED_PICTURES = 8
_LARGEST_FRACTION = 4
"""Anchors cover the whole picture, so positions in pixels reach far beyond this."""
_SCORE_SLACK = 0.05
_USUAL_LIST = 300


@dataclass(frozen=True)
class Layout:
    key: str
    """The output's key. That output is a table with an entry for each anchor, or for each listed box."""
    has_fields_first: bool
    is_listed: bool
    first_score: int
    classes: int | None
    """How many scores an entry has. None for a list, whose entries have one score and a class."""
    point_fields: int
    """The last fields of an entry. Others between the scores and those, such as a mask's, are not read."""
    values_per_point: int
    has_box_fractions: bool = False
    has_point_fractions: bool = False

    def table(self, output: Array) -> Array:
        """The output as a table with one entry in each row."""
        table = output.reshape(output.shape[-2:])
        return table.T if self.has_fields_first else table

    def points(self, entries: Array) -> Array:
        return entries[:, -self.point_fields :].reshape(
            -1, self.point_fields // self.values_per_point, self.values_per_point
        )


def anchor_counts(model: Detector, per_cell: int) -> set[int]:
    height, width = model.input_size or (0, 0)
    return {per_cell * sum(-(-height // step) * -(-width // step) for step in strides) for strides in _STRIDES}


def find_layout(model: Detector, first_score: int, anchors: set[int], *, has_centres: bool) -> Layout:
    """Works out the output's layout from the metadata, the graph, and the outputs for the first pictures.

    An output that lists its detections has corners, unless `has_centres` says that it has centres and sizes. Raises
    ValueError.
    """
    shapes = {key: output.spec.shape[-2:] for key, output in model.outputs.items() if len(output.spec.shape) in (2, 3)}
    if len(shapes) != 1 or min(next(iter(shapes.values()))) < 1:
        raise ValueError("it takes one output of anchors by boxes and classes, as [1, 84, 8400] is")
    ((key, shape),) = shapes.items()
    head = model.metadata.head
    if head and head.task not in ("detect", "segment", "pose"):
        raise ValueError(f"its metadata has the task {head.task!r}, which is not decoded")
    outputs = (tensors[key].reshape(tensors[key].shape[-2:]) for tensors in model.first_outputs())
    sample = next((table for table in islice(outputs, _PROBED_PICTURES) if table[np.isfinite(table)].any()), None)

    points, values_per_point = head.keypoints if head and head.keypoints else (model.keypoints or 0, 3)
    point_fields = points * values_per_point
    if _is_listed(model, shape, anchors, point_fields, sample):
        layout = Layout(key, False, True, BOX_FIELDS, None, point_fields, values_per_point)
        if sample is not None and not has_centres and not head and not _has_corners(sample):
            raise ValueError("its listed boxes are not two corners; if they are a centre and a size, it is an rtdetr")
    else:
        axis = _axis_of_fields(shape, anchors, first_score, (model.class_count or 0) + point_fields)
        classes = _count_classes(
            model, key, shape[axis] - first_score - point_fields, shape[1 - axis] if axis == 0 else 1
        )
        layout = Layout(key, axis == 0, False, first_score, classes, point_fields, values_per_point)
    return _with_units(layout, model, sample, has_centres=has_centres)


def _is_listed(
    model: Detector, shape: tuple[int, ...], anchors: set[int], point_fields: int, sample: Array | None
) -> bool:
    head = model.metadata.head
    if shape[1] < LISTED_FIELDS + point_fields:
        return False
    if head and head.lists_boxes is not None and not head.is_rt_detr:
        return head.lists_boxes
    has_masks = len(model.outputs) > 1
    if not anchors.isdisjoint(shape) or (shape[1] != LISTED_FIELDS + point_fields and not has_masks):
        return False
    if sample is None:
        return shape[0] == _USUAL_LIST or model.class_count != LISTED_FIELDS - BOX_FIELDS
    return bool((np.abs(sample[:, 5] - np.rint(sample[:, 5])) < 1e-3).all())


def _has_corners(sample: Array) -> bool:
    """A few of the boxes with the lowest scores may be turned inside out."""
    boxes = sample[sample[:, :BOX_FIELDS].any(axis=1)]
    return bool(np.count_nonzero((boxes[:, 2:4] < boxes[:, :2]).any(axis=1)) <= len(boxes) // 10)


def _axis_of_fields(shape: tuple[int, ...], anchors: set[int], first_score: int, others: int) -> int:
    """Which axis holds an entry's fields.

    It is the one that does not count anchors, or else the one that fits the classes, or else the shorter.
    """
    return min(
        (1, 0),
        key=lambda axis: (
            shape[1 - axis] not in anchors,
            shape[axis] != first_score + others,
            shape[axis] <= first_score,
            shape[axis],
        ),
    )


def _count_classes(model: Detector, key: str, room: int, run: int) -> int:
    """`room` is the number of fields that may be scores. `run` is how many values of one field lie in a row."""
    parts = [part / run for part in model.outputs[key].parts]
    if model.metadata.head:
        count = model.metadata.head.classes
    elif len(parts) == 3 and parts[0] == BOX_FIELDS and parts[1].is_integer():  # boxes, scores, and points or masks
        count = int(parts[1])
    else:
        count = min(room, model.class_count or room) if len(model.outputs) > 1 else room
    if not 1 <= count <= room:
        raise ValueError(f"its output has room for {max(room, 0)} classes, and needs {max(count, 1)}")
    return count


def _with_units(layout: Layout, model: Detector, sample: Array | None, *, has_centres: bool) -> Layout:
    if sample is None:
        if not model.metadata.head:
            raise ValueError(
                f"it gives only zeros for the first {_PROBED_PICTURES} pictures and has no metadata, so its boxes may "
                "be in pixels or in fractions; put a picture with an object first"
            )
        # Ultralytics exports fractions, except in the lists of its models from PyTorch.
        boxes = points = has_centres or not (layout.is_listed and model.has_channels_first)
    else:
        table = np.nan_to_num(layout.table(sample))
        scores = table[:, BOX_FIELDS : layout.first_score + (layout.classes or 1)]
        if scores.min() < -_SCORE_SLACK or scores.max() > 1 + _SCORE_SLACK:
            raise ValueError(f"its scores would lie between {scores.min():.3g} and {scores.max():.3g}")
        boxes = bool(table[:, : BOX_FIELDS if layout.is_listed else 2].max() <= _LARGEST_FRACTION)
        points = bool(layout.point_fields and layout.points(table)[..., :2].max() <= _LARGEST_FRACTION)
    return replace(layout, has_box_fractions=boxes, has_point_fractions=points)
