"""A head is the rule by which an output names a class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.confusion import NO_CLASS
from pipeline.runners.outputs import Output

_MOST_CLASSES_FOR_GENERATED_CODE = 256
_LEAST_PIXELS_FOR_GENERATED_CODE = 4096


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
    if _is_large_mask(scores):
        from interpreter.backends import native  # it imports LLVM
        from interpreter.backends.native.pictures.top_class import top_classes

        if native.is_supported_host():
            pixels = scores.reshape(-1, scores.shape[-1])
            return top_classes(pixels, NO_CLASS, native.host_target()).reshape(scores.shape[:-1])
    best = scores.argmax(axis=-1)
    if scores.dtype.kind == "f" and np.isnan(scores.max(initial=0)):  # `argmax` picks a NaN if there is one
        return np.where(np.isnan(np.take_along_axis(scores, best[..., None], -1)[..., 0]), NO_CLASS, best)
    return np.asarray(best)


def _is_large_mask(scores: Array) -> bool:
    classes = scores.shape[-1]
    has_floats = scores.dtype == np.float32 and scores.flags.aligned
    has_few_classes = 0 < classes <= _MOST_CLASSES_FOR_GENERATED_CODE
    return bool(has_floats and has_few_classes and scores.size >= classes * _LEAST_PIXELS_FOR_GENERATED_CODE)
