"""The real runtimes: LiteRT, TFLite Micro and onert.

Each model gets a child process, so that neither a crash nor a log reaches the worker.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from interpreter import Interpreter, ModelError, TensorSpec
from interpreter.ir import Module
from interpreter.ir.effects import shared_state
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.passes.operators import unmarked_state
from interpreter.runtime.ports import input_spec
from interpreter.trace.shapes import has_free_dimensions
from pipeline.job.model_options import ModelSpec
from pipeline.runners.flatbuffers import FlatbufferRuntime, file_of, load_module
from pipeline.runners.hosted.files import facts_of, file_for
from pipeline.runners.hosted.process import HostProcess
from pipeline.runners.model import Model, SuggestedInputs, limits_of, register
from pipeline.runners.row_by_row import Row, RowByRowRunner


@dataclass(frozen=True, kw_only=True)
class Hosted(FlatbufferRuntime):
    package: str
    kernels: str

    def read(self, spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs]) -> Model:
        file = file_of(spec)
        version = self.installed_version(self.package)
        module = load_module(file, spec)
        arithmetic = f"{self.kernels} ({self.package} {version})"
        return replace(
            self.described(spec, file, module, _ports_of(module, spec), arithmetic),
            runtime_version=version,
            has_state=_keeps_state(module),
            notes=[f"{spec.name} runs on {arithmetic}"],
        )

    def open(self, model: Model, capture: Sequence[str]) -> "HostedRunner":
        self.require_version(self.package, model)
        return HostedRunner(model)


class HostedRunner(RowByRowRunner):
    def __init__(self, model: Model) -> None:
        module = model.module()
        signature = model.spec.signature
        entry = module.entry_point(signature)
        subgraph = module.graphs.index(entry.graph)
        super().__init__(model.runtime.name, model.inputs, model.output_specs, subgraph)
        self._file, suffix = file_for(self.runtime, model.file, model.spec, module, entry.graph)
        weakref.finalize(self, self._file.close)
        shapes = None if has_free_dimensions(entry.graph) else [spec.shape for spec in self.inputs]
        facts = facts_of(module, signature, suffix, shapes, model.has_state)
        self._opening = self.runtime, f"/dev/fd/{self._file.fileno()}", facts._asdict()
        self._start()

    def _start(self) -> None:
        self._host = HostProcess(self.runtime, self._file.fileno())
        self._host.call("open", *self._opening)

    def invoke(self, rows: Sequence[Row], keeps_state: bool) -> tuple[Sequence[Row | str], float]:
        if self._host.has_ended:
            self._start()
        outcomes, seconds = self._host.call("run", rows, keeps_state)
        return [outcomes[at] for at in range(len(rows))], seconds


def _keeps_state(module: Module) -> bool:
    nodes = (node for graph in module.graphs for node in graph)
    return any(shared_state(node) or unmarked_state(node) or has_trait(node, Trait.DRAWS) for node in nodes)


def _ports_of(module: Module, spec: ModelSpec) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Files often understate their outputs' shapes, so they are believed only where we cannot infer those."""
    entry = module.entry_point(spec.signature)
    try:
        interpreter = Interpreter(module, "numpy", "none", spec.signature, limits=limits_of(spec))
    except ModelError:
        inputs = list(map(input_spec, entry.input_names, entry.graph.inputs))
        outputs = map(input_spec, entry.output_names, entry.graph.outputs)
        has_fixed_inputs = not has_free_dimensions(entry.graph)
        return inputs, [replace(port, ragged=has_fixed_inputs and -1 in port.shape_signature) for port in outputs]
    return interpreter.inputs, interpreter.outputs


register(
    Hosted("litert", "litert", "litert", package="ai-edge-litert", kernels="LiteRT's default kernels, with XNNPACK")
)
register(
    Hosted(
        "litert-reference", "litert", "litert-reference", package="ai-edge-litert", kernels="LiteRT's reference kernels"
    )
)
register(Hosted("tflite-micro", "micro", "tflite-micro", package="tflite-micro", kernels="TFLite Micro's kernels"))
register(Hosted("onert", "onert", "one", package="onert", kernels="onert's cpu backend"))
