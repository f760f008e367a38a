"""The loop over the steps of rows that have the same shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from interpreter.errors import RowError
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows
from interpreter.runtime.plan import Plan
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import compact, row_at, take

State = list[Array]
"""Of one row."""


@dataclass
class Roll:
    """One chunk of those rows. A step is known by its place among the steps of all of them, row after row."""

    inputs: Sequence[Array]
    """Each is `(places, *shape)`."""
    wanted: Sequence[int]
    """Which of a plan's results to keep."""
    first_state: int
    """Where the state begins among a plan's results."""
    stopwatch: Stopwatch
    failures: dict[int, str] = field(default_factory=dict)
    """By place."""
    _places: list[Array] = field(default_factory=list)
    _results: list[list[Rows]] = field(default_factory=list)

    def apart(self, plan: Plan) -> None:
        """Run steps that do not depend on one another, as rows."""
        self._step(plan, list(self.inputs), np.arange(len(self.inputs[0])))

    def along(self, plan: Plan, starts: Array, lengths: Array, states: Sequence[State]) -> dict[int, State]:
        """Run so many steps of some rows, at least one of each. Gives the states of those that get through."""
        # With the longest first, the rows that go on are always the first ones.
        rows = np.argsort(-lengths, kind="stable")
        state = [compact([states[row][at] for row in rows.tolist()]) for at in range(len(states[0]))]
        ended: dict[int, State] = {}
        step = 0
        while rows.size:
            end = int(lengths[rows[-1]])
            places = starts[rows] + np.arange(step, end)[:, None]
            for here, *fed in zip(places, *(x[places] for x in self.inputs)):
                step += 1
                state, sound = self._step(plan, [*fed, *state], here)
                if sound is not None:
                    rows = rows[sound]
                    break
            going = int(np.count_nonzero(lengths[rows] > step))
            for at, row in enumerate(rows[going:].tolist(), going):
                ended[row] = [row_at(x, at).copy() for x in state]
            rows, state = rows[:going], [x[:going] for x in state]
        return ended

    def results(self) -> list[Rows]:
        """The wanted results by place, once every step has run."""
        order = np.argsort(np.concatenate(self._places))
        return [_in_order(pieces, order) for pieces in zip(*self._results)]

    def _step(self, plan: Plan, operands: list[Rows], places: Array) -> tuple[list[Rows], Array | None]:
        """Gives the next state; and if some rows fail, which of them are left in it."""
        try:
            results = plan.run_in_slices(operands, len(places), self.stopwatch)
        except RowError as error:
            self.failures |= error.renumbered(places.tolist()).reasons
            sound = np.delete(np.arange(len(places)), error.rows)
            if not sound.size:
                return [], sound
            state, fewer = self._step(plan, [take(x, sound) for x in operands], places[sound])
            return state, sound if fewer is None else sound[fewer]
        self._places.append(places)
        self._results.append([results[at] for at in self.wanted])
        return results[self.first_state :], None


def _in_order(pieces: Sequence[Rows], order: Array) -> Rows:
    arrays = [piece for piece in pieces if isinstance(piece, np.ndarray)]
    if len(arrays) == len(pieces) and len({piece.shape[1:] for piece in arrays}) == 1:
        return np.concatenate(arrays)[order]
    each = list(chain.from_iterable(pieces))
    return [np.asarray(each[at]) for at in order.tolist()]
