"""A job's models: read once by the driver, and opened by every worker from the same bytes."""

import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from interpreter import Interpreter, Limits, ModelError, TensorSpec, load
from interpreter.formats import model_bytes
from interpreter.ir import Module
from pipeline.errors import JobRefused, cause_of
from pipeline.job.spec import ModelSpec
from pipeline.location import is_uri, read_bytes


@dataclass(frozen=True)
class Model:
    name: str
    spec: ModelSpec
    content: bytes = field(repr=False)
    sha256: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    simulated: list[str]

    def module(self) -> Module:
        return _load(self.content, self.spec)

    def open(self, capture: Iterable[str]) -> Interpreter:
        return self._open(self.spec.backend, capture)

    def describe(self, tensors: Iterable[str]) -> list[TensorSpec]:
        """The specs of inner tensors."""
        return self._open("numpy", tensors).captured

    def _open(self, backend: str, capture: Iterable[str]) -> Interpreter:
        try:
            return _interpreter(self.module(), self.spec, backend, capture)
        except (ModelError, ValueError) as error:
            raise JobRefused(f"{self.name}: {error}") from error


def limits_of(spec: ModelSpec) -> Limits:
    given = {limit.name: getattr(spec, limit.name, None) for limit in dataclasses.fields(Limits)}
    return Limits(**{name: value for name, value in given.items() if value is not None})


def read_model(spec: ModelSpec) -> Model:
    """Refuses a model that cannot run, so that no actor starts for it."""
    try:
        content = model_bytes(read_bytes(spec.path) if is_uri(spec.path) else spec.path, limits_of(spec))
        # The driver only needs the specs, and may lack the workers' hardware.
        interpreter = _interpreter(_load(content, spec), spec, "numpy")
    except (ModelError, OSError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else str(error).removeprefix(f"{spec.path}: ")
        raise JobRefused(f"cannot use the model {spec.path}: {cause}") from error
    digest = hashlib.sha256(content).hexdigest()
    return Model(str(spec.name), spec, content, digest, interpreter.inputs, interpreter.outputs, interpreter.simulated)


def _load(content: bytes, spec: ModelSpec) -> Module:
    return load(content, weight_mode=spec.weight_mode, limits=limits_of(spec))


def _interpreter(module: Module, spec: ModelSpec, backend: str, capture: Iterable[str] = ()) -> Interpreter:
    return Interpreter(
        module,
        backend,
        spec.passes,
        spec.signature,
        capture=capture,
        fake_quantize=spec.fake_quantize,
        limits=limits_of(spec),
    )
