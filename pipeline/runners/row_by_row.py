"""The base of runners that take one row at a time, as a device does."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from interpreter import KernelTiming, ModelError, RowError, TensorSpec
from interpreter.ir.types import Array
from interpreter.runtime.carrying import carried_positions, real_zero
from interpreter.runtime.ports import checked_inputs, checked_sequences
from interpreter.trace.rows import compact, row_at
from pipeline.tensors import Tensors

Row: TypeAlias = Sequence[Array]
"""One value for each input, or for each output, in the model's order."""


class RowByRowRunner(ABC):
    """A subclass only has to `invoke` its runtime."""

    captured: Sequence[TensorSpec] = ()

    def __init__(
        self, runtime: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], subgraph: int = 0
    ) -> None:
        self.runtime = runtime
        self.inputs = inputs
        self.outputs = outputs
        self._subgraph = subgraph
        self.reset_timings()

    @abstractmethod
    def invoke(self, rows: Sequence[Row], keeps_state: bool) -> tuple[Sequence[Row | str], float]:
        """Returns each row's outputs, or why it failed, and the seconds that the runtime took.

        With `keeps_state`, the one row is the next step of the row before it.
        """

    def run(self, inputs: Tensors) -> Tensors:
        operands, count = checked_inputs(self.inputs, inputs)
        if not count:
            return {spec.name: [] if spec.ragged else np.empty((0, *spec.shape), spec.dtype) for spec in self.outputs}
        rows = self.run_rows([[row_at(operand, at) for operand in operands] for at in range(count)], keeps_state=False)
        return {
            spec.name: list(values) if spec.ragged else compact(list(values))
            for spec, values in zip(self.outputs, zip(*rows))
        }

    def run_rows(self, rows: Sequence[Row], *, keeps_state: bool) -> list[Row]:
        """`invoke`, with its outputs checked and its time counted. Raises `RowError`."""
        outcomes, seconds = self.invoke([[np.asarray(value, order="C") for value in row] for row in rows], keeps_state)
        if faults := {at: f"{self.runtime}: {why}" for at, why in enumerate(outcomes) if isinstance(why, str)}:
            raise RowError(faults)
        self._rows += len(rows)
        self._seconds += seconds
        return [list(map(self._as_declared, self.outputs, outcome)) for outcome in outcomes]

    def _as_declared(self, spec: TensorSpec, given: object) -> Array:
        value = np.asarray(given, object if spec.dtype.hasobject else None)
        wanted = spec.shape_signature
        if value.dtype == spec.dtype:
            if spec.ragged or (value.ndim == len(wanted) and all(a in (-1, b) for a, b in zip(wanted, value.shape))):
                return value
            if -1 not in wanted and value.size == math.prod(wanted):  # onert flattens a product's leading axes
                return value.reshape(spec.shape)
        raise ModelError(
            f"{self.runtime} gives {value.dtype} {list(value.shape)} for the output {spec.name!r}, "
            f"which should be {spec.dtype} {list(wanted)}; run it on another runtime"
        )

    def streams(self, rows: int, carry: Mapping[str, str]) -> "_Stream":
        """The runtime holds the state of one row, so a new stream ends the one before it."""
        assert rows == 1
        return _Stream(self, carry)

    def timings(self) -> list[KernelTiming]:
        """One entry for the whole model."""
        totals = self._rows, self._rows, self._seconds, 0
        return [KernelTiming(self._subgraph, None, (), "MODEL", "", self.runtime, *totals)] if self._rows else []

    def reset_timings(self) -> None:
        self._rows = 0
        self._seconds = 0.0


class _Stream:
    def __init__(self, runner: RowByRowRunner, carry: Mapping[str, str]) -> None:
        self._runner = runner
        self._sources = carried_positions(runner.inputs, runner.outputs, carry)
        self._values = {at: real_zero(runner.inputs[at]) for at in self._sources}
        self._steps = 0

    def advance(self, inputs: Tensors, outputs: Collection[str] | None = None) -> dict[str, list[Array]]:
        specs = self._runner.inputs
        fed = {at: spec for at, spec in enumerate(specs) if at not in self._sources}
        for at in self._sources:
            if (spec := specs[at]).name in inputs:
                self._values[at] = row_at(checked_inputs([spec], {spec.name: inputs[spec.name]})[0][0], 0)
        sequences, _ = checked_sequences(list(fed.values()), {spec.name: inputs[spec.name] for spec in fed.values()}, 1)
        steps = [self._step(dict(zip(fed, step))) for step in zip(*(sequence for (sequence,) in sequences))]
        return {
            spec.name: [_as_sequence(spec, [step[at] for step in steps])]
            for at, spec in enumerate(self._runner.outputs)
            if outputs is None or spec.name in outputs
        }

    def _step(self, fed: dict[int, Array]) -> Row:
        runner = self._runner
        self._values |= fed
        row = [self._values[at] for at in range(len(runner.inputs))]
        try:
            (results,) = runner.run_rows([row], keeps_state=self._steps > 0)
        except RowError as error:
            raise RowError({0: f"step {self._steps}: {error.reasons[0]}"}) from None
        for at, source in self._sources.items():
            giver, taker = runner.outputs[source], runner.inputs[at]
            same_codes = giver.quantization == taker.quantization
            self._values[at] = results[source] if same_codes else taker.quantize(giver.dequantize(results[source]))[0]
        self._steps += 1
        return results


def _as_sequence(spec: TensorSpec, steps: list[Array]) -> Array:
    if not spec.ragged:
        stacked = compact(steps) if steps else np.empty((0, *spec.shape), spec.dtype)
        if isinstance(stacked, np.ndarray):
            return stacked
    return np.fromiter(steps, object, len(steps))
