"""Boxes or poses in each picture, scored as COCO scores them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.transforms.base import Placement
from pipeline.errors import JobRefused
from pipeline.evaluation.objects import coco_results
from pipeline.evaluation.objects.categories import NO_CATEGORY
from pipeline.evaluation.objects.found import Found
from pipeline.evaluation.objects.matching import Objects, box_overlaps, match, pose_overlaps
from pipeline.evaluation.objects.planning import ObjectPlan, meant_task, plan_objects
from pipeline.evaluation.rows import by_row, lazily
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Record, Worst
from pipeline.measures.metrics import Metric
from pipeline.measures.precision import PrecisionPool
from pipeline.results.layout import CLASSES, detections_name

_CONFIDENT = 0.25
_FINDS_NOTHING = 0.01
_DRAWN = 40
_RATES = {"ap50": "AP at 0.5", "ap75": "AP at 0.75"}
_RATES |= {f"ap_{size}": f"AP of {size} objects" for size in ("small", "medium", "large")}
_RATES |= {f"ar{most}": f"average recall at {most}" for most in (1, 10, 100)}
_CLASS_SCHEMA = pa.schema(
    {"model": pa.string(), "class": pa.int64(), "name": pa.string(), "support": pa.int64(), "predicted": pa.int64()}
    | dict.fromkeys(("ap", *_RATES), pa.float64())
    | {"curve": pa.list_(pa.float32())}
)


@task("detection")
@dataclass(frozen=True)
class Detection(Task):
    declared = (
        Metric("ap", "average precision", "rate", interval="bootstrap", headline=True),
        *(Metric(key, title, "rate") for key, title in _RATES.items()),
    )
    keys = ("labels_file", "label_offset", "threshold", "box_format")
    counts, class_rates, pool = "objects", ("ap", "ap50", "ar100"), PrecisionPool
    worst_rows, agreement, decodes = ("Worst pictures", "1 - F1"), ("ap", "ap50", "ar100"), True
    finds_objects = True
    _poses: ClassVar[bool] = False
    _most_per_category: ClassVar[int] = 100

    objects: ObjectPlan
    confident: float
    """The score from which a detection is drawn, and counts as the baseline's word where there are no labels."""
    ranked_outputs: Sequence[str]

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        return meant_task(setup) == cls.name

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        objects, outputs = plan_objects(setup, poses=cls._poses), list(setup.predictors[0].outputs)
        if not cls._poses and objects.decoders[0].name == "movenet":
            raise JobRefused("MoveNet finds poses, and no boxes; give --task keypoints")
        confident = _CONFIDENT if setup.options.threshold is None else setup.options.threshold
        return cls(outputs[0], setup.column, objects, confident, outputs * objects.decoders[0].is_ranked)

    def compares_values(self, output: str) -> bool:
        return output not in self.ranked_outputs

    def truth(self, records: pa.RecordBatch, placements: Callable[[], list[Placement]]) -> list[Objects]:
        annotations = self.objects.annotations
        assert annotations is not None
        return by_row(
            lambda cell, at: annotations.objects(cell, *at.picture), records[self.column].to_pylist(), placements()
        )

    def as_truth(self, predicted: Predicted) -> list[Objects]:
        def objects(found: Found) -> Objects:
            boxes, none = _sized(found), np.zeros(len(found.scores), bool)
            points = (
                None if found.points is None else np.dstack([found.points[..., :2], np.ones(found.points.shape[:2])])
            )
            return Objects(boxes, found.classes, boxes[:, 2] * boxes[:, 3], none, none, points)

        return [objects(found.take(found.scores >= self.confident)) for found in self._found(predicted)]

    def truth_columns(self, truth: list[Objects]) -> Columns:
        rows = [
            {"category": own.categories, "bbox": own.boxes, "counted": np.packbits(own.counted(), 0, "little")[0]}
            for own in truth
        ]
        return {"objects": _listed(rows), "_truth_sketch": lazily(self._sketch_objects, truth)}

    def score(self, predicted: Predicted, truth: list[Objects]) -> Columns:
        found = self._found(predicted)
        rows = by_row(self._matched, found, truth)
        errors = np.array([self._error(row, own) for row, own in zip(rows, truth)])
        sketches = lazily(self._sketch, found, predicted.placements())
        return {"detections": _listed(rows), "_error": errors, "_wrong": errors > 0, "_sketch": sketches}

    def _found(self, predicted: Predicted) -> list[Found]:
        """In the picture's pixels and the data's categories, best first."""
        decoder, categories = self.objects.decoders[predicted.predictor], self.objects.categories[predicted.predictor]

        def decoded(outputs: Sequence[Array], at: Placement) -> Found:
            found = decoder(dict(zip(predicted.outputs, outputs)), at.height, at.width)
            boxes, points = np.dstack(at.original(found.boxes[:, ::2], found.boxes[:, 1::2])).reshape(-1, 4), None
            if self._poses:
                if found.points is None:
                    raise ValueError(f"the decoder {decoder.name} gives no keypoints")
                points = np.dstack([*at.original(found.points[..., 0], found.points[..., 1]), found.points[..., 2]])
                boxes = Found.of_poses(points, found.scores).boxes
            elif decoder.stays_in_picture:
                boxes = np.clip(boxes, 0, at.picture[::-1] * 2)
            found = Found(boxes, found.scores.astype(np.float64), categories.of(found.classes), points)
            is_sound = np.isfinite(boxes).all(axis=1) & np.isfinite(found.scores) & (found.classes > NO_CATEGORY)
            found = found.take(is_sound if points is None else is_sound & np.isfinite(points).all(axis=(1, 2)))
            found = found.take(np.argsort(-found.scores, kind="stable"))
            return found.take(_ranks(found.classes) < self._most_per_category)

        return by_row(decoded, zip(*predicted.outputs.values()), predicted.placements())

    def _matched(self, found: Found, truth: Objects) -> dict[str, Array]:
        boxes = _sized(found)
        if found.points is None or truth.points is None or not len(boxes):
            overlaps = box_overlaps(boxes, truth.boxes, truth.is_crowd)
        elif found.points.shape[1] != truth.points.shape[1]:
            raise ValueError(
                f"the model gives {found.points.shape[1]} keypoints, and the labels {truth.points.shape[1]}"
            )
        else:
            overlaps = pose_overlaps(found.points, truth)
        matched, ignored = match(
            overlaps * (found.classes[:, None] == truth.categories), boxes[:, 2] * boxes[:, 3], truth
        )
        row = {"category": found.classes, "score": found.scores, "bbox": boxes}
        row |= {} if found.points is None else {"keypoints": found.points}
        return row | {"rank": _ranks(found.classes).astype(np.uint8), "matched": matched, "ignored": ignored}

    def _error(self, row: Mapping[str, Array], truth: Objects) -> float:
        """1 - F1 of the confident detections, at the least overlap."""
        counts = (row["score"] >= self.confident) & (row["ignored"] & 1 == 0)
        both = np.count_nonzero(counts) + np.count_nonzero(~truth.is_ignored)
        return float(1 - 2 * np.count_nonzero(counts & (row["matched"] & 1 == 1)) / both) if both else 0.0

    def _sketch(self, found: Found, at: Placement) -> dict[str, Any]:
        found = found.take(np.flatnonzero(found.scores >= self.confident)[:_DRAWN])
        texts = [f"{self._name(kind)} {score:.2f}" for kind, score in zip(found.classes.tolist(), found.scores)]
        return {"size": at.picture, **_drawing(_sized(found), texts, found.points, self.confident)}

    def _sketch_objects(self, truth: Objects) -> dict[str, Any]:
        shown = np.flatnonzero(~truth.is_ignored)[:_DRAWN]
        points = None if truth.points is None else truth.points[shown]
        return _drawing(truth.boxes[shown], list(map(self._name, truth.categories[shown].tolist())), points, 0.5)

    def _name(self, category: int) -> str:
        return self.objects.names.get(category) or str(category)

    def start(self) -> Record:
        return Record(worst=Worst("_error", "_wrong", sketches=("_truth_sketch", "_sketch")))

    def doubt(self, tally: Any, figures: Mapping[str, float]) -> str | None:
        if np.isnan(figures["ap50"]):
            return "has no object to find in the labels"
        return (
            f"finds next to nothing (AP at 0.5 is {figures['ap50']:.2%})" if figures["ap50"] < _FINDS_NOTHING else None
        )

    def tables(self, tallies: Mapping[str, Any], pools: Mapping[str, Any]) -> dict[str, pa.Table]:
        rows = [
            {"model": model, "class": kind, "name": self.objects.names.get(kind), **row}
            for model, pool in pools.items()
            for kind, row in pool.by_category.items()
        ]
        return {CLASSES: pa.Table.from_pylist(rows, _CLASS_SCHEMA)}

    def files(self, candidate: str | None, scores: Callable[..., Iterable[Columns]]) -> dict[str, Iterable[bytes]]:
        return {detections_name(candidate): coco_results.coco_results(scores(*coco_results.STEMS))}


