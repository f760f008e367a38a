"""A job's models: read once by the driver, and opened by every worker from the same bytes."""

import hashlib
import importlib
from dataclasses import dataclass, field

from interpreter import Interpreter, ModelError, TensorSpec, load
from interpreter.ir import Module
from pipeline.errors import JobRefused
from pipeline.job.spec import Job, ModelSpec
from pipeline.location import filesystem_of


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
        return load(self.content, weight_mode=self.spec.weight_mode)

    def open(self, capture: list[str]) -> Interpreter:
        return Interpreter(self.module(), self.spec.backend, self.spec.passes, self.spec.signature, capture=capture)


def load_plugins(job: Job) -> None:
    for name in job.plugin:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise JobRefused(f"cannot import the plugin {name!r}: {error}") from error


def read_model(spec: ModelSpec) -> Model:
    """Refuses a model that cannot run, so that no actor starts for it."""
    try:
        filesystem, path = filesystem_of(spec.path)
        with filesystem.open_input_file(path) as file:
            content = file.read()
        # The driver only needs the specs, and may lack the workers' hardware.
        interpreter = Interpreter(load(content, weight_mode=spec.weight_mode), "numpy", spec.passes, spec.signature)
    except (ModelError, OSError, ValueError) as error:
        raise JobRefused(f"{spec.path}: {error}") from error
    digest = hashlib.sha256(content).hexdigest()
    return Model(str(spec.name), spec, content, digest, interpreter.inputs, interpreter.outputs, interpreter.simulated)
