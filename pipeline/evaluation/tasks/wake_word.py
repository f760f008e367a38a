"""A detector that listens: it should fire in each positive clip, and never in the others."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import is_text
from pipeline.errors import JobRefused
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import by_row, sample_shape
from pipeline.evaluation.setup import NEEDS_THRESHOLD, TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Count, Record, Worst
from pipeline.measures.alarms import AlarmPool
from pipeline.measures.metrics import Metric
from pipeline.results.layout import CURVE

_SECONDS_APART = 1.0
"""Peaks that are closer are one alarm."""
_RESTLESS_ALARMS = 1200
_NEGATIVE = re.compile(
    r"_?(0|false|no[nt]?|neg(atives?)?|none|others?|unknown|background|noise|silence)([-_ ].*)?", re.IGNORECASE
)
_SCHEMA = pa.schema(
    {"model": pa.string()} | dict.fromkeys(("threshold", "false_rejects", "false_accepts_per_hour"), pa.float64())
)


class _Tally(Record):
    def __init__(self) -> None:
        self.positives, self.negatives, self.alarmed = Count("label"), Count("_negative"), Count("_alarmed")
        self.worst = Worst("_error", "_wrong")


@task("wake-word")
@dataclass(frozen=True)
class WakeWord(Task):
    declared = (
        Metric("false_rejects", "share of false rejects", "rate", "lower", "wilson", "missed", headline=True),
        Metric("false_accepts_per_hour", "hourly rate of false accepts", better="lower", interval="pool", guards=True),
        Metric("false_accepts", "false accepts", "count"),
        Metric("negative_hours", "hours without the word", "count"),
    )
    keys = ("label_output", "threshold", "positive", "step_seconds")
    worst_rows = ("Clips that it gets most wrong", "error")
    pool, takes_steps = AlarmPool, True

    threshold: float
    positive: str | None
    step_seconds: float | None

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        if not setup.column or not setup.has_steps or setup.has_audio_for_labels or setup.sample.shape:
            return False
        return bool(_scores(setup, (-1,))) and (setup.sample.is_text or setup.sample.is_binary)

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        options, outputs = setup.options, setup.predictors[0].outputs
        if not setup.has_steps:
            raise JobRefused("wake-word needs a score at each step; give --stream or --hop, and no --reduce")
        fitting = _scores(setup, (-1,)) or _scores(setup, (-1, 2))
        keys = [require_output(options.label_output, fitting, "--label-output")] if options.label_output else fitting
        if len(keys) != 1:
            raise JobRefused(
                f"wake-word needs one score at each step; name it by --label-output among {listed(list(outputs))}"
            )
        if options.threshold is None and not outputs[keys[0]].is_probability:
            raise JobRefused(f"the output {keys[0]!r} {NEEDS_THRESHOLD}")
        if not setup.binding.has_audio and not options.step_seconds:
            raise JobRefused(
                "false accepts are counted by the hour; give --step-seconds, or --reduce max to judge whole clips"
            )
        threshold = 0.5 if options.threshold is None else options.threshold
        return cls(keys[0], setup.column, threshold, _positive(setup), options.step_seconds)

    def truth(self, records: pa.RecordBatch, placements: object = None) -> Array:
        return np.array(by_row(self._is_positive, records[self.column].to_pylist()))

    def _is_positive(self, label: object) -> bool:
        if label is None or (self.positive is None and label not in (0, 1)):
            raise ValueError(
                f"the label is {'null' if label is None else label}, not 0 or 1; name the wake word's by --positive"
            )
        return bool(label) if self.positive is None else str(label).strip() == self.positive

    def truth_columns(self, truth: Array) -> Columns:
        return {"label": truth}

    def score(self, predicted: Predicted, truth: Array) -> Columns:
        series = [
            steps.reshape(len(steps), math.prod(steps.shape[1:]))[:, -1] for steps in predicted.outputs[self.output]
        ]
        steps = np.array(list(map(len, series)))
        seconds = steps * self.step_seconds if self.step_seconds else np.asarray(predicted.seconds)
        peaks = list(map(_peaks, series, steps / seconds))
        best = np.array([own.max(initial=-np.inf) for own in peaks], np.float32)
        alarms = np.array([np.count_nonzero(own > np.float64(self.threshold)) for own in peaks])
        return {
            "score": best,
            "missed": pa.array(alarms == 0, mask=~truth),
            "false_accepts": alarms * ~truth,
            "seconds": seconds,
            "peaks": pa.array(peaks, pa.list_(pa.float32())),
            "_negative": ~truth,
            "_alarmed": (alarms > 0) & ~truth,
            "_wrong": (alarms > 0) != truth,
            "_error": np.nan_to_num(np.where(truth, self.threshold - best, best - self.threshold), neginf=0, posinf=1),
            "_channel": np.full(len(truth), -1),
        }

    def start(self) -> _Tally:
        return _Tally()

    def doubt(self, tally: _Tally, figures: Mapping[str, float]) -> str | None:
        if figures["false_rejects"] == 1:
            return "never fires on the wake word; check its front end and --threshold"
        if figures["false_accepts_per_hour"] > _RESTLESS_ALARMS and tally.alarmed.value == tally.negatives.value:
            return "fires every few seconds in every clip; check its front end and --threshold"
        return None

    def describe(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def tables(self, tallies: Mapping[str, Any], pools: Mapping[str, AlarmPool]) -> dict[str, pa.Table]:
        return {
            CURVE: pa.Table.from_pylist(
                [{"model": name} | row for name in pools for row in pools[name].curve()], _SCHEMA
            )
        }

    def warnings(self, tally: _Tally) -> list[str]:
        lacking = {"with": tally.positives.value, "without": tally.negatives.value}
        return [
            f"there is no clip {kind} the wake word, so half of its errors go unseen"
            for kind in lacking
            if not lacking[kind]
        ]


def _scores(setup: TaskSetup, shape: tuple[int, ...]) -> list[str]:
    return [
        key for key, each in setup.predictors[0].outputs.items() if each.is_numeric and sample_shape(each.spec) == shape
    ]


def _positive(setup: TaskSetup) -> str | None:
    label, given = str(setup.options.label), setup.options.positive
    if given is not None:
        if (folders := setup.dataset.classes(label)) and given not in folders:
            raise JobRefused(f"--positive names {given!r}, and the folders are {listed(folders)}")
        return given
    if not is_text(setup.dataset.schema.field(label).type):
        return None
    names = setup.dataset.classes(label) or sorted(
        {
            name
            for batch in setup.dataset.read(0, setup.dataset.rows, [label], 1 << 14)
            for name in batch[label].unique().drop_null().to_pylist()
        }
    )
    if len(others := [name for name in names if not _NEGATIVE.fullmatch(name)]) != 1:
        raise JobRefused(f"say which label is the wake word's with --positive; there are {listed(names)}")
    setup.notes.append(f"the clips labelled {others[0]!r} are taken to have the wake word")
    return others[0].strip()


def _peaks(scores: Array, steps_per_second: float) -> Array:
    """The highest score, then the highest that is not near it, and so on. A detector that is stuck keeps firing."""
    scores, places = np.nan_to_num(scores, nan=-np.inf), []
    apart, is_near = max(1, round(steps_per_second * _SECONDS_APART)) if len(scores) else 1, bytearray(len(scores))
    for at in np.argsort(-scores.astype(np.float64), kind="stable").tolist():
        if not is_near[at]:
            places.append(at)
            start, stop = max(0, at - apart + 1), min(len(scores), at + apart)
            is_near[start:stop] = b"\1" * (stop - start)
    return scores[sorted(places)].astype(np.float32)
