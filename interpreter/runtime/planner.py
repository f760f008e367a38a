"""Makes a plan from a trace: a backend for each node, the PERMUTEs, the lifetimes, and the rows in a slice."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from interpreter.backends.base import Backend, Region
from interpreter.ir.collector import collector_paused
from interpreter.limits import Limits
from interpreter.ops.contract.context import Inferred, Rows, Tensor
from interpreter.runtime.control import ControlStep
from interpreter.runtime.plan import Plan, Step
from interpreter.runtime.steps import KernelStep, PermuteStep, RegionStep
from interpreter.trace.calls import PERMUTE, Call, Trace

_NUMPY_SLICE_BYTES = 4 << 20
_MOST_SLICE_BYTES, _TEMPORARIES = 16 << 20, 4
"""The most bytes in a slice, on any backend; and how many times its operands and results a kernel may take while it
works."""
_USES_OF_A_WEIGHT = 4
"""If a row uses each weight fewer times than this, reading the weights takes far longer than multiplying."""


@dataclass(frozen=True)
class Planner:
    backends: Sequence[Backend]
    limits: Limits
    subgraph: int

    @collector_paused()
    def plan(self, trace: Trace, outputs: Sequence[Tensor], *, offer_copies: bool = False) -> Plan:
        """Plan an entry point, whose `outputs` must not share memory with inputs, constants or one another.

        With `offer_copies`, a backend may make the copies that this takes, so that one region can be the whole plan.
        """
        _keep_freed_memory()
        calls = list(trace.calls)
        distinct = []
        taken = set(trace.inputs)
        for tensor in outputs:
            if tensor.is_constant or tensor in taken:
                calls.append(Call.permute(tensor, tensor.specialized(tensor.known_shape)))
                distinct.append(calls[-1].outputs[0])
                if offer_copies and tensor.known_shape is not None:
                    calls[-1].inferred = Inferred((tensor.shape,), (tensor.dtype,), 0)
            else:
                distinct.append(tensor)
            taken.add(tensor)
        return self._plan(trace.inputs, calls, distinct)

    @np.errstate(all="ignore")
    def _plan(self, inputs: Sequence[Tensor], calls: Sequence[Call], outputs: Sequence[Tensor]) -> Plan:
        runs = list(self._runs(calls))
        last_run = {tensor: at for at, (_, run) in enumerate(runs) for call in run for tensor in call.inputs}
        last_run |= dict.fromkeys(outputs, len(runs))
        steps: list[Step] = []
        used: list[Backend] = []
        for at, (backend, run) in enumerate(runs):
            made = dict.fromkeys(tensor for call in run for tensor in call.outputs)
            read = dict.fromkeys(t for call in run for t in call.inputs if t not in made and not t.is_constant)
            region = Region(list(read), run, [tensor for tensor in made if last_run.get(tensor, at) > at])
            if backend is not None and region.outputs and backend.pays_off(region):
                steps.append(RegionStep(region, backend, self.subgraph, partial(self._on_numpy, region)))
                used.append(backend)
            else:
                steps += map(self._host_step, run)
        needed = [*(tensor for step in steps for tensor in step.inputs), *outputs]
        constants: dict[Tensor | None, Rows | None] = {t: t.data[None] for t in needed if t and t.data is not None}
        lifetimes = list(zip(steps, deaths(steps, outputs)))
        budget = max((backend.slice_bytes for backend in used), default=_NUMPY_SLICE_BYTES)
        self_slicing = len(steps) == len(used) == 1 and steps[0].inputs
        rows = None if self_slicing else _slice_rows(budget, inputs, lifetimes, calls)
        return Plan(inputs, outputs, constants | {None: None}, lifetimes, rows)

    def _on_numpy(self, region: Region, calls: int) -> Plan:
        return replace(self, backends=())._plan(region.inputs, region.calls[:calls], [])

    def _host_step(self, call: Call) -> Step:
        if call.bodies:
            bodies = [self._plan(body.inputs, body.calls, body.outputs) for body in call.bodies]
            return ControlStep(call, bodies, self.limits, self.subgraph)
        return (
            PermuteStep(call, self.subgraph)
            if call.node.op == PERMUTE
            else KernelStep(call, self.limits, self.subgraph)
        )

    def _owner(self, call: Call) -> Backend | None:
        # A backend would compute a shared value for each row, and what is indexed by it would go row by row.
        offered = call.is_static and call.varies_by_row
        return next((backend for backend in self.backends if offered and backend.claims(call)), None)

    def _runs(self, calls: Sequence[Call]) -> Iterator[tuple[Backend | None, list[Call]]]:
        """Order the calls so that each backend goes on for as long as it can, which saves PERMUTEs."""
        owners = list(map(self._owner, calls))
        producer = {tensor: at for at, call in enumerate(calls) for tensor in call.outputs}
        waiting = [{producer[tensor] for tensor in call.inputs if tensor in producer} for call in calls]
        followers: defaultdict[int, list[int]] = defaultdict(list)
        ready: defaultdict[Backend | None, list[int]] = defaultdict(list)
        for at, producers in enumerate(waiting):
            for earlier in producers:
                followers[earlier].append(at)
            if not producers:
                ready[owners[at]].append(at)
        while heads := [queue[0] for queue in ready.values() if queue]:
            owner = owners[min(heads)]
            run = []
            while ready[owner]:
                at = heapq.heappop(ready[owner])
                run.append(calls[at])
                for follower in followers[at]:
                    waiting[follower].remove(at)
                    if not waiting[follower]:
                        heapq.heappush(ready[owners[follower]], follower)
            yield owner, run


def working_bytes(trace: Trace, outputs: Sequence[Tensor], rows: int) -> int:
    """The arrays of a call's inputs and of its outputs, which may be put together from slices, and one slice's work."""
    calls = trace.all_calls()
    ends = (*trace.inputs, *outputs, *outputs)
    row = _peak_row_bytes(trace.inputs, list(zip(calls, deaths(calls, outputs))))
    return rows * row_bytes(ends, 1) + _TEMPORARIES * max(row, _MOST_SLICE_BYTES)


def _slice_rows(
    budget: int, inputs: Sequence[Tensor], lifetimes: Sequence[tuple[Step, Sequence[Tensor]]], calls: Sequence[Call]
) -> int:
    """How many rows go in a slice: as many as fit the `budget`, which is raised for a model with large weights.

    Each slice reads all the weights, so larger weights are worth larger slices. This matters for a language model's
    decoding step, where most of a row's bytes are caches that the caller holds anyway.
    """
    products = [(call.inputs, call.inferred.macs) for call in calls if call.inferred and call.inferred.macs]
    weights = sum(tensor.size for tensor in {t for operands, _ in products for t in operands if t.is_constant})
    if weights > max(budget, sum(macs for _, macs in products) // _USES_OF_A_WEIGHT):
        budget = 4 * weights
    return max(1, budget // _peak_row_bytes(inputs, lifetimes))


def _keep_freed_memory() -> None:
    """Makes the allocator keep freed memory. Page faults in the kernels' temporary arrays can double a run's time.

    glibc returns large blocks to the system, but raises the threshold for that to the largest block (under 32 MiB) that
    it has seen freed. So this frees such a block. It is never touched, and costs nothing with any allocator.
    """
    np.empty(30 << 20, np.uint8)


def deaths(steps: Sequence[Step | Call], outputs: Sequence[Tensor]) -> list[list[Tensor]]:
    last = {tensor: at for at, step in enumerate(steps) for tensor in (*step.inputs, *step.outputs) if tensor}
    dead: list[list[Tensor]] = [[] for _ in steps]
    for tensor in last.keys() - set(outputs):
        dead[last[tensor]].append(tensor)
    return dead


def row_bytes(tensors: Sequence[Tensor], least: int = 4) -> int:
    """Narrow types count as `least` bytes: kernels hold them in four while they compute."""
    varying = (tensor for tensor in tensors if tensor.known_shape is not None and not tensor.is_constant)
    return sum(tensor.size * max(tensor.dtype.numpy.itemsize, least) for tensor in varying)


def _peak_row_bytes(inputs: Sequence[Tensor], lifetimes: Sequence[tuple[Step | Call, Sequence[Tensor]]]) -> int:
    peak = live = row_bytes(inputs)
    for step, dead in lifetimes:
        live += row_bytes(step.outputs)
        peak = max(peak, live)
        live = live - row_bytes(dead)
    return max(peak, 1)
