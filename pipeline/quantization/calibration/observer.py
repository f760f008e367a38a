"""Watches every call of the float model during calibration, however the task makes those calls."""

import math
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from interpreter import KernelTiming, RowError, TensorSpec
from interpreter.ir.types import Array
from interpreter.trace.rows import compact
from pipeline.execution.sweep import Consumer
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Keyed
from pipeline.predictors.language.documents import WindowInvoker
from pipeline.predictors.predictor import Batch, ModelOutputs, Participant, Predicted, Predictor
from pipeline.quantization.calibration.accumulators import Distinct, Gram, Peaks, Spread
from pipeline.quantization.calibration.sampling import Patches, sampled_values
from pipeline.results.columns import ResultColumns
from pipeline.runners.runner import Runner, Streams
from pipeline.tensors import Tensors

INPUT = "input "
RESULT = "result "
_VALUES = 1 << 19
"""How many values of one tensor are sampled, over all rows."""
_VECTORS_PER_INPUT = 32
_LEAST_VECTORS = 1 << 14

Seen: TypeAlias = list[tuple[str, str, Columns]]
"""Each entry is a part of `Statistics`, a tensor's name, and what that accumulator is to take."""


class Statistics(AccumulatorGroup):
    def __init__(self, gram_width: int) -> None:
        self.spreads = Keyed(lambda _: Spread())
        self.inputs = Keyed(lambda _: Distinct())
        self.grams = Keyed(lambda _: Gram(gram_width))
        self.peaks = Keyed(lambda _: Peaks())


@dataclass(frozen=True)
class Observer(Consumer[Statistics]):
    tensors: Sequence[str]
    """The float tensors, each as `INPUT` or `RESULT` and its name."""
    by_channel: frozenset[str]
    """The `tensors` for which each channel's extremes are wanted."""
    patches: Mapping[str, Patches]
    """How to sample each layer's inputs, by the name of the layer's result."""
    token_input: str | None
    rows: int
    gram_width: int

    def start(self) -> Statistics:
        return Statistics(self.gram_width)

    def consume(self, batch: Batch, predictions: Sequence[Predicted[Seen]], tally: Statistics) -> ResultColumns:
        for part, name, columns in predictions[0].prediction:
            vars(tally)[part][name].add(columns)
        return ResultColumns()

    def see(self, inputs: Tensors, results: Tensors) -> Iterator[tuple[str, str, Columns]]:
        """Raises `RowError`."""
        digests = {name: [_digest(row) for row in rows] for name, rows in inputs.items()}
        yield from (("inputs", name, {"digests": digest}) for name, digest in digests.items())
        seeds = np.sum(list(digests.values()), axis=0)
        arrays = {
            side + name: tensors[name] for side, tensors in ((INPUT, inputs), (RESULT, results)) for name in tensors
        }
        for name in self.tensors:
            for at, rows in _blocks(arrays[name]):
                sample = sampled_values(rows, math.ceil(_VALUES / self.rows), seeds[at])
                low, high = _channel_extremes(rows) if name in self.by_channel else (rows, rows)
                yield "spreads", name, {"low": low.min(), "high": high.max(), "sample": sample}
                if name in self.by_channel:
                    yield "peaks", name, {"low": low, "high": high}
        for name, patches in self.patches.items():
            count = math.ceil(max(_LEAST_VECTORS, _VECTORS_PER_INPUT * patches.size) / self.rows)
            vectors = [
                patches.sample(
                    rows, count, seeds[at], _filled(inputs[self.token_input][at]) if self.token_input else None
                )
                for at, rows in _blocks(arrays[patches.tensor])
            ]
            yield "grams", name, {"vectors": vectors}


