"""The objects that a model found in one picture, and the interface of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.object_matching import paired_overlaps
from pipeline.runners.metadata import Metadata
from pipeline.runners.outputs import Output

_BOXES_AT_ONCE = 128


class Found(NamedTuple):
    boxes: Array
    """`(n, 4)`: left, top, right, bottom."""
    scores: Array
    classes: Array
    points: Array | None = None
    """`(n, keypoints, 3)`: x, y and confidence."""

    def take(self, which: Array) -> "Found":
        points = None if self.points is None else self.points[which]
        return Found(self.boxes[which], self.scores[which], self.classes[which], points)

    @classmethod
    def of_poses(cls, points: Array, scores: Array) -> Self:
        return cls(
            np.hstack([points[..., :2].min(axis=1), points[..., :2].max(axis=1)]),
            scores,
            np.zeros(len(scores), int),
            points,
        )


@dataclass(frozen=True)
class Detector:
    """All that is known about a model when its decoder is made."""

    name: str
    outputs: Mapping[str, Output]
    input_size: tuple[int, int] | None
    class_count: int | None
    """The number of classes, if names or labels tell it."""
    metadata: Metadata
    keypoints: int | None
    """How many a pose has, if poses are wanted."""
    min_score: float | None
    nms_iou: float | None
    has_channels_first: bool
    first_outputs: Callable[[], Iterator[Mapping[str, Array]]]
    """Runs it on the first pictures, one by one. A decoder may look at those while it is made, and never after."""


class Decoder(ABC):
    """Turns a family's outputs for one row into what it found, in the pixels of the model's input."""

    name: ClassVar[str]
    classes: int | None = None
    is_ranked: bool = False
    """Whether the outputs are lists in the order of their scores, whose values cannot be compared place by place."""
    stays_in_picture: ClassVar[bool] = False
    """Whether the family's own evaluation clips boxes."""

    @abstractmethod
    def __init__(self, model: Detector) -> None:
        """Raises ValueError if the outputs are not this family's."""

    def shortlist(self, codes: Array, dequantize: Callable[[Array], Array]) -> Array:
        """One row of a quantized output, without entries that cannot pass the threshold. Only the rest is dequantized.

        `dequantize` takes codes of any shape, and keeps their order.
        """
        return codes

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        """`detection` or `keypoints`, where the model is certainly of this family."""
        return None

    @abstractmethod
    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        """Raises ValueError for a bad row."""


def corner_and_size(corners: Array) -> Array:
    """Converts left, top, right and bottom to COCO's left, top, width and height."""
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def unsuppressed(boxes: Array, groups: Array, most_overlap: float, most_kept: int) -> Array:
    """Greedy suppression within each group, of corners that come best first. Returns the positions that stay."""
    kept = np.empty(0, np.int64)
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        # Each step decides on the next boxes, which only one another and those that are kept can suppress.
        places = np.append(kept, np.arange(start, min(start + _BOXES_AT_ONCE, len(boxes))))
        is_alive = [True] * len(places)
        for better, worse in _overlapping_pairs(boxes[places], groups[places], len(kept), most_overlap):
            if is_alive[better]:
                is_alive[worse] = False
        kept = places[is_alive]
        if len(kept) >= most_kept:
            break
    return kept[:most_kept]


def _overlapping_pairs(boxes: Array, groups: Array, first_new: int, most_overlap: float) -> Iterator[tuple[int, int]]:
    """Positions of an earlier and a later box of one group, in the order of the later, which is from `first_new` on."""
    order = np.argsort(groups, kind="stable")
    new = np.argsort(order)[first_new:]
    group_starts = groups[order].searchsorted(groups[first_new:])
    counts = new - group_starts
    later = np.repeat(np.arange(first_new, len(boxes)), counts)
    earlier = order[np.arange(len(later)) + np.repeat(group_starts - counts.cumsum() + counts, counts)]
    sized = np.ascontiguousarray(corner_and_size(boxes).T)
    overlaps = paired_overlaps(sized.take(earlier, axis=1), sized.take(later, axis=1)) > most_overlap
    return zip(earlier[overlaps].tolist(), later[overlaps].tolist())


def corners_around(centres: Array, sizes: Array) -> Array:
    centres = centres.astype(np.float64)
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
