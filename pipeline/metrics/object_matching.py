"""Matches detections with labelled objects, by COCO's rules. Boxes are left, top, width and height."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.precision import AREAS, OVERLAPS

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
"""How far annotators disagree on each of a person's points, as COCO has measured it."""
_LEAST, _MOST = np.array(list(AREAS.values())).T[..., None]
_BITS = (np.uint64(1) << np.arange(len(AREAS) * len(OVERLAPS), dtype=np.uint64)).reshape(len(AREAS), len(OVERLAPS))
_ALL_BITS = (1 << _BITS.size) - 1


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
    """Matches detections, which come best first, with labelled objects.

    Returns `matched` and `ignored` for each detection, with a bit for every range of areas and threshold of overlap. A
    detection takes the free object that it overlaps most. It prefers a counted object to any other, and takes the last
    of equal ones.
    """
    counted = (objects.counted().T @ _BITS.sum(axis=1)).tolist()
    is_crowd = objects.is_crowd.tolist()
    free = [_ALL_BITS] * len(counted)
    matched = [0] * len(overlaps)
    hit = [0] * len(overlaps)
    # Each bit is a matching of its own, so all areas and overlaps are decided at once.
    for detection, near in _near_objects(overlaps):
        for takes_counted in (True, False):
            for target, reached in near:
                wanted = counted[target] if takes_counted else ~counted[target]
                taken = reached & wanted & free[target] & ~matched[detection]
                matched[detection] |= taken
                hit[detection] |= taken if takes_counted else 0
                free[target] &= _ALL_BITS if is_crowd[target] else ~taken
    matched_bits = np.array(matched, np.uint64)
    outside = ((areas < _LEAST) | (areas > _MOST)).T @ _BITS.sum(axis=1)
    return matched_bits, matched_bits & ~np.array(hit, np.uint64) | ~matched_bits & outside


def _near_objects(overlaps: Array) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yields each detection that may match, with its objects from best to worst and the bits that each one reaches."""
    detections, targets = np.nonzero(overlaps >= OVERLAPS[0])
    values = overlaps[detections, targets]
    order = np.lexsort((-targets, -values, detections))
    reached = (values[:, None] >= OVERLAPS) @ _BITS.sum(axis=0)
    pairs = zip(*(column[order].tolist() for column in (detections, targets, reached)))
    for detection, near in groupby(pairs, key=itemgetter(0)):
        yield detection, [(target, bits) for _, target, bits in near]