@dataclass(frozen=True)
class Observing(Predictor[Seen]):
    """A predictor that runs the float model as the job would, and gives what the observer saw as its prediction."""

    observer: Observer

    def predict(self, participants: Sequence[Participant], batch: Batch) -> list[Predicted[Seen]]:
        (participant,) = participants
        call = batch.call_for(participant)
        _require_numbers(inputs := call.inputs)
        if isinstance(invoker := participant.invoker, WindowInvoker):
            # One window of each document, so that no document's length sets the memory.
            inputs = {name: [ids[..., : invoker.window + 1] for ids in rows] for name, rows in inputs.items()}
        tap = _Tap(call.runners[0], self.observer)
        invoked = invoker.invoke(call._replace(runners=[tap, *call.runners[1:]], inputs=inputs))
        return [Predicted(ModelOutputs(participant, batch, invoked), tap.seen, {})]

    def decode(self, outputs: ModelOutputs) -> Seen:
        """The outputs alone tell nothing of the inner tensors."""
        return []

    def columns(self, prediction: Seen) -> Columns:
        return {}


@dataclass
class _Tap:
    """A `Runner` that shows the observer every call of another."""

    runner: Runner
    observer: Observer
    seen: Seen = field(default_factory=list)
    captured: Sequence[TensorSpec] = ()
    """None, so that the invoker does not keep them."""

    def run(self, inputs: Tensors) -> Tensors:
        results = self.runner.run(inputs)
        self.seen += self.observer.see(inputs, results)
        return results

    def streams(self, rows: int, carry: Mapping[str, str]) -> "_StreamsTap":
        return _StreamsTap(self, self.runner.streams(rows, carry), carry)

    def timings(self) -> list[KernelTiming]:
        return self.runner.timings()

    def reset_timings(self) -> None:
        self.runner.reset_timings()


@dataclass
class _StreamsTap:
    """Shows the observer the calls of a stream. Each step counts as a row."""

    tap: _Tap
    streams: Streams
    carry: Mapping[str, str]

    def advance(self, inputs: Tensors, outputs: Collection[str] | None = None) -> dict[str, list[Array]]:
        found = self.streams.advance(inputs)
        results = {name: _all_steps(rows) for name, rows in found.items()}
        fed = {name: _all_steps(rows) for name, rows in inputs.items()}
        if (fed := fed | {name: results[output] for output, name in self.carry.items()}) and len(fed[min(fed)]):
            self.tap.seen += self.tap.observer.see(fed, results)
        return {name: found[name] for name in outputs or found}


def _all_steps(rows: Array | list[Array]) -> Array | list[Array]:
    return compact([step for steps in rows for step in steps])


def _require_numbers(inputs: Tensors) -> None:
    """Minus infinity is what an attention mask holds."""
    faults = {
        row: f"the input {name!r} gets values that are not finite"
        for name, input_rows in inputs.items()
        for row, values in enumerate(input_rows)
        if values.dtype.kind == "f" and not values.max(initial=0) < math.inf
    }
    if faults:
        raise RowError(faults)


def _digest(row: Array) -> int:
    return zlib.crc32(repr(row.tolist()).encode() if row.dtype.hasobject else row.tobytes())


def _blocks(rows: Any) -> list[tuple[slice, Array]]:
    """Rows of one shape that hold something, and where they are in the batch."""
    if not isinstance(rows, list):
        return [(slice(None), rows)] if rows.size else []
    return [(slice(at, at + 1), row[None]) for at, row in enumerate(rows) if row.size]


def _channel_extremes(pictures: Array) -> tuple[Array, Array]:
    """Each channel's least and greatest value.

    It reduces whole lines of pixels first, since numpy is slow along a short axis.
    """
    lines = pictures.reshape(-1, *pictures.shape[-2:])
    return lines.min(axis=0).min(axis=0), lines.max(axis=0).max(axis=0)


def _filled(ids: Any) -> Array | None:
    """Whether each token is text, and not part of the repeated padding that ends its row."""
    if isinstance(ids, list) and len(ids) > 1:
        return None
    flat = np.reshape(ids, (len(ids), -1))
    changes = np.diff(flat, axis=1, prepend=flat[:, :1] - 1) != 0
    return np.asarray(np.logical_or.accumulate(changes[:, ::-1], axis=1)[:, ::-1])
