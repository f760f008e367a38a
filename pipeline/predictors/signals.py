"""Predictors over the steps of a clip: alarms of a wake word, and audio."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import list_column
from pipeline.metrics.accumulators import Columns
from pipeline.predictors.classes import count_of_each
from pipeline.predictors.predictor import ModelOutputs, Participant, Predictor

_SECONDS_APART = 1.0
"""Peaks that are closer are one alarm."""


class Heard(NamedTuple):
    """Each field has one entry for each clip."""

    peaks: list[Array]
    best: Array
    alarms: Array
    seconds: Array


@dataclass(frozen=True)
class Alarms(Predictor[Heard]):
    threshold: float
    step_seconds: float | None
    """None where the data is audio, whose length tells the time."""

    counted = "clips"

    def decode(self, outputs: ModelOutputs) -> Heard:
        series = [steps.reshape(len(steps), math.prod(steps.shape[1:]))[:, -1] for steps in outputs.values[self.output]]
        steps = np.array(list(map(len, series)))
        seconds = steps * self.step_seconds if self.step_seconds else outputs.batch.bound.seconds
        peaks = list(map(_peaks, series, steps / seconds))
        best = np.array([scores.max(initial=-np.inf) for scores in peaks], np.float32)
        alarms = np.array([np.count_nonzero(scores > np.float64(self.threshold)) for scores in peaks])
        return Heard(peaks, best, alarms, seconds)

    def columns(self, prediction: Heard) -> Columns:
        return {
            "prediction": prediction.alarms > 0,
            "score": prediction.best,
            "seconds": prediction.seconds,
            "peaks": pa.array(prediction.peaks, pa.list_(pa.float32())),
        }

    def count_classes(self, prediction: Heard) -> Mapping[int, int]:
        return count_of_each((prediction.alarms > 0).astype(np.int64))

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return {0: "no alarm", 1: "alarm"}


@dataclass(frozen=True)
class JoinedAudio(Predictor[list[Array]]):
    """The outputs of a clip's steps as one signal."""

    hops: Sequence[int | None]
    """For each participant, how far its windows are apart if they overlap."""
    delay: int

    def decode(self, outputs: ModelOutputs) -> list[Array]:
        hop = self.hops[outputs.participant.index]
        return [_joined(steps, hop)[self.delay :] for steps in outputs.values[self.output]]

    def columns(self, prediction: list[Array]) -> Columns:
        samples = pa.array(np.concatenate(prediction, dtype=np.float32, casting="unsafe"))
        return {"prediction": list_column(list(map(len, prediction)), samples)}


def _peaks(scores: Array, steps_per_second: float) -> Array:
    """The highest score, then the highest that is not near it, and so on. A detector that is stuck keeps firing."""
    scores = np.nan_to_num(scores, nan=-np.inf)
    places = []
    apart = max(1, round(steps_per_second * _SECONDS_APART)) if len(scores) else 1
    is_near = bytearray(len(scores))
    for at in np.argsort(-scores.astype(np.float64), kind="stable").tolist():
        if not is_near[at]:
            places.append(at)
            start, stop = max(0, at - apart + 1), min(len(scores), at + apart)
            is_near[start:stop] = b"\1" * (stop - start)
    return scores[sorted(places)].astype(np.float32)


def _joined(steps: Array, hop: int | None) -> Array:
    if hop is None or not len(steps):
        return steps.ravel()
    windows = steps.reshape(len(steps), -1)
    signal = np.zeros((len(windows) + math.ceil(windows.shape[1] / hop), hop), np.float32)
    for at, start in enumerate(range(0, windows.shape[1], hop)):
        part = windows[:, start : start + hop]
        signal[at : at + len(part), : part.shape[1]] += part
    return signal.ravel()
