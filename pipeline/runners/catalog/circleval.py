"""Our own interpreter."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from interpreter import Interpreter, TensorSpec
from interpreter.ir import Module
from interpreter.targets import target_of, usual_target
from pipeline.job.model_options import INTERPRETER_KEYS, OWN_RUNTIME, ModelSpec
from pipeline.runners.flatbuffers import FlatbufferRuntime, file_of, load_module
from pipeline.runners.model import Model, SuggestedInputs, limits_of, register


class Circleval(FlatbufferRuntime):
    accepted_keys = frozenset({*INTERPRETER_KEYS, "capture", "layers"})
    streams_many_rows = True
    runs_rewrites = True

    def read(self, spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs]) -> Model:
        if isinstance(given := getattr(spec.path, "value", None), Module):  # its copy is a .circle, whatever it was
            spec = spec.model_copy(update={"target": spec.target or target_of(given).name})
        file = file_of(spec)
        module = load_module(file, spec)
        # The driver only needs the specs, and may lack the workers' hardware.
        interpreter = _interpreter(module, spec, "numpy")
        ports = interpreter.inputs, interpreter.outputs
        return replace(
            self.described(spec, file, module, ports, _arithmetic(spec, module)),
            has_state=interpreter.has_state,
            activation_bytes=interpreter.activation_bytes(),
            shares_weights=spec.backend in ("auto", "native"),
            simulated=interpreter.simulated,
            departures=interpreter.departures,
            notes=_target_notes(spec, module),
        )

    def open(self, model: Model, capture: Sequence[str]) -> Interpreter:
        if model.rewrite:
            return _interpreter(model.rewrite(model.module()), model.spec.without(["signature"]), model.spec.backend)
        return _interpreter(model.module(), model.spec, model.spec.backend, capture)

    def inner_tensors(self, model: Model, names: Sequence[str]) -> Sequence[TensorSpec]:
        module = model.module()
        known = {value.name for value in module.entry_point(model.spec.signature).graph.values()}
        wanted = [name for name in names if name in known]
        return _interpreter(module, model.spec, "numpy", wanted).captured if wanted else ()

    def check_here(self, model: Model) -> None:
        if model.spec.backend not in ("auto", "numpy"):  # those two open wherever the model could be read
            model.open()


def _interpreter(module: Module, spec: ModelSpec, backend: str, capture: Sequence[str] = ()) -> Interpreter:
    return Interpreter(
        module,
        backend,
        spec.passes,
        spec.signature,
        capture=capture,
        fake_quantize=spec.fake_quantize,
        limits=limits_of(spec),
    )


def _arithmetic(spec: ModelSpec, module: Module) -> str:
    if spec.fake_quantize:
        return "float32, rounded to the codes after each operator, as ONE's fake quantization"
    target = target_of(module)
    return f"{target.kernels}; integer weights under float activations are {target.weight_mode_of(module)}"


def _target_notes(spec: ModelSpec, module: Module) -> list[str]:
    usual = usual_target(module)
    if spec.target or module.target == usual.name:
        return []
    return [f"{spec.name} has the target {module.target}, since {usual.runtime} cannot run it"]


register(Circleval(OWN_RUNTIME))
