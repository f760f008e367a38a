"""A `Runtime` reads a file into a `Model`, which describes it, and opens that as a `Runner`, which runs it."""

import dataclasses
import importlib.metadata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple

from interpreter import Limits, ModelError, TensorSpec
from interpreter.ir import Module
from pipeline.errors import JobRefused
from pipeline.job.model_options import InterpreterOptions, ModelSpec
from pipeline.runners.metadata import Metadata
from pipeline.runners.model_file import ModelFile
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.runners.token_inputs import TokenInputs


@dataclass(frozen=True)
class Model:
    """All that is known of a model without running it. It is small, and is sent to every worker."""

    spec: ModelSpec
    runtime: "Runtime"
    file: ModelFile
    inputs: Sequence[TensorSpec]
    outputs: Sequence[Output]
    arithmetic: str
    """A description of the kernels whose arithmetic it follows."""
    _: KW_ONLY
    target: str | None = None
    """The name of the target whose numbers it gives. None for a model that is not a `.tflite` or `.circle` file."""
    runtime_version: str | None = None
    """None where circleval's own version says it."""
    metadata: Metadata = field(default_factory=Metadata)
    tokens: TokenInputs | None = None
    """The inputs that would take a text's tokens."""
    signatures: Sequence[str] = ()
    has_state: bool = False
    activation_bytes: int = 0
    shares_weights: bool = False
    """Whether a node's workers use one copy of the weights."""
    simulated: Sequence[str] = ()
    departures: Sequence[str] = ()
    notes: Sequence[str] = ()
    rewrite: Callable[[Module], Module] | None = None
    """A rewrite of the graph, which is applied before it is opened. Its `repr` must tell it from other rewrites."""

    @property
    def name(self) -> str:
        return str(self.spec.name)

    @property
    def output_specs(self) -> list[TensorSpec]:
        return [output.spec for output in self.outputs]

    @property
    def sample_rate(self) -> int | None:
        """A user's function gets a file's bytes unless the job itself gives a rate."""
        return self.spec.sample_rate or (None if self.spec.preprocess else self.metadata.sample_rate)

    @property
    def has_tokenizer(self) -> bool:
        """Whether the job or the model's bundle gives it a tokenizer."""
        return bool(self.spec.tokenizer or (self.metadata.chat and self.metadata.tokenizer))

    @property
    def identity(self) -> str:
        """Equal for models whose runners are."""
        options = self.spec.model_dump_json(include=set(InterpreterOptions.model_fields))
        return f"{self.file.sha256}{options}{self.rewrite or ''}"

    def module(self) -> Module:
        """The graph. Raises `JobRefused` for a model that has none."""
        return self.runtime.module(self)

    def open(self, capture: Sequence[str] = ()) -> Runner:
        try:
            return self.runtime.open(self, capture)
        except (ModelError, ValueError) as error:
            raise JobRefused(f"{self.name}: {error}") from error


class SuggestedInputs(NamedTuple):
    """The likely inputs of a model that does not declare any.

    They come from another model of the job, or from the data's shape.
    """

    specs: Sequence[TensorSpec]
    source: str
    tokens: TokenInputs | None = None
    column_layout: str | None = None
    """The order of the axes in the data, where it is not that of `specs`."""


@dataclass(frozen=True)
class Runtime(ABC):
    """One way to run models. A module of `catalog/` defines one, and passes it to `register`."""

    name: str
    extra: str | None = None
    """The extra of circleval that installs it."""
    target: str | None = None
    """The target whose own runtime it is."""

    accepted_keys: ClassVar[frozenset[str]] = frozenset()
    """The job keys that it accepts, out of `INTERPRETER_KEYS`, `capture` and `layers`."""
    states_inputs: ClassVar[bool] = True
    """False if it needs `SuggestedInputs`. Its models are then read after the others."""
    streams_many_rows: ClassVar[bool] = False
    runs_rewrites: ClassVar[bool] = False
    """Whether it opens a model that has a `rewrite`."""

    def claims(self, spec: ModelSpec) -> str | None:
        """Why this runtime must run the model whatever `--runtime` says, or None if it need not."""
        return None

    @abstractmethod
    def read(self, spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs]) -> Model:
        """Raises `ModelError`, `OSError` or `ValueError` for a model that cannot be used."""

    @abstractmethod
    def open(self, model: Model, capture: Sequence[str]) -> Runner:
        """Raises `ModelError`."""

    def module(self, model: Model) -> Module:
        raise JobRefused(f"this job needs the graph of {model.name}; give a .tflite or .circle file")

    def inner_tensors(self, model: Model, names: Sequence[str]) -> Sequence[TensorSpec]:
        """The specs of the named tensors that it can capture."""
        return ()

    def check_here(self, model: Model) -> None:
        """Refuses a model that would not open on this machine."""
        model.open()

    def installed_version(self, package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            raise ModelError(
                f"the runtime {self.name} needs the package {package}: "
                f"pip install 'circleval[{self.extra}]', or submit with --install"
            ) from None

    def require_version(self, package: str, model: Model) -> None:
        """A worker must have the version that the driver has."""
        if (version := self.installed_version(package)) != model.runtime_version:
            raise ModelError(f"a node has {self.name} {version}; install {model.runtime_version} there too")


RUNTIMES: dict[str, Runtime] = {}


def register(runtime: Runtime) -> None:
    RUNTIMES[runtime.name] = runtime


def limits_of(spec: ModelSpec) -> Limits:
    given = {limit.name: getattr(spec, limit.name, None) for limit in dataclasses.fields(Limits)}
    return Limits(**{name: value for name, value in given.items() if value is not None})
