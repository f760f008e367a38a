"""The loop that hands each step's state to the next: in generated code where a plan allows, else in Python."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.runtime.packing import Packing
from interpreter.runtime.plan import Plan
from interpreter.runtime.steps import RegionStep
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import joined


@dataclass(frozen=True)
class Recurrence:
    plan: Plan
    """Its last inputs and outputs are the state."""

    @property
    def _region(self) -> RegionStep | None:
        """The plan's only step, if that can take batches in turn."""
        steps = [step for step, _ in self.plan.steps]
        return steps[0] if len(steps) == 1 and isinstance(steps[0], RegionStep) and steps[0].turn_rows else None

    def packing(self, lengths: Array) -> Packing:
        return Packing.of(lengths, (self._region and self._region.turn_rows) or self.plan.slice_rows or len(lengths))

    def run(self, fed: Sequence[Rows], state: Sequence[Rows], packing: Packing, stopwatch: Stopwatch) -> list[Rows]:
        """Takes packed inputs and each row's state. Returns packed results and each row's last state."""
        if region := self._region:
            return self._in_region(region, fed, state, packing, stopwatch)
        results, ended = list[list[Rows]](), list[list[Rows]]()
        kept = len(self.plan.outputs) - len(state)
        following = packing.counts[1:] * (packing.steps[1:] > 0)
        batches = (x.tolist() for x in (packing.firsts, packing.steps, packing.counts, packing.offsets))
        for first, step, count, offset, going in zip(*batches, [*following.tolist(), 0]):
            if not step:
                now = [x[first : first + count] for x in state]
                block = len(ended)
            made = self.plan.run_in_slices([*[x[offset : offset + count] for x in fed], *now], count, stopwatch)
            results.append(made[:kept])
            now = made[kept:]
            if going < count:
                ended.insert(block, [x[going:].copy() for x in now])  # ahead of the shorter rows
                now = [x[:going] for x in now]
        return [joined(pieces) for collection in (results, ended) for pieces in zip(*collection)]

    def _in_region(
        self, region: RegionStep, fed: Sequence[Rows], state: Sequence[Rows], packing: Packing, stopwatch: Stopwatch
    ) -> list[Rows]:
        """Each state has two halves, which are read and written by turns. A row that has ended is left alone."""
        plan = self.plan
        rows = len(packing.lengths)
        kept = len(self.plan.outputs) - len(state)
        results = [np.empty((packing.lengths.sum(), *x.shape), x.dtype.numpy) for x in plan.outputs[:kept]]
        packed = zip((*plan.inputs[: len(fed)], *plan.outputs[:kept]), (*fed, *results))
        ports: dict[Tensor, tuple[Rows, Array]] = {tensor: (x, packing.offsets) for tensor, x in packed}
        read, written = (packing.firsts + (packing.steps + turn) % 2 * rows for turn in (0, 1))
        halves = [np.empty((2 * rows, *x.shape), x.dtype.numpy) for x in plan.outputs[kept:]]
        for old, new, both, values in zip(plan.inputs[len(fed) :], plan.outputs[kept:], halves, state):
            if old in region.inputs:
                both[:rows] = values
            ports |= {old: (both, read), new: (both, written)}
        region.run_in_turn(ports, packing.counts, stopwatch)
        last = packing.lengths % 2 * rows + np.arange(rows)
        return [*results, *(both[last] for both in halves)]
