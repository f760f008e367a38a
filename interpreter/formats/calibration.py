"""The sigmoids by which TFLite's metadata makes the scores of different classes comparable."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from interpreter.errors import ModelError
from interpreter.ir.types import Array

Transformation: TypeAlias = Literal["identity", "log", "inverse_logistic"]

_LEAST_LOGGED = 1e-16


class Sigmoid(NamedTuple):
    scale: float
    slope: float
    offset: float
    min_score: float = -math.inf


@dataclass(frozen=True)
class ScoreCalibration:
    """`scale / (1 + exp(-(slope * g(x) + offset)))` where `x > min_score`, and `default_score` elsewhere."""

    transformation: Transformation
    default_score: float
    sigmoids: tuple[Sigmoid | None, ...]
    """One for each line of the file. A last None may be a class, or only the file's final newline."""

    def __call__(self, scores: npt.ArrayLike, classes: npt.ArrayLike | None = None) -> Array:
        """Calibrated real scores, as float32. Classes lie along the last axis, unless `classes` has each score's."""
        x = np.asarray(scores, np.float32)
        lines = len(self.sigmoids)
        if classes is None:
            at = np.arange(x.shape[-1])
            if len(at) > lines or any(self.sigmoids[len(at) :]):
                raise ModelError(f"the score calibration has {lines} lines, but there are {len(at)} classes")
        elif (at := np.asarray(classes).astype(np.intp)).size and not 0 <= at.min() <= at.max() < lines:
            raise ModelError(f"the score calibration has {lines} lines, but classes run from {at.min()} to {at.max()}")
        table = np.array([sigmoid or (0, 0, 0, math.inf) for sigmoid in self.sigmoids], np.float32)
        scale, slope, offset, least = table.T[:, at]
        with np.errstate(all="ignore"):
            calibrated = scale / (1 + np.exp(-(slope * self._transformed(x.astype(float)) + offset)))
        return np.where(x > least, calibrated, self.default_score).astype(np.float32)

    def _transformed(self, x: Array) -> Array:
        if self.transformation == "identity":
            return x
        return _log(x) if self.transformation == "log" else np.asarray(_log(x) - _log(1 - x))


def _log(x: Array) -> Array:
    """Mirrored below a tiny bound, as on the device, so that a quantized score of 0 or 1 stays finite and in order."""
    return np.where(x < _LEAST_LOGGED, 2 * math.log(_LEAST_LOGGED) - np.log(2 * _LEAST_LOGGED - x), np.log(x))


def parse_sigmoids(lines: list[str], file: str) -> tuple[Sigmoid | None, ...]:
    def parse(number: int, line: str) -> Sigmoid:
        try:
            sigmoid = Sigmoid(*map(float, line.split(",")))
            if sigmoid.scale >= 0 and all(abs(x) < 3e38 for x in sigmoid[:3]) and not math.isnan(sigmoid.min_score):
                return sigmoid
        except (TypeError, ValueError):
            pass
        raise ModelError(f"line {number} of {file!r} is not `scale,slope,offset[,min_score]` with a scale of 0 or more")

    return tuple(parse(number, line) if line.strip() else None for number, line in enumerate(lines, 1))
