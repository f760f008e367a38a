"""Rows that are sequences, with the state that lasts from one chunk of their steps to the next."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from interpreter.errors import RowError, explaining_memory
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Rows
from interpreter.runtime.carrying import real_zero
from interpreter.runtime.plan import Plan
from interpreter.runtime.ports import TensorSpec, checked_inputs, checked_sequences
from interpreter.runtime.rolling import NO_STATES, Roll, States
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import compact, group, row_at, take

_Shapes: TypeAlias = tuple[Shape, ...]


@dataclass(frozen=True)
class Stepper:
    """The part of an interpreter that streams use."""

    fed: Sequence[TensorSpec]
    carried: Sequence[TensorSpec]
    results: Sequence[TensorSpec]
    stateful: bool
    plan: Callable[[_Shapes, bool], Plan]
    """Returns the plan of a first step or of a later one.

    It is given the shapes of the fed inputs, and of the carried inputs' first values. The plan takes the fed inputs and
    then the state, and returns the results and then the state.
    """
    record: Callable[[Stopwatch], None]


class Streams:
    """Each row is a fresh interpreter that is invoked step after step."""

    def __init__(self, stepper: Stepper, rows: int) -> None:
        if rows < 0:
            raise ValueError(f"there cannot be {rows} rows")
        self._stepper = stepper
        self._advanced = False
        self._firsts: list[Rows] = [np.broadcast_to(real_zero(x), (rows, *x.shape)) for x in stepper.carried]
        self._steps = np.zeros(rows, np.int64)
        self._shapes: dict[int, _Shapes] = {}
        """Of each row that has begun and has state: what its plans are for."""
        self._states: dict[_Shapes, States] = {}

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
        stepper = self._stepper
        names = [spec.name for spec in self._stepper.results]
        if unknown := [name for name in outputs or () if name not in names]:
            raise ValueError(f"there is no output or captured tensor {unknown[0]!r}; there are {names}")
        wanted = [at for at, name in enumerate(names) if outputs is None or name in outputs]
        specs = [stepper.results[at] for at in wanted]
        firsts = self._first_values(inputs)
        count = len(self._steps)
        carried = {spec.name for spec in stepper.carried}
        fed = {name: rows for name, rows in inputs.items() if name not in carried}
        sequences, lengths = checked_sequences(stepper.fed, fed, count)
        busy = np.flatnonzero(lengths)
        shapes = {row: self._shapes_of(row, sequences, firsts) for row in busy.tolist()}
        results = [[_no_steps(spec)] * count for spec in specs]
        states = dict(self._states)
        stopwatch = Stopwatch()
        failures = dict[int, str]()
        for rows in (busy[indices] for indices in group(shapes.values())):
            group_lengths = np.zeros_like(lengths)
            alike = shapes[rows[0]]
            group_lengths[rows] = lengths[rows]
            ends = np.cumsum(group_lengths)
            starts = ends - group_lengths
            steps = [np.concatenate([sequence[row] for row in rows.tolist()]) for sequence in sequences]
            roll = Roll(steps, wanted, len(names), stopwatch)
            if stepper.stateful:
                states[alike] = self._along(roll, alike, firsts, starts, ends)
            elif plan := self._plan(roll, alike, True, starts[rows]):
                roll.apart(plan)
            for place, reason in sorted(roll.failures.items()):
                row = int(np.searchsorted(ends, place, "right"))
                failures.setdefault(row, f"step {self._steps[row] + place - starts[row]}: {reason}")
            for spec, by_row, by_place in zip(specs, results, () if failures else roll.results()):
                for row, start, end in zip(rows.tolist(), starts[rows].tolist(), ends[rows].tolist()):
                    by_row[row] = _sequence(spec, by_place[start:end])
        if failures:
            raise RowError(failures)
        stepper.record(stopwatch)
        self._states, self._firsts, self._steps, self._advanced = states, firsts, self._steps + lengths, True
        self._shapes |= shapes if stepper.stateful else {}
        return {spec.name: by_row for spec, by_row in zip(specs, results)}

    def _first_values(self, inputs: Mapping[str, Any]) -> list[Rows]:
        firsts = list(self._firsts)
        for at, spec in enumerate(self._stepper.carried):
            if spec.name in inputs:
                if self._advanced:
                    raise ValueError(f"input {spec.name!r} is carried, so only the first call may give it")
                (values,), count = checked_inputs([spec], {spec.name: inputs[spec.name]})
                if count != len(self._steps):
                    raise ValueError(f"input {spec.name!r} has {count} rows, not {len(self._steps)}")
                firsts[at] = deepcopy(values)  # a row may begin after the caller has reused the memory
        return firsts

    def _shapes_of(self, row: int, sequences: Sequence[Sequence[Array]], firsts: Sequence[Rows]) -> _Shapes:
        fed = tuple([sequence[row].shape[1:] for sequence in sequences])
        shapes = self._shapes.get(row) or (*fed, *[row_at(values, row).shape for values in firsts])
        if shapes[: len(fed)] != fed:
            raise ValueError(f"the steps of row {row} had the shapes {shapes[: len(fed)]}, and cannot change to {fed}")
        return shapes

    def _along(self, roll: Roll, shapes: _Shapes, firsts: Sequence[Rows], starts: Array, ends: Array) -> States:
        """The states of all rows of these shapes, after the steps from each row's start to its end."""
        states = self._states.get(shapes, NO_STATES)
        fresh = (self._steps == 0) & (ends > starts)
        if (rows := np.flatnonzero(fresh)).size and (plan := self._plan(roll, shapes, True, starts[rows])):
            given = States(rows, [take(values, rows) for values in firsts])
            states = States.joined(states, roll.step(plan, given, starts))
        starts = starts + fresh
        busy = (ends > starts)[states.rows]
        if busy.any() and (plan := self._plan(roll, shapes, False, starts[states.rows[busy]])):
            idle = states.at(np.flatnonzero(~busy))
            going = states.at(np.flatnonzero(busy))
            states = States.joined(idle, roll.along(plan, going, starts, ends))
        return states

    def _plan(self, roll: Roll, shapes: _Shapes, first: bool, places: Array) -> Plan | None:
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
