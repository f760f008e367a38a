"""An invoker calls a model for a row. The base class calls it once; subclasses go step by step, or window by window."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import pyarrow as pa

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import Tensors

Clock: TypeAlias = Callable[[str], AbstractContextManager[None]]
"""Books the time inside it to a stage, such as `interpret`."""

_WARM_UP_ROWS = 8


class Call(NamedTuple):
    """The runners, inputs and records that an invoker gets for one batch."""

    runners: Sequence[Runner]
    """A runner for each of the invoker's `entries`."""
    inputs: Tensors
    records: pa.RecordBatch
    clock: Clock


@dataclass(frozen=True)
class Invoked:
    tensors: Tensors
    """The outputs and the captured tensors, with one value for each row."""
    inputs: Tensors
    """The batch's inputs in the form that the model's file takes, for `--layers`."""
    steps: Mapping[str, list[Array]] = field(default_factory=dict)
    """Where rows are sequences, the tensors at each step, before any pooling."""


@dataclass(frozen=True)
class Invoker:
    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def description(self) -> str:
        return "once for each row"

    @property
    def request(self) -> ModelInputs:
        return ModelInputs.of(self.model)

    @property
    def outputs(self) -> Sequence[Output]:
        """The outputs, in the shapes that they have for a whole row."""
        return [replace(output, spec=self.row_spec(output.spec)) for output in self.model.outputs]

    def row_spec(self, spec: TensorSpec) -> TensorSpec:
        """Turns the spec of a tensor in one call into its spec for a whole row."""
        return spec

    @property
    def entries(self) -> Sequence[Model]:
        """The models that a worker opens: the model itself, or several of its signatures."""
        return [self.model]

    def as_exported(self) -> Self:
        """An invoker that runs `model` as its file has it, without rewrites, so that its inner tensors can be
        watched."""
        return self

    @property
    def columns(self) -> Sequence[str]:
        """The columns of the data that it reads by itself, beside those that feed its `request`."""
        return ()

    @property
    def settings(self) -> Mapping[str, str]:
        """Anything beside the job's keys that decides its results. A resume is refused if these have changed."""
        return {}

    @property
    def working_bytes(self) -> int:
        """The memory that a worker needs for it, beside the weights."""
        return self.model.activation_bytes

    @property
    def row_bytes(self) -> int:
        """How large a row of the data is, where its `request` does not tell. Otherwise 0."""
        return 0

    @property
    def has_long_rows(self) -> bool:
        """Whether one row may be a book or an hour of audio, which is too much to run on trial."""
        return False

    def invoke(self, call: Call) -> Invoked:
        """Raises `RowError`."""
        with call.clock("interpret"):
            return Invoked(call.runners[0].run(call.inputs), call.inputs)

    def warm_up(self, call: Call) -> None:
        """The first call of a kernel pays for cold caches and untouched memory, which no timing should show."""
        call.runners[0].run({name: rows[:_WARM_UP_ROWS] for name, rows in call.inputs.items()})
