"""A head is the rule by which an output names a class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.confusion import NO_CLASS
from pipeline.runners.outputs import Output

_MOST_PLANES = 255


@dataclass(frozen=True)
class Head:
    kind: Literal["scores", "threshold", "index"]
    classes: int | None
    threshold: float = 0.0

    def predict(self, values: Array) -> Array:
        """The class at each place; the last axis has the scores, or the one value. Ties go to the lower index."""
        if self.kind == "index":
            return values[..., 0].astype(np.int64)
        if self.kind == "scores":
            return top_class(values)
        return np.where(np.isnan(values[..., 0]), NO_CLASS, values[..., 0] > np.float64(self.threshold))

    def __str__(self) -> str:
        if self.kind == "threshold":
            return f"class 1 above {self.threshold:g}"
        return "the output is the class" if self.kind == "index" else f"the highest of {self.classes:,} scores"


@dataclass(frozen=True)
class OutputMeaning:
    """The facts about an output that decide which measures of difference make sense for it."""

    head: Head | None
    has_amounts: bool = True
    """False for classes' numbers and for ranked lists, of which one can only ask whether they are the same."""
    by_token: bool = False
    """Whether its last axis scores a vocabulary, so that each place has a top class of its own."""
    names_a_class: bool = False
    """Whether its `head` is known to be what the output is for. Any vector has a largest value."""


def one_value_head(output: Output, threshold: float | None) -> Head | None:
    """How one value of the output names a class, if that is known."""
    if threshold is None and (output.is_discrete or output.is_decision):
        return Head("index", 2 if output.spec.dtype.kind == "b" else output.choices)
    if threshold is None and output.last_op != "LOGISTIC":
        return None
    return Head("threshold", 2, 0.5 if threshold is None else threshold)


def head_of(output: Output, threshold: float | None) -> Head | None:
    """How the whole output names one class, if it can."""
    if not output.is_numeric or output.spec.ragged or len(output.shape) > 1 or output.shape in ((-1,), (0,)):
        return None
    if not output.shape:
        return one_value_head(output, threshold)
    return None if output.is_decision else Head("scores", output.shape[0])


def top_class(scores: Array) -> Array:
    """The position of the highest score along the last axis: the first of equal ones, or `NO_CLASS` if one is NaN."""
    if scores.ndim > 1 and scores.strides[-1] > scores.strides[-2] and scores.shape[-1] <= _MOST_PLANES:
        return _top_of_planes(np.moveaxis(scores, -1, 0))
    best = scores.argmax(axis=-1)
    if scores.dtype.kind == "f" and np.isnan(scores.max(initial=0)):  # `argmax` picks a NaN if there is one
        return np.where(np.isnan(np.take_along_axis(scores, best[..., None], -1)[..., 0]), NO_CLASS, best)
    return np.asarray(best)


def _top_of_planes(planes: Array) -> Array:
    """`top_class` where each class has a plane of its own in memory. There, numpy's `argmax` is much slower."""
    countdown = np.arange(len(planes), 0, -1, dtype=np.uint8).reshape(-1, *[1] * (planes.ndim - 1))
    from_end = ((planes == planes.max(axis=0)) * countdown).max(axis=0).astype(np.int64)  # 0 where the highest is NaN
    return np.where(from_end, len(planes) - from_end, NO_CLASS)
