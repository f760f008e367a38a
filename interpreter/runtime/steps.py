"""The simple steps of a plan: those that are not IF, WHILE or a stream."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from interpreter.backends.base import Backend, Region, RowsAtFault, TakesTurns
from interpreter.errors import ModelError
from interpreter.ir.types import Array, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.context import NeedsValue, Rows, Tensor
from interpreter.runtime.plan import Plan, Step, present
from interpreter.runtime.timing import Meter, Site, Stopwatch
from interpreter.trace.calls import Call
from interpreter.trace.kernel import GroupedKernel, Kernel, located


class KernelStep(Step):
    """A node on numpy."""

    def __init__(self, call: Call, limits: Limits, subgraph: int) -> None:
        self.inputs = call.op.operands
        self.outputs = call.outputs
        self._node = call.node
        self._meter = Meter([Site.of(call, "numpy", subgraph)])
        self._kernel: Kernel | GroupedKernel
        try:
            self._kernel = GroupedKernel(call.op, limits) if call.inferred is None else Kernel(call.op, limits)
        except NeedsValue:
            self._kernel = GroupedKernel(call.op, limits)
        except ModelError as error:
            raise located(error, call.node) from error.__cause__

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        kernel = self._kernel
        start = perf_counter()
        try:
            results = kernel(operands, count)
        except ModelError as error:
            raise located(error, self._node) from error.__cause__
        macs = kernel.inferred.macs * count if isinstance(kernel, Kernel) else kernel.macs
        stopwatch.record(self._meter, count, perf_counter() - start, macs)
        return results


class PermuteStep(Step):
    """A copy within host memory."""

    def __init__(self, call: Call, subgraph: int) -> None:
        self.inputs = call.inputs
        self.outputs = call.outputs
        self._meter = Meter([Site.of(call, "numpy", subgraph)])

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        start = perf_counter()
        copies = [[row.copy() for row in x] if isinstance(x, list) else x.copy() for x in present(operands)]
        stopwatch.record(self._meter, count, perf_counter() - start)
        return copies


class RegionStep(Step):
    """Nodes on another backend, between the PERMUTEs that carry values there and back."""

    def __init__(self, region: Region, backend: Backend, subgraph: int, on_numpy: Callable[[int], Plan]) -> None:
        """`on_numpy` plans so many of the region's first calls without a backend."""
        self.inputs = region.inputs
        self.outputs = region.outputs
        self._on_numpy = cache(on_numpy)
        entries, exits = ([Call.permute(tensor, tensor) for tensor in side] for side in (region.inputs, region.outputs))
        calls = [*entries, *region.calls, *exits]
        macs = [call.inferred.macs if call.inferred else 0 for call in calls]
        self._meter = Meter([Site.of(call, backend.name, subgraph) for call in calls], macs)
        self._forms = [(tensor.name, tensor.shape, tensor.dtype.numpy) for tensor in region.inputs]
        self._kernel = backend.compile(region)
        self._turns = self._kernel if isinstance(self._kernel, TakesTurns) else None

    @property
    def turn_rows(self) -> int | None:
        """The best size of a batch for `run_in_turn`; None if the backend cannot do that."""
        return self._turns.slice_rows if self._turns else None

    def run_in_turn(self, ports: Mapping[Tensor, tuple[Rows, Array]], counts: Array, stopwatch: Stopwatch) -> None:
        """Each input and output has its rows, and where each batch begins in them. Raises `RowsAtFault`."""
        assert self._turns
        tensors = [tensor for tensor in (*self.inputs, *self.outputs) if tensor]
        arrays = [_dense(ports[x][0], (x.name, x.shape, x.dtype.numpy), len(ports[x][0])) for x in tensors]
        seconds = self._turns.in_turn(arrays, [ports[x][1] for x in tensors], counts)
        stopwatch.record(self._meter, int(counts.sum()), seconds, calls=len(counts))

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        arrays = present(operands)
        needed = max(map(len, arrays)) if arrays else 1
        try:
            results, seconds = self._kernel([_dense(x, form, needed) for x, form in zip(arrays, self._forms)], needed)
        except RowsAtFault as fault:
            every_row = [_dense(x, form, count) for x, form in zip(arrays, self._forms)]
            self._on_numpy(fault.calls).run_in_slices(every_row, count, Stopwatch())
            raise AssertionError("a backend has turned down rows that numpy takes") from fault
        stopwatch.record(self._meter, count, seconds)
        return results


def _dense(rows: Rows, form: tuple[str, Shape, np.dtype[Any]], count: int) -> Array:
    # Generated code checks no bounds, so this is checked here whatever the rules have promised.
    name, shape, dtype = form
    if isinstance(rows, list) or rows.shape[1:] != shape or rows.dtype != dtype:
        raise ModelError(f"tensor {name!r} is not the {dtype}{list(shape)} that was planned for")
    flags = rows.flags
    if len(rows) == count and flags.c_contiguous and flags.aligned:
        return rows
    return np.array(np.broadcast_to(rows, (count, *shape)), order="C")
