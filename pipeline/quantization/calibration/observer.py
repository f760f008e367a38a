"""Calibration's part in a sweep: it watches every call of the model, whichever way the task makes those."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from interpreter import Interpreter, RowError, TensorSpec
from interpreter.ir.types import Array
from interpreter.runtime.streams import Streams
from interpreter.trace.rows import compact
from pipeline.data.binding.binding import Arrays
from pipeline.evaluation.language.documents import Documents
from pipeline.execution.inference import Clock, Computed, Inference
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Columns, Keyed, Record
from pipeline.models.model import Model, Opened
from pipeline.quantization.calibration.accumulators import Distinct, Gram, Peaks, Spread
from pipeline.quantization.calibration.sampling import Patches, sampled_values

INPUT, RESULT = "input ", "result "
_VALUES = 1 << 19
"""Of one tensor, over all rows."""
_VECTORS_PER_INPUT, _LEAST_VECTORS = 32, 1 << 14


class Statistics(Record):
    def __init__(self, gram_width: int) -> None:
        self.spreads, self.inputs = Keyed(lambda _: Spread()), Keyed(lambda _: Distinct())
        self.grams, self.peaks = Keyed(lambda _: Gram(gram_width)), Keyed(lambda _: Peaks())

    def add(self, columns: Columns) -> None:
        for part, name, own in columns["seen"]:
            vars(self)[part][name].add(own)


@dataclass(frozen=True)
class Observer(Consumer):
    tensors: Sequence[str]
    """The float tensors, each as `INPUT` or `RESULT` and its name."""
    by_channel: frozenset[str]
    """Those of them whose channels' extremes are wanted."""
    patches: Mapping[str, Patches]
    """By their nodes' results."""
    token_input: str | None
    rows: int
    gram_width: int

    def start(self) -> Statistics:
        return Statistics(self.gram_width)

    def consume(self, batch: Batch) -> Columns:
        return {"seen": batch.reduced[0]}

    def see(self, inputs: Arrays, results: Arrays) -> Iterator[tuple[str, str, Columns]]:
        """Raises `RowError`."""
        digests = {name: [_digest(row) for row in rows] for name, rows in inputs.items()}
        yield from (("inputs", name, {"digests": own}) for name, own in digests.items())
        seeds = np.sum(list(digests.values()), axis=0)
        arrays = {side + name: own[name] for side, own in ((INPUT, inputs), (RESULT, results)) for name in own}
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
class Observed(Inference):
    """Runs the one model as `inner` does, and leaves what the observer has seen as its reduced outputs."""

    inner: Inference
    observer: Observer

    def entries(self, index: int) -> Sequence[Model]:
        return self.inner.entries(index)[:1]

    def seen(self, index: int, spec: TensorSpec) -> TensorSpec:
        return self.inner.seen(index, spec)

    def warm_up(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays]) -> None:
        """None: nothing here is timed."""

    def run(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays], clock: Clock) -> Computed:
        _require_numbers(inputs[0])
        if isinstance(self.inner, Documents):  # one window of each, so that no document's length sets the memory
            inputs = [{name: [ids[..., : self.inner.window + 1] for ids in own] for name, own in inputs[0].items()}]
        tap = _Tap(cast(Interpreter, opened[0][0]), self.observer)
        return self.inner.run([[cast(Interpreter, tap)]], inputs, clock)._replace(reduced=[tap.seen])


@dataclass
class _Tap:
    """Stands in for the interpreter."""

    interpreter: Interpreter
    observer: Observer
    seen: list[tuple[str, str, Columns]] = field(default_factory=list)

    def run(self, inputs: Arrays) -> Arrays:
        results = self.interpreter.run(inputs)
        self.seen += self.observer.see(inputs, results)
        return results

    def streams(self, rows: int, carry: Mapping[str, str]) -> "_StreamsTap":
        return _StreamsTap(self, self.interpreter.streams(rows, carry), carry)

    @property
    def captured(self) -> list[TensorSpec]:
        """None, so that the task does not keep them."""
        return []


@dataclass
class _StreamsTap:
    """Each step counts as a row."""

    tap: _Tap
    streams: Streams
    carry: Mapping[str, str]

    def advance(self, inputs: Arrays, outputs: Sequence[str]) -> Arrays:
        found = self.streams.advance(inputs)
        results = {name: _all_steps(rows) for name, rows in found.items()}
        fed = {name: _all_steps(rows) for name, rows in inputs.items()}
        if (fed := fed | {name: results[output] for output, name in self.carry.items()}) and len(fed[min(fed)]):
            self.tap.seen += self.tap.observer.see(fed, results)
        return {name: found[name] for name in outputs}


def _all_steps(rows: Sequence[Array]) -> Array | list[Array]:
    return compact([step for steps in rows for step in steps])


def _require_numbers(inputs: Arrays) -> None:
    """Minus infinity is what an attention mask holds."""
    faults = {
        row: f"the input {name!r} gets values that are not finite"
        for name, own in inputs.items()
        for row, values in enumerate(own)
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
    """Whole lines of pixels first, as numpy is slow along a short axis."""
    lines = pictures.reshape(-1, *pictures.shape[-2:])
    return lines.min(axis=0).min(axis=0), lines.max(axis=0).max(axis=0)


def _filled(ids: Any) -> Array | None:
    """For each token, whether it comes ahead of the repeats that end its row."""
    if isinstance(ids, list) and len(ids) > 1:
        return None
    flat = np.reshape(ids, (len(ids), -1))
    changes = np.diff(flat, axis=1, prepend=flat[:, :1] - 1) != 0
    return np.asarray(np.logical_or.accumulate(changes[:, ::-1], axis=1)[:, ::-1])
