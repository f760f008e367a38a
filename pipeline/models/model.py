"""A job's models. Each is a reference to a file: the driver checks it, and workers open it where they are."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from interpreter import Interpreter, Limits, ModelError, TensorSpec, load, save
from interpreter.formats import model_bytes, model_digest
from interpreter.formats.mapping import LEAST_MAPPED_BYTES
from interpreter.ir import Module
from interpreter.summary import depends_on_weight_mode
from pipeline.errors import JobFailed, JobRefused, cause_of
from pipeline.job.given import InMemory
from pipeline.job.model_options import InterpreterOptions, ModelSpec
from pipeline.job.runtimes import RUNTIMES
from pipeline.models.metadata import Metadata, metadata_of
from pipeline.models.runtimes.hosted import HostedInterpreter, installed_version, keeps_state, ports_of
from pipeline.models.token_inputs import TokenInputs, token_inputs
from pipeline.storage.location import is_uri, read_bytes

Opened: TypeAlias = Interpreter | HostedInterpreter

RECEIVED: dict[str, Any] = {}
"""In an actor, by SHA-256, the content of the files that its node cannot see. It lies in the node's shared memory."""


@dataclass(frozen=True)
class ModelFile:
    path: str
    sha256: str
    size: int
    stamp: tuple[int, int] | None
    """What tells a process that the file at `path` is the one which the driver checked."""
    content: bytes | None = field(default=None, repr=False)
    """In the driver, of a model that is no local file. It is never pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"content": None}

    @property
    def is_here(self) -> bool:
        return bool(self.content or self.sha256 in RECEIVED or (self.stamp and _stamp(self.path) == self.stamp))

    def mapped_file(self) -> os.stat_result | None:
        """The file that this process would map. Replacing it does no harm then, but writing into it does."""
        with suppress(OSError):
            return os.stat(self.path) if self.size >= LEAST_MAPPED_BYTES and isinstance(self.source(), str) else None
        return None

    def require_unwritten(self, mapped: os.stat_result) -> None:
        with suppress(OSError):
            if os.path.samestat(os.stat(self.path), mapped) and _stamp(self.path) != self.stamp:
                raise JobFailed(f"the model {self.path} was written to while the job ran; put it back, and resume")

    def source(self) -> str | bytes | memoryview:
        if not self.is_here:
            raise JobRefused(f"the model {self.path} has changed since the job began; run it again")
        return RECEIVED[self.sha256].data if self.sha256 in RECEIVED else self.content or self.path


@dataclass(frozen=True)
class Model:
    name: str
    spec: ModelSpec
    file: ModelFile
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    simulated: list[str]
    departures: list[str]
    activation_bytes: int
    metadata: Metadata
    weight_mode: str
    tokens: TokenInputs | None
    """The inputs that would take a text's tokens."""
    signatures: list[str]
    depends_on_weight_mode: bool
    has_state: bool
    runtime_version: str | None = None
    """Of another runtime than ours, as the driver has it."""
    stepped: Sequence[str] = ()
    """The inputs of which a row holds a whole sequence."""

    @property
    def sample_rate(self) -> int | None:
        """A user's function gets a file's bytes unless the job itself gives a rate."""
        return self.spec.sample_rate or (None if self.spec.preprocess else self.metadata.sample_rate)

    @property
    def identity(self) -> str:
        """Equal for models whose interpreters are."""
        return self.file.sha256 + self.spec.model_dump_json(include=set(InterpreterOptions.model_fields))

    @property
    def hosted_on(self) -> str:
        runtime = RUNTIMES[self.spec.runtime]
        return f"{runtime.kernels} ({runtime.package} {self.runtime_version})"

    def module(self) -> Module:
        return _load(self.file.source(), self.spec)

    def open(self, capture: Iterable[str] = (), backend: str | None = None) -> Opened:
        try:
            if self.spec.is_hosted:
                return self._hosted()
            return _interpreter(self.module(), self.spec, backend or self.spec.backend, capture)
        except (ModelError, ValueError) as error:
            raise JobRefused(f"{self.name}: {error}") from error

    def _hosted(self) -> HostedInterpreter:
        spec = self.spec
        if (version := installed_version(spec.runtime)) != self.runtime_version:
            raise ModelError(f"a node has {spec.runtime} {version}; install {self.runtime_version} there too")
        return HostedInterpreter(spec.runtime, self.file.source(), self.module(), spec.signature, limits_of(spec))


def limits_of(spec: ModelSpec) -> Limits:
    given = {limit.name: getattr(spec, limit.name, None) for limit in dataclasses.fields(Limits)}
    return Limits(**{name: value for name, value in given.items() if value is not None})


def read_model(spec: ModelSpec) -> Model:
    """Refuses a model that cannot run, so that no actor starts for it."""
    try:
        source = spec.path if isinstance(spec.path, str) and not is_uri(spec.path) else _fetched(spec.path)
        stamp = _stamp(source) if isinstance(source, str) else None
        content = None if stamp else model_bytes(source, limits_of(spec))
        sha256, size = model_digest(content or source, limits_of(spec))
        version = installed_version(spec.runtime) if spec.is_hosted else None
        facts, has_state = _facts(module := _load(content or source, spec), spec)
        metadata = metadata_of(module, spec.signature) if spec.metadata else Metadata()
    except (ModelError, OSError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else str(error).removeprefix(f"{spec.path}: ")
        raise JobRefused(f"cannot use the model {spec.path}: {cause}") from error
    told = module.weight_mode, token_inputs(module.entry_point(spec.signature)), [s.key for s in module.signatures]
    mixed = not spec.is_hosted and depends_on_weight_mode(module)
    file = ModelFile(str(spec.path), sha256, size, stamp, content)
    return Model(str(spec.name), spec, file, *facts, metadata, *told, mixed, has_state, version)


def _facts(
    module: Module, spec: ModelSpec
) -> tuple[tuple[list[TensorSpec], list[TensorSpec], list[str], list[str], int], bool]:
    """With whether it has state."""
    if spec.is_hosted:
        return (*ports_of(module, spec.signature, limits_of(spec)), [], [], 0), keeps_state(module)
    # The driver only needs the specs, and may lack the workers' hardware.
    own = _interpreter(module, spec, "numpy")
    return (own.inputs, own.outputs, own.simulated, own.departures, own.activation_bytes()), own.has_state


def _fetched(given: str | InMemory) -> bytes:
    if isinstance(given, str):
        return read_bytes(given)
    if not isinstance(given.value, Module):
        return bytes(given.value)
    with tempfile.TemporaryDirectory() as folder:
        save(given.value, f"{folder}/model.circle")
        return model_bytes(f"{folder}/model.circle")


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return (status.st_size, status.st_mtime_ns) if os.path.isfile(path) else None
    return None


def _load(source: str | bytes | memoryview, spec: ModelSpec) -> Module:
    return load(source, weight_mode=spec.weight_mode, limits=limits_of(spec))


def _interpreter(module: Module, spec: ModelSpec, backend: str, capture: Iterable[str] = ()) -> Interpreter:
    options: dict[str, Any] = {"capture": capture, "fake_quantize": spec.fake_quantize, "limits": limits_of(spec)}
    return Interpreter(module, backend, spec.passes, spec.signature, **options)
