"""Another runtime behind the face of `Interpreter`."""

import importlib.metadata
import math
import weakref
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from interpreter import Interpreter, KernelTiming, Limits, ModelError, RowError, TensorSpec
from interpreter.ir import Module
from interpreter.ir.effects import shared_state
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.passes.operators import unmarked_state
from interpreter.runtime.ports import checked_inputs, input_spec
from interpreter.trace.rows import compact, row_at
from interpreter.trace.shapes import has_free_dimensions
from pipeline.job.runtimes import RUNTIMES
from pipeline.models.runtimes.files import file_for
from pipeline.models.runtimes.process import HostProcess
from pipeline.models.runtimes.streams import HostedStream


def installed_version(runtime: str) -> str:
    try:
        return importlib.metadata.version(RUNTIMES[runtime].package)
    except importlib.metadata.PackageNotFoundError:
        raise ModelError(
            f"the runtime {runtime} needs the package {RUNTIMES[runtime].package}: "
            f"pip install 'circleval[{RUNTIMES[runtime].extra}]', or submit with --install"
        ) from None


def keeps_state(module: Module) -> bool:
    nodes = (node for graph in module.graphs for node in graph)
    return any(shared_state(node) or unmarked_state(node) or has_trait(node, Trait.DRAWS) for node in nodes)


def ports_of(module: Module, signature: str | None, limits: Limits) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Files often understate their outputs' shapes, so they are believed only where we cannot infer those."""
    entry = module.entry_point(signature)
    try:
        interpreter = Interpreter(module, "numpy", "none", signature, limits=limits)
    except ModelError:
        outputs = map(input_spec, entry.output_names, entry.graph.outputs)
        return list(map(input_spec, entry.input_names, entry.graph.inputs)), [
            replace(spec, ragged=-1 in spec.shape_signature and not has_free_dimensions(entry.graph))
            for spec in outputs
        ]
    return interpreter.inputs, interpreter.outputs


class HostedInterpreter:
    """Runs one row at a time, at the model's own shapes, as a device does."""

    def __init__(
        self, runtime: str, source: str | bytes | memoryview, module: Module, signature: str | None, limits: Limits
    ) -> None:
        self._runtime, entry = runtime, module.entry_point(signature)
        self.inputs, self.outputs = ports_of(module, signature, limits)
        self.captured: list[TensorSpec] = []
        self._subgraph = module.graphs.index(entry.graph)
        self._file, suffix = file_for(runtime, source, module, entry.graph, limits)
        weakref.finalize(self, self._file.close)
        self._opening = (
            runtime,
            f"/dev/fd/{self._file.fileno()}",
            suffix,
            (signature, entry.input_names, entry.output_names) if self._subgraph else None,
            None if has_free_dimensions(entry.graph) else [spec.shape for spec in self.inputs],
            keeps_state(module),
        )
        self._rows, self._seconds = 0, 0.0
        self._start()

    def _start(self) -> None:
        self._host = HostProcess(self._runtime, self._file.fileno())
        self._host.call("open", *self._opening)

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Rows]:
        operands, count = checked_inputs(self.inputs, inputs)
        if not count:
            return {spec.name: [] if spec.ragged else np.empty((0, *spec.shape), spec.dtype) for spec in self.outputs}
        rows = self._invoked([[row_at(each, at) for each in operands] for at in range(count)], goes_on=False)
        return {
            spec.name: list(own) if spec.ragged else compact(list(own)) for spec, own in zip(self.outputs, zip(*rows))
        }

    def one_stream(self, carry: Mapping[str, str]) -> HostedStream:
        """It ends the one before it."""
        return HostedStream(self.inputs, self.outputs, carry, lambda row, goes_on: self._invoked([row], goes_on)[0])

    def _invoked(self, rows: list[list[Array]], goes_on: bool) -> list[list[Array]]:
        if self._host.has_ended:
            self._start()
        dense = [[np.asarray(value, order="C") for value in row] for row in rows]
        outcomes, seconds = self._host.call("run", dense, goes_on)
        if faults := {at: f"{self._runtime}: {each}" for at, each in outcomes.items() if isinstance(each, str)}:
            raise RowError(faults)
        self._rows, self._seconds = self._rows + len(rows), self._seconds + seconds
        return [list(map(self._as_declared, self.outputs, outcomes[at])) for at in range(len(rows))]

    def _as_declared(self, spec: TensorSpec, given: npt.ArrayLike) -> Array:
        value, wanted = np.asarray(given, object if spec.dtype.hasobject else None), spec.shape_signature
        if value.dtype == spec.dtype:
            if spec.ragged or (value.ndim == len(wanted) and all(a in (-1, b) for a, b in zip(wanted, value.shape))):
                return value
            if -1 not in wanted and value.size == math.prod(wanted):  # onert flattens a product's leading axes
                return value.reshape(spec.shape)
        raise ModelError(
            f"{self._runtime} gives {value.dtype} {list(value.shape)} for the output {spec.name!r}, "
            f"which should be {spec.dtype} {list(wanted)}; run it on another runtime"
        )

    def timings(self) -> list[KernelTiming]:
        """One entry for the whole model."""
        total = self._rows, self._rows, self._seconds, 0
        return [KernelTiming(self._subgraph, None, (), "MODEL", "", self._runtime, *total)] if self._rows else []

    def reset_timings(self) -> None:
        self._rows, self._seconds = 0, 0.0