@task("keypoints")
class Keypoints(Detection):
    counts, _poses, _most_per_category = "poses", True, 20


def _sized(found: Found) -> Array:
    return np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])


def _ranks(categories: Array) -> Array:
    """How many of its own category come before each."""
    order, ranks = np.argsort(categories, kind="stable"), np.empty(len(categories), np.int64)
    ranks[order] = np.arange(len(categories)) - categories[order].searchsorted(categories[order])
    return ranks


def _listed(rows: Sequence[Mapping[str, Array]]) -> pa.Array:
    """For each row a list of structs, from an array for each field."""
    fields = {}
    for name in rows[0]:
        values = np.concatenate([row[name].ravel() for row in rows])
        widths = np.concatenate([np.full(len(row[name]), np.prod(row[name].shape[1:]), np.int32) for row in rows])
        fields[name] = (
            pa.ListArray.from_arrays(np.append(0, widths.cumsum()).astype(np.int32), values)
            if rows[0][name].ndim > 1
            else pa.array(values)
        )
    starts = np.cumsum([0, *(len(row["category"]) for row in rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(list(fields.values()), list(fields)))


def _drawing(boxes: Array, texts: Sequence[str], points: Array | None, least: float) -> dict[str, Any]:
    if points is None:
        return {"boxes": [[*box, text] for box, text in zip(boxes.round(1).tolist(), texts)]}
    return {"poses": [[[x, y] if seen >= least else None for x, y, seen in pose] for pose in points.round(2).tolist()]}
