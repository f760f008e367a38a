"""Boxes or poses in each picture, scored as COCO scores them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import struct_lists
from pipeline.errors import JobRefused
from pipeline.labels.annotations import Annotations
from pipeline.labels.categories import NO_CATEGORY
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.object_matching import Objects, box_overlaps, match, pose_overlaps
from pipeline.metrics.precision import PrecisionStatistics
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.predictors.objects.detections import (
    CONFIDENT,
    MOST_DRAWN,
    Detected,
    Detections,
    draw_boxes,
    draw_poses,
    draw_stored_detections,
)
from pipeline.predictors.objects.found import Found, corner_and_size
from pipeline.predictors.predictor import Predicted
from pipeline.results.layout import CLASSES
from pipeline.tasks.object_setup import meant_task, plan_objects
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_FINDS_NOTHING = 0.01
_MOST_BOXES = 100
_MOST_POSES = 20
"""COCO scores so many of a category in one picture."""
_SCORED = (
    Metric("ap", "average precision", "rate", interval="bootstrap", headline=True),
    Metric("ap50", "AP at 0.5", "rate"),
    Metric("ap75", "AP at 0.75", "rate"),
    *(Metric(f"ap_{size}", f"AP of {size} objects", "rate") for size in ("small", "medium", "large")),
    *(Metric(f"ar{most}", f"average recall at {most}", "rate") for most in (1, 10, 100)),
)
_METRICS = (*_SCORED, *(metric.agreement for metric in _SCORED if metric.key in ("ap", "ap50", "ar100")))


@dataclass(frozen=True)
class ObjectScorer(Scorer[Detected, list[Objects]]):
    predictor: Detections
    annotations: Annotations | None
    """The reader of the labels. Without labels, the baseline's confident detections are the truth."""
    category_names: Mapping[int, str]

    def truth(self, records: pa.RecordBatch, baseline: Predicted[Detected]) -> list[Objects]:
        if (annotations := self.annotations) is None:
            return list(map(self._as_objects, self._scored(baseline.prediction)))
        cells = records[self.label].to_pylist()
        return by_row(lambda cell, at: annotations.objects(cell, *at.picture), cells, baseline.outputs.placements)

    def _as_objects(self, found: Found) -> Objects:
        found = found.take(found.scores >= self.predictor.confident)
        boxes = corner_and_size(found.boxes)
        nothing = np.zeros(len(boxes), bool)
        points = None if found.points is None else np.dstack([found.points[..., :2], np.ones(found.points.shape[:2])])
        return Objects(boxes, found.classes, boxes[:, 2] * boxes[:, 3], nothing, nothing, points)

    def truth_columns(self, truth: list[Objects]) -> Columns:
        fields = {
            "category": [objects.categories for objects in truth],
            "bbox": [objects.boxes for objects in truth],
            "counted": [np.packbits(objects.counted(), 0, "little")[0] for objects in truth],
        }
        return {"objects": struct_lists([len(objects.boxes) for objects in truth], fields)}

    def score(self, predicted: Predicted[Detected], truth: list[Objects]) -> Scores:
        rows = by_row(_matched, self._scored(predicted.prediction), truth)
        f1 = np.array(list(map(self._f1, rows, truth)))
        matches = struct_lists(
            [len(row["score"]) for row in rows], {key: [row[key] for row in rows] for key in rows[0]}
        )
        return Scores({"f1": f1, "matches": matches}, error=1 - f1)

    def _scored(self, detected: Detected) -> list[Found]:
        """The detections that count, with the data's categories in place of the model's classes."""
        rows = []
        for found in detected.rows:
            found = found._replace(classes=detected.classes.categories.of(found.classes))
            most = _MOST_POSES if self.predictor.finds_poses else _MOST_BOXES
            rows.append(found.take((found.classes > NO_CATEGORY) & (_ranks(found.classes) < most)))
        return rows

    def _f1(self, row: Mapping[str, Array], truth: Objects) -> float:
        """The F1 of one picture's confident detections, at the lowest threshold of overlap."""
        counts = (row["score"] >= self.predictor.confident) & (row["ignored"] & 1 == 0)
        both = np.count_nonzero(counts) + np.count_nonzero(~truth.is_ignored)
        return float(2 * np.count_nonzero(counts & (row["matched"] & 1 == 1)) / both) if both else 1.0

    def draw(self, truth: list[Objects], models: Sequence[Predicted[Detected]], position: int) -> Sequence[Sketch]:
        objects = truth[position]
        shown = np.flatnonzero(~objects.is_ignored)[:MOST_DRAWN]
        names = [self.category_names.get(category) or str(category) for category in objects.categories[shown].tolist()]
        labels = (
            draw_boxes(objects.boxes[shown], names)
            if objects.points is None
            else draw_poses(objects.points[shown], 0.5)
        )
        return [labels, *(self.predictor.draw(model, position) for model in models)]


