"""Audio out, against the clean signal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.blocks import Faults
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.binding.readers import Audio
from pipeline.errors import JobRefused
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import by_row
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Counts, Record, Worst
from pipeline.measures.metrics import Metric
from pipeline.models.model import limits_of

_MOST_DECIBELS = 150
"""Beyond what float32 can tell, so that one exact or silent clip leaves the mean finite."""
_SAMPLES_FOR_THE_LAG = 1 << 15
_SAMPLES_AT_ONCE = 1 << 20
_UNRELATED_DECIBELS = -20


class _Lags(Counts):
    def add(self, columns: Columns) -> None:
        self._count_each(np.asarray(columns["_lag"]))


@task("enhancement")
@dataclass(frozen=True)
class Enhancement(Task):
    declared = (Metric("si_sdr", "SI-SDR", "decibels", interval="student", column="si_sdr", headline=True),)
    keys = ("label_output", "delay")
    worst_rows = ("Clips with the most distortion", "distortion in dB")
    takes_steps = scores_audio = True

    clean: Audio | None
    """None for a column of numbers."""
    hops: Sequence[int | None]
    """For each predictor, where its windows overlap."""
    delay: int

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        return setup.has_audio_for_labels

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        options, model, outputs = setup.options, setup.model_of(0), setup.predictors[0].outputs
        keys = (
            [require_output(options.label_output, list(outputs), "--label-output")]
            if options.label_output
            else list(outputs)
        )
        if len(keys) > 1:
            raise JobRefused(f"say which output is the audio with --label-output; there are {listed(keys)}")
        if model.spec.reduce:
            raise JobRefused("--reduce would pool the audio away; leave it out")
        clean = None
        if element_dtype(setup.dataset.schema.field(str(options.label))) is None:
            if not model.sample_rate:
                raise JobRefused("the clean audio must be brought to the rate of the model's; give --sample-rate")
            clean = Audio(
                (setup.column,), np.dtype(np.float32), model.sample_rate, limits_of(model.spec).max_tensor_bytes
            )
        hops = [_overlapping_hop(setup, index, keys[0]) for index in range(len(setup.predictors))]
        if hops[0]:
            setup.notes.append("the output's windows overlap, and are added up")
        return cls(keys[0], setup.column, clean, hops, options.delay)

    def truth(self, records: pa.RecordBatch, placements: object = None) -> list[Array]:
        if self.clean is None:
            return [row.ravel() for row in arrays_of(records, self.column)]
        faults = Faults()
        signals = [block.values[0] for block in self.clean.blocks(records, faults)]
        if faults:
            raise RowError(faults)
        return signals

    def score(self, predicted: Predicted, truth: list[Array]) -> Columns:
        signals = [
            _joined(steps, self.hops[predicted.predictor])[self.delay :] for steps in predicted.outputs[self.output]
        ]
        scores = np.array(by_row(si_sdr, signals, truth))
        lags = [self.delay + _lag(*pair) for pair in zip(signals, truth)]
        return {"si_sdr": scores, "_error": -scores, "_wrong": scores < _MOST_DECIBELS, "_lag": np.array(lags)}

    def start(self) -> Record:
        return Record(worst=Worst("_error", "_wrong"), lags=_Lags())

    def doubt(self, tally: Any, figures: Mapping[str, float]) -> str | None:
        is_unrelated = not figures["si_sdr"] > _UNRELATED_DECIBELS
        return (
            "gives audio that has next to nothing of the clean signal; check --delay and the rate"
            if is_unrelated
            else None
        )

    def warnings(self, tally: Any) -> list[str]:
        return [
            f"the audio lags {int(lag):,} samples behind the clean one in most clips; should --delay be {lag}?"
            for lag, rows in tally.lags.counts.most_common(1)
            if 0 <= int(lag) != self.delay and 2 * rows > tally.lags.counts.total()
        ]


def si_sdr(signal: Array, clean: Array) -> float:
    """Of Le Roux and others, 2019, with both means removed, over the samples that both have. Raises ValueError."""
    if 2 * (length := min(len(signal), len(clean))) < len(clean):
        raise ValueError(f"the model gave {len(signal):,} samples, and the clean audio has {len(clean):,}")
    means, sums = [own[:length].mean(dtype=np.float64) for own in (signal, clean)], np.zeros((2, 2))
    for start in range(0, length, _SAMPLES_AT_ONCE):
        both = np.stack(
            [own[:length][start : start + _SAMPLES_AT_ONCE] - mean for own, mean in zip((signal, clean), means)]
        )
        sums += both @ both.T
    if not sums[1, 1] > 0:
        raise ValueError("the clean audio is silent or not finite, so it has no SI-SDR")
    target = sums[0, 1] ** 2 / sums[1, 1]
    ratio = target / max(sums[0, 0] - target, 0) if target else 0
    return float(np.clip(10 * np.log10(ratio), -_MOST_DECIBELS, _MOST_DECIBELS))


def _overlapping_hop(setup: TaskSetup, predictor: int, key: str) -> int | None:
    model, size = setup.model_of(predictor), math.prod(setup.predictors[predictor].outputs[key].spec.shape)
    gives_window = any(math.prod(spec.shape) == size for spec in model.inputs if spec.name in model.stepped)
    return model.spec.hop if model.spec.hop and model.spec.hop < size and gives_window else None


def _joined(steps: Array, hop: int | None) -> Array:
    if hop is None or not len(steps):
        return steps.ravel()
    windows = steps.reshape(len(steps), -1)
    signal = np.zeros((len(windows) + math.ceil(windows.shape[1] / hop), hop), np.float32)
    for at, start in enumerate(range(0, windows.shape[1], hop)):
        part = windows[:, start : start + hop]
        signal[at : at + len(part), : part.shape[1]] += part
    return signal.ravel()


def _lag(signal: Array, clean: Array) -> int:
    """At which the two are most alike."""
    size = 2 * _SAMPLES_FOR_THE_LAG
    ours, theirs = (np.fft.rfft(own[:_SAMPLES_FOR_THE_LAG], size) for own in (signal, clean))
    return (int(np.abs(np.fft.irfft(ours * theirs.conj())).argmax()) + size // 2) % size - size // 2
