"""The run loop, and the steps that it runs which hold no plan of their own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from interpreter.backends.base import Backend, Region
from interpreter.errors import ModelError
from interpreter.ir.types import Array
from interpreter.limits import Limits
from interpreter.ops.context import NeedsValue, Rows, Tensor
from interpreter.runtime.kernel import GroupedKernel, Kernel, located
from interpreter.runtime.timing import Meter, Site, Stopwatch
from interpreter.runtime.trace import Call


class Step(ABC):
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]

    @abstractmethod
    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]: ...


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    constants: dict[Tensor | None, Rows | None]
    steps: Sequence[tuple[Step, Sequence[Tensor]]]
    """Each with the tensors that nothing needs after it."""
    slice_rows: int
    """How many rows to take through all the steps at a time."""

    def run(self, inputs: Sequence[Rows], count: int, stopwatch: Stopwatch) -> list[Rows]:
        live = self.constants | dict(zip(self.inputs, inputs))
        for step, dead in self.steps:
            live.update(zip(step.outputs, step.run([live[tensor] for tensor in step.inputs], count, stopwatch)))
            for tensor in dead:
                del live[tensor]
        return present([live[tensor] for tensor in self.outputs])


def present(operands: Sequence[Rows | None]) -> list[Rows]:
    return [rows for rows in operands if rows is not None]


class KernelStep(Step):
    """A node on numpy."""

    def __init__(self, call: Call, limits: Limits, subgraph: int) -> None:
        self.inputs, self.outputs, self._node = call.op.operands, call.outputs, call.node
        self._meter = Meter([Site.of(call, "numpy", subgraph)])
        self._kernel: Kernel | GroupedKernel
        try:
            self._kernel = GroupedKernel(call.op, limits) if call.inferred is None else Kernel(call.op, limits)
        except NeedsValue:
            self._kernel = GroupedKernel(call.op, limits)
        except ModelError as error:
            raise located(error, call.node) from error.__cause__

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        kernel, start = self._kernel, perf_counter()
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
        self.inputs, self.outputs = call.inputs, call.outputs
        self._meter = Meter([Site.of(call, "numpy", subgraph)])

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        start = perf_counter()
        copies = [[row.copy() for row in x] if isinstance(x, list) else x.copy() for x in present(operands)]
        stopwatch.record(self._meter, count, perf_counter() - start, 0)
        return copies


class RegionStep(Step):
    """Nodes on another backend, between the PERMUTEs that carry values there and back."""

    def __init__(self, region: Region, backend: Backend, subgraph: int) -> None:
        self.inputs, self.outputs, self._region = region.inputs, region.outputs, region
        entries, exits = ([Call.permute(tensor, tensor) for tensor in side] for side in (region.inputs, region.outputs))
        calls = [*entries, *region.calls, *exits]
        self._meter = Meter([Site.of(call, backend.name, subgraph) for call in calls])
        self._macs = np.array([call.inferred.macs if call.inferred else 0 for call in calls])
        self._kernel = backend.compile(region)

    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]:
        arrays = present(operands)
        needed = max(map(len, arrays), default=1)
        results, seconds = self._kernel([_dense(*pair, needed) for pair in zip(arrays, self._region.inputs)], needed)
        stopwatch.record(self._meter, count, seconds, self._macs * count)
        return results


def _dense(rows: Rows, tensor: Tensor, count: int) -> Array:
    # Generated code checks no bounds, so this is checked here whatever the rules have promised.
    if isinstance(rows, list) or rows.shape[1:] != tensor.shape or rows.dtype != tensor.dtype.numpy:
        raise ModelError(f"tensor {tensor.name!r} is not the {tensor.dtype}{list(tensor.shape)} that was planned for")
    if len(rows) == count and rows.flags.c_contiguous and rows.flags.aligned:
        return rows
    return np.array(np.broadcast_to(rows, (count, *tensor.shape)), order="C")
