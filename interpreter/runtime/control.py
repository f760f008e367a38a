"""IF and WHILE over a batch in which each row goes its own way."""

from collections.abc import Sequence
from functools import cached_property
from time import perf_counter

import numpy as np

from interpreter.errors import ModelError, RowError
from interpreter.ir.types import Array
from interpreter.limits import Limits
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.runtime.endless import Repeats, Steering
from interpreter.runtime.plan import Plan, Step, present
from interpreter.runtime.steps import KernelStep, PermuteStep, RegionStep
from interpreter.runtime.timing import Meter, Site, Stopwatch
from interpreter.trace.calls import PERMUTE, Call, Trace, branch_taken
from interpreter.trace.rows import merge, row_at, take

_Part = tuple[Array, Sequence[Rows]]
_SCOUT_AFTER = 64
_IN_A_CIRCLE = "still looping, and what steers it repeats, so that no max_loop_iterations would let it end"


class ControlStep(Step):
    def __init__(self, call: Call, bodies: Sequence[Plan], limits: Limits, subgraph: int) -> None:
        self.inputs = call.inputs
        self.outputs = call.outputs
        self._node = call.node
        self._bodies = bodies
        self._limits = limits
        self._meter = Meter([Site.of(call, "numpy", subgraph)])
        self._seconds_in_bodies = 0.0
        self._traces = call.bodies
        self._foreseen: tuple[object, str | None] = None, None

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        self._seconds_in_bodies = 0.0
        start = perf_counter()
        route = self._loop if self._node.op == "WHILE" else self._branch
        parts = route(present(operands), np.arange(count), stopwatch)
        results = [merge([(rows, values[at]) for rows, values in parts], count) for at in range(len(self.outputs))]
        stopwatch.record(self._meter, count, perf_counter() - start - self._seconds_in_bodies)
        return results

    def _branch(self, operands: list[Rows], rows: Array, stopwatch: Stopwatch) -> list[_Part]:
        chosen = branch_taken(self._truth(operands[0], rows), len(self._bodies))
        return [
            (rows[mask], self._enter(body, _where(operands[1:], mask), rows[mask], stopwatch))
            for number, body in enumerate(self._bodies)
            if (mask := chosen == number).any()
        ]

    def _loop(self, carried: list[Rows], rows: Array, stopwatch: Stopwatch) -> list[_Part]:
        return self._iterate(self._bodies, self._steering.positions, carried, rows, stopwatch, self._scouts)

    def _iterate(
        self,
        plans: Sequence[Plan],
        steering: Sequence[int],
        carried: list[Rows],
        rows: Array,
        stopwatch: Stopwatch,
        scouts: bool,
    ) -> list[_Part]:
        condition, body = plans
        limit = self._limits.max_loop_iterations
        start = (carried, rows)
        finished: list[_Part] = []
        repeats = Repeats()
        endless = dict[int, str]()
        for iteration in range(limit + 1):
            if scouts and iteration == _SCOUT_AFTER:
                self._run_ahead([take(start[0][at], np.searchsorted(start[1], rows)) for at in steering], rows)
            again = self._truth(self._enter(condition, carried, rows, stopwatch)[0], rows)
            if not again.all():
                finished.append((rows[~again], _where(carried, ~again)))
                rows = rows[again]
                carried = _where(carried, again) if again.any() else []
            if rows.size and self._repeatable:
                stuck = repeats.found(iteration, [carried[at] for at in steering], rows)
                if stuck is not None:
                    endless |= dict.fromkeys(rows[stuck].tolist(), f"{self._node}: {_IN_A_CIRCLE}")
                    rows = rows[~stuck]
                    carried = [] if stuck.all() else _where(carried, ~stuck)
            if not rows.size:
                break
            carried = self._enter(body, carried, rows, stopwatch)
        reason = f"{self._node}: still looping after {limit:,} iterations; raise max_loop_iterations if that is meant"
        if failures := endless | dict.fromkeys(rows.tolist(), reason):
            raise RowError(failures)
        return finished

    @cached_property
    def _steering(self) -> Steering:
        return Steering.of(*self._traces)

    @cached_property
    def _repeatable(self) -> bool:
        """A user's kernel may keep state of its own."""
        return all(call.node.op != "CUSTOM" for call in self._steering.calls)

    @cached_property
    def _scouts(self) -> bool:
        """Whether running the steering values ahead on numpy saves work, and takes the very same course."""
        calls = self._steering.calls
        on_numpy = not any(isinstance(step, RegionStep) for plan in self._bodies for step, _ in plan.steps)
        exact = all(
            call.node.op in ("ADD", "SUB") or all(result.dtype.numpy.kind != "f" for result in call.outputs)
            for call in calls
        )
        cheaper = len(calls) < sum(len(trace.calls) for trace in self._traces)
        return self._repeatable and cheaper and (on_numpy or exact) and not any(call.bodies for call in calls)

    @cached_property
    def _steering_plans(self) -> list[Plan]:
        def plan(trace: Trace) -> Plan:
            steps = [
                PermuteStep(call, 0) if call.node.op == PERMUTE else KernelStep(call, self._limits, 0)
                for call in trace.calls
            ]
            needed = [*(tensor for call in trace.calls for tensor in call.inputs), *trace.outputs]
            constants: dict[Tensor | None, Rows | None] = {x: x.data[None] for x in needed if x.data is not None}
            return Plan(trace.inputs, trace.outputs, constants | {None: None}, [(step, ()) for step in steps], None)

        return [plan(self._steering.condition), plan(self._steering.body)]

    def _run_ahead(self, values: list[Rows], rows: Array) -> None:
        """Raise for the rows that do not end. A counter that all rows share is run once, however many batches come."""
        shared = all(isinstance(x, np.ndarray) and len(x) == 1 and not x.dtype.hasobject for x in values)
        key = [(np.shape(x), np.asarray(x).tobytes()) for x in values] if shared else None
        if key is None or key != self._foreseen[0]:
            before = self._seconds_in_bodies
            reason = None
            try:
                self._iterate(self._steering_plans, range(len(values)), values, rows, Stopwatch(), scouts=False)
            except RowError as error:
                if key is None:
                    raise
                reason = error.reasons[error.rows[0]]
            self._seconds_in_bodies = before
            self._foreseen = (key, reason)
        if self._foreseen[1]:
            raise RowError(dict.fromkeys(rows.tolist(), self._foreseen[1]))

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
        conditions = [row_at(condition, at) for at in range(len(rows))]
        if odd := [row for row, value in zip(rows.tolist(), conditions) if value.size != 1]:
            raise RowError(dict.fromkeys(odd, f"{self._node}: its condition must be one bool"))
        return np.array([value.item() for value in conditions])


def _where(values: list[Rows], mask: Array) -> list[Rows]:
    return values if mask.all() else [take(rows, np.flatnonzero(mask)) for rows in values]
