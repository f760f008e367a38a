"""Runs one chunk of steps, for a group of sequences that have the same shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from interpreter.backends.base import RowsAtFault
from interpreter.errors import ModelError, RowError
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.runtime.plan import Plan
from interpreter.runtime.planner import row_bytes
from interpreter.runtime.recurrence import Recurrence
from interpreter.runtime.stages import Stages
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import joined, take

_ROUND_BYTES, _LEAST_STEP_BYTES = 16 << 20, 256
"""Limits on the bytes that the stages hand one another at a time.

Each step also has its entries in the lists of batches.
"""


@dataclass(frozen=True)
class States:
    rows: Array
    values: Sequence[Rows]

    def at(self, positions: Array) -> Self:
        if np.array_equal(positions, np.arange(len(self.rows))):
            return self
        return type(self)(self.rows[positions], [take(x, positions) for x in self.values] if positions.size else [])

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        some = [part for part in parts if part.rows.size]
        return cls(np.concatenate([part.rows for part in parts]), list(map(joined, zip(*(x.values for x in some)))))


NO_STATES = States(np.empty(0, np.intp), [])


@dataclass
class Roll:
    """A step is known by its place among the steps of all these rows, row after row."""

    inputs: Sequence[Array]
    """Each is `(places, *shape)`."""
    wanted: Sequence[int]
    """Which of a plan's results to keep."""
    first_state: int
    """Where the state begins among a plan's results."""
    stopwatch: Stopwatch
    failures: dict[int, str] = field(default_factory=dict)
    """The reason for each failure, by place."""
    _done: list[tuple[Array, list[Rows]]] = field(default_factory=list)

    def apart(self, plan: Plan) -> None:
        """Run all steps as rows, since none depends on another."""
        places = np.arange(len(self.inputs[0]))
        self._as_rows(plan, States(places, self.inputs), places)

    def step(self, plan: Plan, given: States, starts: Array) -> States:
        """Run one step of some rows, at their `starts`, which are by row. Those that fail are left out."""
        places = starts[given.rows]
        return self._as_rows(plan, States(given.rows, [*(x[places] for x in self.inputs), *given.values]), places)

    def along(self, plan: Plan, states: States, starts: Array, ends: Array) -> States:
        """Take some rows from their `starts` to their `ends`. Once any fails, only the failures count."""
        stages = Stages.of(plan, len(self.inputs), self.first_state)
        most = _ROUND_BYTES // max(row_bytes(stages.handed, 1), _LEAST_STEP_BYTES)
        states = states.at(np.argsort((starts - ends)[states.rows], kind="stable"))
        ended = []
        while states.rows.size:
            steps = max(most // len(states.rows), 1)
            left = (ends - starts)[states.rows]
            try:
                states = self._round(plan, stages, states, starts[states.rows], np.minimum(left, steps))
            except (RowError, RowsAtFault):
                self._find_failures(plan, states, starts, ends)
                return NO_STATES
            ended.append(states.at(np.flatnonzero(left <= steps)))
            states = states.at(np.flatnonzero(left > steps))
            starts = starts + steps
        return States.joined(*ended)

    def results(self) -> list[Rows]:
        """The wanted results by place, once every step has run."""
        places = np.concatenate([places for places, _ in self._done])
        results = [joined(pieces) for pieces in zip(*(results for _, results in self._done))]
        if (places[1:] > places[:-1]).all():
            return results
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
        return [take(rows, order) for rows in results]

    def _as_rows(self, plan: Plan, operands: States, places: Array) -> States:
        while places.size:
            try:
                made = plan.run_in_slices(operands.values, len(places), self.stopwatch)
            except RowError as error:
                self.failures |= error.renumbered(places.tolist()).reasons
                sound = np.delete(np.arange(len(places)), error.rows)
                operands = operands.at(sound)
                places = places[sound]
            else:
                self._done.append((places, [made[at] for at in self.wanted]))
                return States(operands.rows, made[self.first_state :])
        return NO_STATES

    def _round(self, plan: Plan, stages: Stages, states: States, starts: Array, lengths: Array) -> States:
        recurrence = Recurrence(stages.core)
        packing = recurrence.packing(lengths)
        places = packing.places(starts)
        live: dict[Tensor, Rows] = {tensor: x.take(places, axis=0) for tensor, x in zip(plan.inputs, self.inputs)}
        for stage in (stages.before, stages.core, stages.after):
            if stage.steps:
                fed = [live[tensor] for tensor in stage.inputs if tensor in live]
                if stage is stages.core:
                    made = recurrence.run(fed, states.values, packing, self.stopwatch)
                else:
                    made = stage.run_in_slices(fed, len(places), self.stopwatch)
                live.update(zip(stage.outputs, made))
        self._done.append((places, [live[plan.outputs[at]] for at in self.wanted]))
        return States(states.rows, [live[tensor] for tensor in plan.outputs[self.first_state :]])

    def _find_failures(self, plan: Plan, states: States, starts: Array, ends: Array) -> None:
        """The stages meet faults out of order, so each row's first is sought a whole step at a time."""
        known = len(self.failures)
        step = 0
        while (states := states.at(np.flatnonzero((starts + step < ends)[states.rows]))).rows.size:
            states = self.step(plan, states, starts + step)
            step = step + 1
        if len(self.failures) == known:
            raise ModelError("a kernel failed, and then took the same steps; it must depend on its arguments alone")
