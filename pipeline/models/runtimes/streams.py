"""A row that is a sequence, on another runtime."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from interpreter.runtime.carrying import carried_positions, real_zero
from interpreter.runtime.ports import checked_inputs, checked_sequences
from interpreter.trace.rows import compact, row_at


class HostedStream:
    """`Streams` for one row, since a runtime holds the state of one."""

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        carry: Mapping[str, str],
        invoke: Callable[[list[Array], bool], list[Array]],
    ) -> None:
        """`invoke` takes a step's inputs, and whether it goes on from the step before."""
        self._inputs, self._outputs, self._invoke = inputs, outputs, invoke
        self._sources = carried_positions(inputs, outputs, carry)
        self._values, self._steps = {at: real_zero(inputs[at]) for at in self._sources}, 0

    def advance(self, inputs: Mapping[str, Any], outputs: Collection[str]) -> dict[str, list[Array]]:
        fed = {at: spec for at, spec in enumerate(self._inputs) if at not in self._sources}
        for at in self._sources:
            if (spec := self._inputs[at]).name in inputs:
                self._values[at] = row_at(checked_inputs([spec], {spec.name: inputs[spec.name]})[0][0], 0)
        sequences, _ = checked_sequences(list(fed.values()), {spec.name: inputs[spec.name] for spec in fed.values()}, 1)
        steps = [self._step(dict(zip(fed, step))) for step in zip(*(own for (own,) in sequences))]
        return {
            spec.name: [_sequence(spec, [step[at] for step in steps])]
            for at, spec in enumerate(self._outputs)
            if spec.name in outputs
        }

    def _step(self, fed: dict[int, Array]) -> list[Array]:
        self._values |= fed
        try:
            results = self._invoke([self._values[at] for at in range(len(self._inputs))], self._steps > 0)
        except RowError as error:
            raise RowError({0: f"step {self._steps}: {error.reasons[0]}"}) from None
        for at, source in self._sources.items():
            given, taker, value = self._outputs[source], self._inputs[at], results[source]
            is_alike = given.quantization == taker.quantization
            self._values[at] = value if is_alike else taker.quantize(given.dequantize(value))[0]
        self._steps += 1
        return results


def _sequence(spec: TensorSpec, steps: list[Array]) -> Array:
    if not spec.ragged:
        stacked = compact(steps) if steps else np.empty((0, *spec.shape), spec.dtype)
        if isinstance(stacked, np.ndarray):
            return stacked
    return np.fromiter(steps, object, len(steps))