def _matched(found: Found, truth: Objects) -> dict[str, Array]:
    boxes = corner_and_size(found.boxes)
    if found.points is None or truth.points is None or not len(boxes):
        overlaps = box_overlaps(boxes, truth.boxes, truth.is_crowd)
    elif found.points.shape[1] != truth.points.shape[1]:
        raise ValueError(f"the model gives {found.points.shape[1]} keypoints, and the labels {truth.points.shape[1]}")
    else:
        overlaps = pose_overlaps(found.points, truth)
    matched, ignored = match(overlaps * (found.classes[:, None] == truth.categories), boxes[:, 2] * boxes[:, 3], truth)
    ranks = _ranks(found.classes).astype(np.uint8)
    return {"category": found.classes, "score": found.scores, "rank": ranks, "matched": matched, "ignored": ignored}


def _ranks(categories: Array) -> Array:
    """How many of its own category come before each."""
    order = np.argsort(categories, kind="stable")
    ranks = np.empty(len(categories), np.int64)
    ranks[order] = np.arange(len(categories)) - categories[order].searchsorted(categories[order])
    return ranks


class ObjectTotals(Totals):
    def __init__(self, category_names: Mapping[int, str]) -> None:
        self.category_names = category_names

    def sanity_failure(self, figures: Figures) -> str | None:
        if math.isnan(ap50 := figures["ap50"]):
            return "has no object to find in the labels"
        return f"finds next to nothing (AP at 0.5 is {ap50:.2%})" if ap50 < _FINDS_NOTHING else None

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        assert isinstance(statistics, PrecisionStatistics)
        return {CLASSES: statistics.class_table(self.category_names)}


def _recognize(name: str, setup: TaskSetup) -> str | None:
    meant = meant_task(setup)
    return meant.reason if meant and meant.task == name else None


def _plan(setup: TaskSetup, *, poses: bool) -> Parts:
    objects = plan_objects(setup, poses=poses)
    if not poses and objects.models[0].decoder.name == "movenet":
        raise JobRefused("MoveNet finds poses, and no boxes; give --task keypoints")
    confident = setup.choose_threshold(CONFIDENT, "the default for a confident detection")
    predictor = Detections(next(iter(setup.outputs)), objects.models, confident, poses)
    scorer = ObjectScorer(setup.label, predictor, objects.annotations, objects.category_names)
    return Parts(
        predictor, scorer, MetricSet(_METRICS, partial(ObjectTotals, objects.category_names), PrecisionStatistics)
    )


def _suits_boxes(setup: TaskSetup) -> bool:
    has_tables = any(len(output.shape) == 2 and min(output.shape) >= 4 for output in setup.outputs.values())
    return has_tables and bool(setup.binding.image_columns)


for _name, _counts in (("detection", "objects"), ("keypoints", "poses")):
    register(
        Task(
            _name,
            partial(_plan, poses=_name == "keypoints"),
            MetricSet(_METRICS, statistics=PrecisionStatistics),
            keys=["labels_file", "label_offset", "threshold", "box_format"],
            recognize=partial(_recognize, _name),
            suits=_suits_boxes,
            compares_predictions=True,
            keeps=["image_id"],
            presentation=Presentation(
                _counts,
                ("Worst pictures", "1 - F1"),
                ["ap", "ap50", "ar100"],
                row_score="f1",
                drawn_column="detections",
                redraw=draw_stored_detections,
            ),
        )
    )
