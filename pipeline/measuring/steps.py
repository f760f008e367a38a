"""For sequences: measures how a candidate's error grows along the steps, and keeps the worst clips' scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.measuring.scoring import wrong_rows
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Count, Keyed, Sum, TopRows
from pipeline.metrics.intervals import decibels
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.predictor import Batch, Predicted
from pipeline.results.summary import StepSpan
from pipeline.tasks.scorer import Scores

_POINTS = 160
_VALUES_AT_ONCE = 1 << 20


class _Span(AccumulatorGroup):
    """The steps from a power of two to the next."""

    def __init__(self, _: str = "") -> None:
        self.signal = Sum("signal")
        self.noise = Sum("noise")
        self.steps = Count("steps")


class StepTally(AccumulatorGroup):
    def __init__(self) -> None:
        self.spans = Keyed(_Span)
        self.worst = TopRows()

    def growth(self) -> list[StepSpan]:
        spans = sorted((int(power), span) for power, span in self.spans.parts.items() if span.steps.value)
        return [
            StepSpan(
                first_step=1 << power, steps=span.steps.value, sqnr_db=decibels(span.signal.over(1), span.noise.over(1))
            )
            for power, span in spans
        ]


@dataclass(frozen=True)
class StepFollower:
    output: str
    specs: Mapping[int, TensorSpec]
    """The output's spec at one step, by the index of each participant that goes step by step, as the baseline does."""
    plots_loudness: bool

    def add(
        self,
        batch: Batch,
        predictions: Sequence[Predicted[Any]],
        scores: Sequence[Scores] | None,
        tally: Keyed[StepTally],
    ) -> None:
        """Records the steps of each candidate, or of the baseline if it is alone.

        `scores` rank the clips, if the task has any.
        """
        steps = {index: predictions[index].outputs.invoked.steps[spec.name] for index, spec in self.specs.items()}
        for index in [index for index in steps if index] or [0]:
            spans = [self._spans(index, *pair) for pair in zip(steps[0], steps[index])] if index else []
            if scores and (error := scores[index].error) is not None:
                error = error - scores[0].error if index else error
                is_bad = error > 0 if index else wrong_rows(scores[0])
            else:
                error = np.array([noise.sum() for _, noise, _ in spans]) if index else np.zeros(len(batch.rows))
                is_bad = error != 0
            shown = {at: steps[at] for at in (0, index)}
            draw = partial(self._draw, shown, scores[index].focus if scores else None, batch.bound.seconds)
            tally[predictions[index].name].spans.add(_by_span(spans))
            tally[predictions[index].name].worst.offer(batch.rows, error, is_bad, draw=draw)

    def _real(self, index: int, steps: Array) -> Array:
        return np.asarray(self.specs[index].dequantize(steps), np.float64).reshape(
            len(steps), math.prod(steps.shape[1:])
        )

    def _spans(self, index: int, baseline: Array, candidate: Array) -> Array:
        """The signal, the noise and the number of steps in each span of one clip.

        A clip has no spans if its steps differ between the models in number or in size.
        """
        count = len(baseline) * (len(baseline) == len(candidate) and baseline.size == candidate.size > 0)
        sums = np.zeros((3, count.bit_length()))
        step = max(1, _VALUES_AT_ONCE * count // max(baseline.size, 1))
        for start in range(0, count, step):
            a, b = self._real(0, baseline[start : start + step]), self._real(index, candidate[start : start + step])
            spans = np.frexp(np.arange(start, start + len(a)) + 1)[1] - 1
            for total, values in zip(sums, (np.vecdot(a, a), np.vecdot(a - b, a - b), None)):
                total += np.bincount(spans, values, len(total))
        return sums

    def _draw(
        self, steps: Mapping[int, Sequence[Array]], focus: Array | None, seconds: Array, row: int
    ) -> list[Sketch]:
        """Each model's score over time, thinned to a few points. A point is the highest of its steps."""
        highest = [self._highest(index, clips[row]) for index, clips in steps.items()]
        if not all(points.size for points in highest):
            return []
        if focus is None or self.plots_loudness:
            are_alike = len(highest) > 1 and highest[0].shape == highest[1].shape
            channel = int(np.abs(highest[0] - highest[1] if are_alike else highest[0]).max(axis=0).argmax())
        else:
            channel = int(focus[row])
        channels = highest[0].shape[1]
        return [
            {
                "courses": [[float(f"{value:.4g}") for value in points[:, channel]] for points in highest],
                "of": "level" if self.plots_loudness else None if channels == 1 else channel % channels,
                "steps": len(steps[0][row]),
                "seconds": None if math.isnan(seconds[row]) else float(seconds[row]),
            }
        ]

    def _highest(self, index: int, steps: Array) -> Array:
        pieces = [
            self._real(index, piece) for piece in np.array_split(steps, max(1, min(_POINTS, len(steps)))) if piece.size
        ]
        levels = [np.sqrt(np.mean(piece**2, keepdims=True)) for piece in pieces] if self.plots_loudness else pieces
        return np.nan_to_num([level.max(axis=0) for level in levels], posinf=0, neginf=0)


def _by_span(clips: Sequence[Array]) -> Columns:
    columns = {}
    for span in range(max((clip.shape[1] for clip in clips), default=0)):
        signal, noise, steps = np.array([clip[:, span] for clip in clips if clip.shape[1] > span]).T
        columns[str(span)] = {"signal": signal, "noise": noise, "steps": steps}
    return columns
