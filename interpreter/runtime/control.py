"""IF and WHILE over a batch in which each row goes its own way."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from interpreter.errors import ModelError, RowError
from interpreter.ir.types import Array
from interpreter.limits import Limits
from interpreter.ops.contract.context import Rows
from interpreter.runtime.plan import Plan, Step, present
from interpreter.runtime.timing import Meter, Site, Stopwatch
from interpreter.trace.calls import Call
from interpreter.trace.rows import merge, row_at, take

_Part = tuple[Array, Sequence[Rows]]


class ControlStep(Step):
    def __init__(self, call: Call, bodies: Sequence[Plan], limits: Limits, subgraph: int) -> None:
        self.inputs, self.outputs, self._node = call.inputs, call.outputs, call.node
        self._bodies, self._limits = bodies, limits
        self._meter = Meter([Site.of(call, "numpy", subgraph)])
        self._seconds_in_bodies = 0.0

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        self._seconds_in_bodies, start = 0.0, perf_counter()
        route = self._branch if self._node.op == "IF" else self._loop
        parts = route(present(operands), np.arange(count), stopwatch)
        results = [merge([(rows, values[at]) for rows, values in parts], count) for at in range(len(self.outputs))]
        stopwatch.record(self._meter, count, perf_counter() - start - self._seconds_in_bodies)
        return results

    def _branch(self, operands: list[Rows], rows: Array, stopwatch: Stopwatch) -> list[_Part]:
        chosen = self._truth(operands[0], rows)
        return [
            (rows[mask], self._enter(body, _where(operands[1:], mask), rows[mask], stopwatch))
            for body, mask in zip(self._bodies, (chosen, ~chosen))
            if mask.any()
        ]

    def _loop(self, carried: list[Rows], rows: Array, stopwatch: Stopwatch) -> list[_Part]:
        condition, body = self._bodies
        finished: list[_Part] = []
        for _ in range(self._limits.max_loop_iterations + 1):
            again = self._truth(self._enter(condition, carried, rows, stopwatch)[0], rows)
            if not again.all():
                finished.append((rows[~again], _where(carried, ~again)))
                if not again.any():
                    return finished
                rows, carried = rows[again], _where(carried, again)
            carried = self._enter(body, carried, rows, stopwatch)
        limit = self._limits.max_loop_iterations
        reason = f"{self._node}: still looping after {limit:,} iterations; raise max_loop_iterations if that is meant"
        raise RowError(dict.fromkeys(rows.tolist(), reason))

    def _enter(self, body: Plan, operands: list[Rows], rows: Array, stopwatch: Stopwatch) -> list[Rows]:
        start = perf_counter()
        try:
            results = body.run(operands, len(rows), stopwatch)
        except RowError as error:
            raise error.renumbered(rows.tolist()) from error.__cause__
        except ModelError as error:
            raise RowError(dict.fromkeys(rows.tolist(), str(error))) from error
        self._seconds_in_bodies += perf_counter() - start
        return results

    def _truth(self, condition: Rows, rows: Array) -> Array:
        if isinstance(condition, np.ndarray) and condition.size == len(condition):
            return np.broadcast_to(condition.reshape(-1), rows.shape)
        each = [row_at(condition, at) for at in range(len(rows))]
        if odd := [row for row, value in zip(rows.tolist(), each) if value.size != 1]:
            raise RowError(dict.fromkeys(odd, f"{self._node}: its condition must be one bool"))
        return np.array([value.item() for value in each], bool)


def _where(values: list[Rows], mask: Array) -> list[Rows]:
    return values if mask.all() else [take(rows, np.flatnonzero(mask)) for rows in values]
