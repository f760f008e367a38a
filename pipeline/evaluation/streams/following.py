"""Along the steps: how a candidate's error grows, and the scores over time of the clips that go worst."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.rows import lazily
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Columns, Count, Keyed, Record, Sum, Worst
from pipeline.measures.statistics import decibels

_POINTS = 160
_VALUES_AT_ONCE = 1 << 20


class _Span(Record):
    """The steps from a power of two to the next."""

    def __init__(self, _: str = "") -> None:
        self.signal, self.noise, self.steps = Sum("signal"), Sum("noise"), Count("steps")


class CourseTally(Record):
    def __init__(self, _: str = "") -> None:
        self.spans, self.worst = Keyed(_Span), Worst("error", "is_bad", sketches=("sketch",))

    def add(self, columns: Columns) -> None:
        self.spans.add(columns["spans"])
        self.worst.add(columns)

    def growth(self) -> list[dict[str, Any]]:
        return [
            {
                "from": 1 << int(span),
                "steps": own.steps.value,
                "sqnr_db": decibels(own.signal.over(1), own.noise.over(1)),
            }
            for span, own in sorted(self.spans.parts.items(), key=lambda item: int(item[0]))
            if own.steps.value
        ]


@dataclass(frozen=True)
class Following(Consumer):
    """It comes after the task, whose `_error` ranks the clips and whose `_channel` says which score matters."""

    lineup: Lineup
    output: str
    specs: Mapping[int, TensorSpec]
    """By predictor, that output at one step, where it is stepped. The baseline is."""
    is_audio: bool

    def start(self) -> Keyed[CourseTally]:
        return Keyed(CourseTally)

    def consume(self, batch: Batch) -> Columns:
        reduced, names, found = self.lineup.reduced(batch), self.lineup.names, dict[str, Columns]()
        steps = {index: reduced[index][spec.name] for index, spec in self.specs.items()}
        scores = batch.consumed.get("task", {})
        for index in [index for index in steps if index] or [0]:
            spans = [self._spans(index, *pair) for pair in zip(steps[0], steps[index])] if index else []
            own, first = scores.get(names[index], {}), scores.get(names[0], {})
            if "_error" in own:
                error = own["_error"] - first["_error"] if index else own["_error"]
                is_bad = error > 0 if index else own["_wrong"]
            else:
                error = np.array([each[1].sum() for each in spans]) if index else np.zeros(len(batch.rows))
                is_bad = error != 0
            shown = list(zip(*(steps[at] for at in dict.fromkeys((0, index)))))
            channels = own.get("_channel", [None] * len(batch.rows))
            found[names[index]] = {
                "row": batch.rows,
                "error": error,
                "is_bad": is_bad,
                "sketch": lazily(self._sketch, [index] * len(shown), shown, channels, batch.bound.seconds),
                "spans": _by_span(spans),
            }
        return found

    def _real(self, index: int, steps: Array) -> Array:
        return np.asarray(self.specs[index].dequantize(steps), np.float64).reshape(
            len(steps), math.prod(steps.shape[1:])
        )

    def _spans(self, index: int, baseline: Array, candidate: Array) -> Array:
        """For each span of one clip its signal, its noise and its steps. Steps that are not alike have none."""
        count = len(baseline) * (len(baseline) == len(candidate) and baseline.size == candidate.size > 0)
        sums, step = np.zeros((3, count.bit_length())), max(1, _VALUES_AT_ONCE * count // max(baseline.size, 1))
        for start in range(0, count, step):
            a, b = self._real(0, baseline[start : start + step]), self._real(index, candidate[start : start + step])
            spans = np.frexp(np.arange(start, start + len(a)) + 1)[1] - 1
            for total, values in zip(sums, (np.vecdot(a, a), np.vecdot(a - b, a - b), None)):
                total += np.bincount(spans, values, len(total))
        return sums

    def _sketch(self, index: int, sides: Sequence[Array], channel: int | None, seconds: float) -> dict[str, Any]:
        """Each model's course in a few points, each the highest of its steps."""
        highest = []
        for at, steps in zip(dict.fromkeys((0, index)), sides):
            pieces = [
                self._real(at, piece) for piece in np.array_split(steps, max(1, min(_POINTS, len(steps)))) if piece.size
            ]
            levels = [np.sqrt(np.mean(piece**2, keepdims=True)) for piece in pieces] if self.is_audio else pieces
            highest.append(np.nan_to_num([own.max(axis=0) for own in levels], posinf=0, neginf=0))
        if not all(own.size for own in highest):
            return {}
        if channel is None or self.is_audio:
            gaps = highest[0] - highest[-1] if index and highest[0].shape == highest[-1].shape else highest[0]
            channel = int(np.abs(gaps).max(axis=0).argmax())
        courses = [[float(f"{value:.4g}") for value in own[:, channel]] for own in highest]
        what = "level" if self.is_audio else None if highest[0].shape[1] == 1 else int(channel) % highest[0].shape[1]
        return {
            "courses": courses,
            "of": what,
            "steps": len(sides[0]),
            "seconds": None if math.isnan(seconds) else float(seconds),
        }


def _by_span(clips: Sequence[Array]) -> Columns:
    columns = {}
    for span in range(max((own.shape[1] for own in clips), default=0)):
        signal, noise, steps = np.array([own[:, span] for own in clips if own.shape[1] > span]).T
        columns[str(span)] = {"signal": signal, "noise": noise, "steps": steps}
    return columns
