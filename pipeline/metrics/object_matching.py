"""Matches detections with labelled objects, by COCO's rules. Boxes are left, top, width and height."""

from typing import NamedTuple

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.precision import AREAS, OVERLAPS

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
"""How far annotators disagree on each of a person's points, as COCO has measured it."""
_LEAST, _MOST = np.array(list(AREAS.values())).T[..., None]
_BITS = (np.uint64(1) << np.arange(len(AREAS) * len(OVERLAPS), dtype=np.uint64)).reshape(len(AREAS), len(OVERLAPS))


class Objects(NamedTuple):
    """The labelled objects in one picture."""

    boxes: Array
    categories: Array
    areas: Array
    is_crowd: Array
    """Any number of detections may fall on a crowd, and count neither way."""
    is_ignored: Array
    points: Array | None = None
    """`(n, keypoints, 3)`: x, y and whether it is labelled."""

    def counted(self) -> Array:
        """`(areas, n)`."""
        return np.asarray(~self.is_ignored & (self.areas >= _LEAST) & (self.areas <= _MOST))


def box_overlaps(found: Array, labelled: Array, is_crowd: Array | bool = False) -> Array:
    """Intersection over union; for a crowd, over the detection."""
    return paired_overlaps(found.T[:, :, None], labelled.T[:, None], is_crowd)


def paired_overlaps(first: Array, second: Array, is_crowd: Array | bool = False) -> Array:
    """Like `box_overlaps`, for boxes in pairs. The first axis of each array has the four numbers of a box."""
    width, height = (
        np.maximum(
            np.minimum(first[at] + first[at + 2], second[at] + second[at + 2]) - np.maximum(first[at], second[at]), 0
        )
        for at in (0, 1)
    )
    shared = width * height
    area = first[2] * first[3]
    whole = np.where(is_crowd, area, area + second[2] * second[3] - shared)
    return np.asarray(np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0))


def pose_overlaps(found: Array, objects: Objects) -> Array:
    """COCO's object keypoint similarity. For a person with no labelled point, distance counts from around the box."""
    assert objects.points is not None
    count = found.shape[1]
    places = found[:, None, :, :2]
    sigmas = COCO_SIGMAS if count == len(COCO_SIGMAS) else np.full(count, 1 / count)
    corner = objects.boxes[:, None, :2]
    size = objects.boxes[:, None, 2:]
    labelled = objects.points[..., 2] > 0
    outside = np.maximum(0, corner - size - places) + np.maximum(0, places - (corner + 2 * size))
    has_points = labelled.sum(axis=1, keepdims=True) > 0
    gaps = np.where(has_points[..., None], places - objects.points[..., :2], outside)
    errors = (gaps**2).sum(axis=-1) / (2 * sigmas) ** 2 / (objects.areas[:, None] + np.spacing(1)) / 2
    counted = labelled | ~has_points
    return np.asarray((np.exp(-errors) * counted).sum(axis=-1) / counted.sum(axis=-1))


def match(overlaps: Array, areas: Array, objects: Objects) -> tuple[Array, Array]:
    """For detections that come best first, the bits `matched` and `ignored` of every area and overlap.

    Each takes the free object that it overlaps most, a counted one before any other, and the last of equals.
    """
    counted = objects.counted()[:, None]
    matched, ignored = np.zeros((2, len(overlaps), *_BITS.shape), bool)
    free = np.ones((*_BITS.shape, overlaps.shape[1]), bool)
    for at in np.flatnonzero((overlaps >= OVERLAPS[0]).any(axis=1)).tolist():
        near = np.flatnonzero(overlaps[at] >= OVERLAPS[0])[::-1]
        near = near[np.argsort(-overlaps[at, near], kind="stable")]
        possible = free[..., near] & (overlaps[at, near] >= OVERLAPS[:, None])
        preferred = possible & counted[..., near]
        matched[at], is_hit = possible.any(axis=-1), preferred.any(axis=-1)
        chosen = near[np.where(is_hit, preferred.argmax(axis=-1), possible.argmax(axis=-1))]
        ignored[at] = matched[at] & ~is_hit
        taken = matched[at] & ~objects.is_crowd[chosen]
        free[taken, chosen[taken]] = False
    ignored |= ~matched & ((areas < _LEAST) | (areas > _MOST)).T[..., None]
    return (matched * _BITS).sum(axis=(1, 2)), (ignored * _BITS).sum(axis=(1, 2))
