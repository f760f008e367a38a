"""Rows that are sequences, with the state that lasts from one chunk of their steps to the next."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from interpreter.errors import RowError, explaining_memory
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Rows
from interpreter.runtime.carrying import real_zero
from interpreter.runtime.plan import Plan
from interpreter.runtime.ports import TensorSpec, checked_inputs, checked_sequences
from interpreter.runtime.rolling import Roll, State
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import compact, group, row_at


@dataclass(frozen=True)
class Stepper:
    """What streams need of an interpreter."""

    fed: Sequence[TensorSpec]
    carried: Sequence[TensorSpec]
    results: Sequence[TensorSpec]
    stateful: bool
    plan: Callable[[tuple[Shape, ...], bool], Plan]
    """Of a first step or of a later one, for the shapes of the fed inputs and of the carried ones' first values.

    It takes the fed inputs and then the state, and gives the results and then the state.
    """
    record: Callable[[Stopwatch], None]


class Streams:
    """Each row is a fresh interpreter that is invoked step after step."""

    def __init__(self, stepper: Stepper, rows: int) -> None:
        if rows < 0:
            raise ValueError(f"there cannot be {rows} rows")
        self._stepper, self._advanced = stepper, False
        self._states: list[State] = [list(map(real_zero, stepper.carried))] * rows
        self._steps = np.zeros(rows, np.int64)
        self._shapes: dict[int, tuple[Shape, ...]] = {}
        """Of each row that has begun and has state: what its plans are for."""

    @explaining_memory
    def advance(self, inputs: Mapping[str, Any], outputs: Collection[str] | None = None) -> dict[str, list[Array]]:
        """Run the next steps of every row.

        Each input is `(rows, steps, *shape)`, or a list of `(steps, *shape)`. A row without steps keeps its state. In
        the first call, a carried input may be given too, without a step axis.

        Returns:
            For each of `outputs`, by default all outputs and captured tensors, `(steps, *shape)` for each row. Where
            it is ragged, or its shape changes along a row, that row has an array of objects: an array for each step.

        Raises:
            RowError: With every row that fails, and at which step since its start. The call then changes no state
                and adds nothing to the timings, so it can be repeated with no steps for those rows.
        """
        stepper, names = self._stepper, [spec.name for spec in self._stepper.results]
        if unknown := [name for name in outputs or () if name not in names]:
            raise ValueError(f"there is no output or captured tensor {unknown[0]!r}; there are {names}")
        wanted = [at for at, name in enumerate(names) if outputs is None or name in outputs]
        specs, states = [stepper.results[at] for at in wanted], self._starting_states(inputs)
        carried = {spec.name for spec in stepper.carried}
        fed = {name: rows for name, rows in inputs.items() if name not in carried}
        sequences, lengths = checked_sequences(stepper.fed, fed, len(states))
        busy = np.flatnonzero(lengths)
        shapes = {row: self._shapes_of(row, sequences, states[row]) for row in busy.tolist()}
        results = [[_no_steps(spec)] * len(states) for spec in specs]
        stopwatch, failures = Stopwatch(), dict[int, str]()
        for rows in (busy[indices] for indices in group(shapes.values())):
            ends = np.cumsum(lengths[rows])
            starts = ends - lengths[rows]
            joined = [np.concatenate([each[row] for row in rows.tolist()]) for each in sequences]
            roll = Roll(joined, wanted, len(names), stopwatch)
            self._run(roll, shapes[rows[0]], rows, starts, ends, states)
            for place, reason in sorted(roll.failures.items()):
                row = int(rows[at := np.searchsorted(ends, place, "right")])
                failures.setdefault(row, f"step {self._steps[row] + place - starts[at]}: {reason}")
            for spec, by_row, by_place in zip(specs, results, () if failures else roll.results()):
                for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist()):
                    by_row[row] = _sequence(spec, by_place[start:end])
        if failures:
            raise RowError(failures)
        stepper.record(stopwatch)
        self._states, self._steps, self._advanced = states, self._steps + lengths, True
        self._shapes |= shapes if stepper.stateful else {}
        return {spec.name: by_row for spec, by_row in zip(specs, results)}

    def _starting_states(self, inputs: Mapping[str, Any]) -> list[State]:
        states = list(self._states)
        for at, spec in enumerate(self._stepper.carried):
            if spec.name in inputs:
                if self._advanced:
                    raise ValueError(f"input {spec.name!r} is carried, so only the first call may give it")
                (values,), count = checked_inputs([spec], {spec.name: inputs[spec.name]})
                if count != len(states):
                    raise ValueError(f"input {spec.name!r} has {count} rows, not {len(states)}")
                states = [[*old[:at], row_at(values, row).copy(), *old[at + 1 :]] for row, old in enumerate(states)]
        return states

    def _shapes_of(self, row: int, sequences: Sequence[Sequence[Array]], state: State) -> tuple[Shape, ...]:
        fed = tuple([each[row].shape[1:] for each in sequences])
        shapes = self._shapes.get(row) or (*fed, *(value.shape for value in state))
        if shapes[: len(fed)] != fed:
            raise ValueError(f"the steps of row {row} had the shapes {shapes[: len(fed)]}, and cannot change to {fed}")
        return shapes

    def _run(
        self, roll: Roll, shapes: tuple[Shape, ...], rows: Array, starts: Array, ends: Array, states: list[State]
    ) -> None:
        """Take these rows through their steps, and their `states` with them."""
        if not self._stepper.stateful:
            if plan := self._plan(roll, shapes, True, starts):
                roll.apart(plan)
            return
        fresh, sound = self._steps[rows] == 0, np.ones(len(rows), bool)
        for first, begin, end in ((True, starts, starts + fresh), (False, starts + fresh, ends)):
            chosen = np.flatnonzero((end > begin) & sound)
            sound[chosen] = False
            if chosen.size and (plan := self._plan(roll, shapes, first, begin[chosen])):
                before = [states[row] for row in rows[chosen].tolist()]
                for at, state in roll.along(plan, begin[chosen], (end - begin)[chosen], before).items():
                    states[rows[chosen[at]]], sound[chosen[at]] = state, True

    def _plan(self, roll: Roll, shapes: tuple[Shape, ...], first: bool, places: Array) -> Plan | None:
        """None if the model cannot take these shapes, which fails the steps at `places`."""
        try:
            return self._stepper.plan(shapes, first)
        except RowError as error:
            roll.failures |= dict.fromkeys(places.tolist(), error.reasons[0])
            return None


def _no_steps(spec: TensorSpec) -> Array:
    return np.empty(0, object) if spec.ragged else np.empty((0, *spec.shape), spec.dtype)


def _sequence(spec: TensorSpec, steps: Rows) -> Array:
    if not spec.ragged and isinstance(steps := compact(steps) if isinstance(steps, list) else steps, np.ndarray):
        return steps
    return np.fromiter((row_at(steps, at) for at in range(len(steps))), object, len(steps))
