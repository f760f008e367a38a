"""Audio out, against the clean signal."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.blocks import Faults
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.binding.readers import Audio
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Columns, Counts
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.predictor import Participant, Predicted
from pipeline.predictors.signals import JoinedAudio
from pipeline.runners.model import limits_of
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.sequences import stepwise_invokers
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_MOST_DECIBELS = 150
"""Beyond what float32 can tell, so that one exact or silent clip leaves the mean finite."""
_SAMPLES_FOR_THE_LAG = 1 << 15
_SAMPLES_AT_ONCE = 1 << 20
_UNRELATED_DECIBELS = -20
_METRICS = (Metric("si_sdr", "SI-SDR", "decibels", interval="student", column="si_sdr", headline=True),)


@dataclass(frozen=True)
class AudioScorer(Scorer[list[Array], list[Array]]):
    clean: Audio | None
    """The reader of the labels. It is None if they are a column of numbers."""

    def truth(self, records: pa.RecordBatch, baseline: object) -> list[Array]:
        if self.clean is None:
            return [row.ravel() for row in arrays_of(records, self.label)]
        faults = Faults()
        signals = [block.values[0] for block in self.clean.blocks(records, faults)]
        if faults:
            raise RowError(faults)
        return signals

    def score(self, predicted: Predicted[list[Array]], truth: list[Array]) -> Scores:
        scores = np.array(by_row(si_sdr, predicted.prediction, truth))
        lags = np.array(list(map(_lag, predicted.prediction, truth)))
        return Scores({"si_sdr": scores}, {"lag": lags}, error=-scores, is_wrong=scores < _MOST_DECIBELS)


class AudioTotals(Totals):
    def __init__(self, delay: int) -> None:
        self.delay = delay
        self.lags = Counts()

    def add(self, columns: Columns) -> None:
        self.lags.count_each(self.delay + columns["lag"])

    def sanity_failure(self, figures: Figures) -> str | None:
        for lag, rows in self.lags.counts.most_common(1):
            if 0 <= int(lag) != self.delay and 2 * rows > self.lags.counts.total():
                return f"lags {int(lag):,} samples behind the clean audio in most clips; should --delay be {lag}?"
        if figures["si_sdr"] > _UNRELATED_DECIBELS:
            return None
        return "gives audio that has next to nothing of the clean signal; check --delay and the rate"


def si_sdr(signal: Array, clean: Array) -> float:
    """SI-SDR (Le Roux and others, 2019), with both means removed, over the samples that both have.

    Raises ValueError.
    """
    if 2 * (length := min(len(signal), len(clean))) < len(clean):
        raise ValueError(f"the model gave {len(signal):,} samples, and the clean audio has {len(clean):,}")
    means = [samples[:length].mean(dtype=np.float64) for samples in (signal, clean)]
    sums = np.zeros((2, 2))
    for start in range(0, length, _SAMPLES_AT_ONCE):
        both = np.stack(
            [samples[:length][start : start + _SAMPLES_AT_ONCE] - mean for samples, mean in zip((signal, clean), means)]
        )
        sums += both @ both.T
    if not sums[1, 1] > 0:
        raise ValueError("the clean audio is silent or not finite, so it has no SI-SDR")
    target = sums[0, 1] ** 2 / sums[1, 1]
    ratio = target / max(sums[0, 0] - target, 0) if target else 0
    return float(np.clip(10 * np.log10(ratio), -_MOST_DECIBELS, _MOST_DECIBELS))


def _lag(signal: Array, clean: Array) -> int:
    """The delay at which the two signals are most alike."""
    size = 2 * _SAMPLES_FOR_THE_LAG
    ours, theirs = (np.fft.rfft(samples[:_SAMPLES_FOR_THE_LAG], size) for samples in (signal, clean))
    return (int(np.abs(np.fft.irfft(ours * theirs.conj())).argmax()) + size // 2) % size - size // 2


def _plan(setup: TaskSetup) -> Parts:
    model = setup.baseline.model
    output = setup.choose_output("is the audio")
    setup.require_of_all(output)
    if model.spec.reduce:
        raise JobRefused("--reduce would pool the audio away; leave it out")
    clean = None
    if setup.options.label and element_dtype(setup.dataset.schema.field(setup.options.label)) is None:
        if not model.sample_rate:
            raise JobRefused("the clean audio must be brought to the rate of the model's; give --sample-rate")
        clean = Audio((setup.label,), np.dtype(np.float32), model.sample_rate, limits_of(model.spec).max_tensor_bytes)
    hops = [_overlapping_hop(participant, output.name) for participant in setup.participants]
    if hops[0]:
        setup.choices.add("the output's windows", "added up", "they overlap", announce=True)
    delay = setup.options.delay
    metrics = MetricSet(_METRICS, partial(AudioTotals, delay))
    return Parts(JoinedAudio(output.name, hops, delay), AudioScorer(setup.label, clean), metrics)


def _overlapping_hop(participant: Participant, key: str) -> int | None:
    request = participant.invoker.request
    size = math.prod(participant.outputs[key].spec.shape)
    gives_window = any(math.prod(spec.shape) == size for spec in request.inputs if spec.name in request.stepped)
    return request.spec.hop if request.spec.hop and request.spec.hop < size and gives_window else None


register(
    Task(
        "enhancement",
        _plan,
        MetricSet(_METRICS),
        keys=["label_output", "delay"],
        recognize=lambda setup: "the labels are audio" if setup.has_audio_for_labels else None,
        suits=lambda setup: setup.has_steps and setup.binding.has_audio,
        invokers=stepwise_invokers,
        presentation=Presentation(
            worst_rows=("Clips with the most distortion", "distortion in dB"), plots_loudness=True
        ),
    )
)
