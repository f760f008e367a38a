"""A detector that listens: it should fire in each positive clip, and never in the others."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import is_text
from pipeline.errors import JobRefused, listed
from pipeline.metrics.accumulators import Columns, Count
from pipeline.metrics.alarms import AlarmStatistics
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.predictors.predictor import Predicted
from pipeline.predictors.signals import Alarms, Heard
from pipeline.results.layout import CURVE
from pipeline.runners.outputs import Output
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.sequences import stepwise_invokers
from pipeline.tasks.setup import NEEDS_THRESHOLD, TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_RESTLESS_ALARMS = 1200
_NEGATIVE = re.compile(
    r"_?(0|false|no[nt]?|neg(atives?)?|none|others?|unknown|background|noise|silence)([-_ ].*)?", re.IGNORECASE
)
_METRICS = (
    Metric("false_rejects", "share of false rejects", "rate", "lower", "wilson", "missed", headline=True),
    Metric("false_accepts_per_hour", "hourly rate of false accepts", better="lower", interval="pool", guards=True),
    Metric("false_accepts", "false accepts", "count"),
    Metric("negative_hours", "hours without the word", "count"),
)


@dataclass(frozen=True)
class AlarmScorer(Scorer[Heard, Array]):
    threshold: float
    positive: str | None

    def truth(self, records: pa.RecordBatch, baseline: object) -> Array:
        return np.array(by_row(self._is_positive, records[self.label].to_pylist()))

    def _is_positive(self, label: object) -> bool:
        if label is None or (self.positive is None and label not in (0, 1)):
            raise ValueError(
                f"the label is {'null' if label is None else label}, not 0 or 1; name the wake word's by --positive"
            )
        return bool(label) if self.positive is None else str(label).strip() == self.positive

    def truth_columns(self, truth: Array) -> Columns:
        return {"label": truth}

    def score(self, predicted: Predicted[Heard], truth: Array) -> Scores:
        _, best, alarms, _ = predicted.prediction
        shortfall = np.where(truth, self.threshold - best, best - self.threshold)
        return Scores(
            {"missed": pa.array(alarms == 0, mask=~truth), "false_accepts": alarms * ~truth},
            {"is_negative": ~truth, "has_false_alarm": (alarms > 0) & ~truth},
            error=np.nan_to_num(shortfall, neginf=0, posinf=1),
            is_wrong=(alarms > 0) != truth,
            focus=np.full(len(truth), -1),
        )


class AlarmTotals(Totals):
    def __init__(self) -> None:
        self.positives = Count("label")
        self.negatives = Count("is_negative")
        self.alarmed = Count("has_false_alarm")

    def sanity_failure(self, figures: Figures) -> str | None:
        if figures["false_rejects"] == 1:
            return "never fires on the wake word; check its front end and --threshold"
        if figures["false_accepts_per_hour"] > _RESTLESS_ALARMS and self.alarmed.value == self.negatives.value:
            return "fires every few seconds in every clip; check its front end and --threshold"
        return None

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        assert isinstance(statistics, AlarmStatistics)
        return {CURVE: statistics.curve()}

    def warnings(self) -> list[str]:
        clips = {"with": self.positives.value, "without": self.negatives.value}
        return [
            f"there is no clip {kind} the wake word, so half of its errors go unseen"
            for kind in clips
            if not clips[kind]
        ]


def _is_one_score(output: Output) -> bool:
    return output.is_numeric and output.shape == (-1,)


def _is_one_or_two_scores(output: Output) -> bool:
    return output.is_numeric and output.shape in ((-1,), (-1, 2))


def _recognize(setup: TaskSetup) -> str | None:
    if not setup.label or not setup.has_steps or setup.has_audio_for_labels or setup.sample.shape:
        return None
    fits = setup.outputs_that(_is_one_score) and (setup.sample.is_text or setup.sample.is_binary)
    return "the model gives one score at each step, and each clip has one of two labels" if fits else None


def _plan(setup: TaskSetup) -> Parts:
    options = setup.options
    if not setup.has_steps:
        raise JobRefused("wake-word needs a score at each step; give --stream or --hop, and no --reduce")
    if not setup.outputs_that(_is_one_or_two_scores):
        raise JobRefused(f"wake-word needs one score at each step, and none of {listed(list(setup.outputs))} is that")
    output = setup.choose_output("is the score", _is_one_or_two_scores, _is_one_score)
    setup.require_of_all(output)
    if options.threshold is None and not output.is_probability:
        raise JobRefused(f"the output {output.name!r} {NEEDS_THRESHOLD}")
    if not setup.binding.has_audio and not options.step_seconds:
        raise JobRefused(
            "false accepts are counted by the hour; give --step-seconds, or --reduce max to judge whole clips"
        )
    threshold = setup.choose_threshold(0.5, "the output is a probability")
    scorer = AlarmScorer(setup.label, threshold, _positive(setup, options.label)) if options.label else None
    return Parts(Alarms(output.name, threshold, options.step_seconds), scorer, settings={"threshold": threshold})


def _positive(setup: TaskSetup, label: str) -> str | None:
    """The label of the clips that have the word; None for labels of 0 and 1."""
    dataset = setup.dataset
    if (given := setup.options.positive) is not None:
        if (folders := dataset.classes(label)) and given not in folders:
            raise JobRefused(f"--positive names {given!r}, and the folders are {listed(folders)}")
        return given
    if not is_text(dataset.schema.field(label).type):
        return None
    batches = dataset.read(0, dataset.rows, [label], 1 << 14)
    names = dataset.classes(label) or sorted(
        {name for batch in batches for name in batch[label].unique().drop_null().to_pylist()}
    )
    if len(words := [name for name in names if not _NEGATIVE.fullmatch(name)]) != 1:
        raise JobRefused(f"say which label is the wake word's with --positive; there are {listed(names)}")
    reason = "the other labels sound like negatives"
    setup.choices.add("clips with the wake word", f"those labelled {words[0]!r}", reason, announce=True)
    return words[0].strip()


register(
    Task(
        "wake-word",
        _plan,
        MetricSet(_METRICS, AlarmTotals, AlarmStatistics),
        keys=["label_output", "threshold", "positive", "step_seconds"],
        recognize=_recognize,
        suits=lambda setup: setup.has_steps and bool(setup.outputs_that(_is_one_score)),
        invokers=stepwise_invokers,
        presentation=Presentation(worst_rows=("Clips that it gets most wrong", "error")),
    )
)
