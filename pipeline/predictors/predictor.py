"""The interface of a predictor, and the batch of model outputs that it gets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Generic, TypeAlias, TypeVar

import pyarrow as pa

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.blame import blaming
from pipeline.data.binding.binding import Binding, Bound
from pipeline.data.transforms.base import Placement
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.invoker import Call, Clock, Invoked, Invoker
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import Tensors, real_values

P = TypeVar("P")
"""A batch's predictions, in whatever form suits the predictor and its scorer."""

ReadColumns: TypeAlias = Callable[[Sequence[str]], Iterable[Columns]]
"""Reads one model's stored result columns of those names, a part at a time."""


@dataclass(frozen=True)
class Participant:
    """One of the models of a job, or saved outputs in place of one. The first participant is the baseline."""

    invoker: Invoker
    outputs: Mapping[str, Output]
    """Its outputs, by the names of the baseline's outputs that they are compared with."""
    index: int
    """Its place among the participants."""
    compared: Sequence[str] = ()
    """The keys of those `outputs` whose values are compared with the baseline's."""
    surplus: Sequence[str] = ()
    """The names of its outputs that the baseline lacks."""
    captured: Sequence[TensorSpec] = ()

    @property
    def name(self) -> str:
        return self.invoker.name

    @property
    def model(self) -> Model:
        return self.invoker.model

    @property
    def suffix(self) -> str | None:
        """The ending of the names of its result columns. The baseline's columns have none."""
        return self.name if self.index else None


@dataclass(frozen=True)
class Batch:
    records: pa.RecordBatch
    rows: Array
    """Their positions in the data set."""
    binding: Binding
    bound: Bound
    runners: Sequence[Sequence[Runner]]
    """The runners of each participant."""
    clock: Clock

    def call_for(self, participant: Participant) -> Call:
        inputs = self.bound.inputs[participant.model.name]
        return Call(self.runners[participant.index], inputs, self.records, self.clock)


@dataclass(frozen=True)
class ModelOutputs:
    """One participant's outputs for a batch. They are keyed by the names of the baseline's outputs."""

    participant: Participant
    batch: Batch
    invoked: Invoked

    @cached_property
    def codes(self) -> Tensors:
        return {key: self.invoked.tensors[output.name] for key, output in self.participant.outputs.items()}

    @cached_property
    def real(self) -> Tensors:
        return {key: real_values(output.spec, self.codes[key]) for key, output in self.participant.outputs.items()}

    @cached_property
    def values(self) -> Tensors:
        """Real values, with the calibration that the metadata states for a vector of scores. Predictors use these."""
        outputs = self.participant.outputs
        return self.real | {key: fix(self.real[key]) for key, output in outputs.items() if (fix := output.calibration)}

    @cached_property
    def placements(self) -> list[Placement]:
        """Where each row's picture lies in the model's input."""
        name = self.participant.model.name
        feed = self.batch.binding.picture_feed(name)
        sizes = self.batch.bound.picture_sizes[name].tolist()
        return [feed.placement(*size) if all(size) else Placement.of(0, 0) for size in sizes]


@dataclass(frozen=True)
class Predicted(Generic[P]):
    outputs: ModelOutputs
    prediction: P
    columns: Columns
    """The prediction as result columns."""

    @property
    def index(self) -> int:
        return self.outputs.participant.index

    @property
    def name(self) -> str:
        return self.outputs.participant.name

    @property
    def suffix(self) -> str | None:
        return self.outputs.participant.suffix


@dataclass(frozen=True)
class Predictor(ABC, Generic[P]):
    """Says what a model's outputs mean. It knows nothing of labels. One predictor serves all models of a job."""

    output: str
    """The output that it decodes. If it decodes several, the first."""

    counted: ClassVar[str] = "rows"
    """The unit that `count_classes` counts, for the summary."""

    @abstractmethod
    def decode(self, outputs: ModelOutputs) -> P:
        """Raises `RowError`."""

    @abstractmethod
    def columns(self, prediction: P) -> Columns:
        """The result columns. Each must have the same Arrow type in every batch."""

    def invoke(self, participants: Sequence[Participant], batch: Batch) -> list[Invoked]:
        """Runs the models one after the other. A subclass may run them side by side."""
        invoked = []
        for participant in participants:
            with blaming(participant.suffix):
                invoked.append(participant.invoker.invoke(batch.call_for(participant)))
        return invoked

    def predict(self, participants: Sequence[Participant], batch: Batch) -> list[Predicted[P]]:
        """Raises `RowError`."""
        predictions = []
        for participant, invoked in zip(participants, self.invoke(participants, batch)):
            with batch.clock("evaluate"), blaming(participant.suffix):
                outputs = ModelOutputs(participant, batch, invoked)
                prediction = self.decode(outputs)
                predictions.append(Predicted(outputs, prediction, self.columns(prediction)))
        return predictions

    def meaning(self, output: str, guessed: OutputMeaning) -> OutputMeaning | None:
        """How two models' values of an output may be compared, or None if not at all."""
        return replace(guessed, head=None, by_token=False, names_a_class=False) if output == self.output else guessed

    def content(self, prediction: P) -> Sequence[pa.Array]:
        """The rows as the model saw them, for tasks in which two models are comparable only if they saw the same."""
        return ()

    def count_classes(self, prediction: P) -> Mapping[int, int] | None:
        """How often each class was predicted in a batch, or None if its predictions are no classes."""
        return None

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return {}

    def draw(self, predicted: Predicted[P], position: int) -> Sketch:
        """Describes one row's prediction for the report to draw."""
        return {}

    def files(self, participant: Participant, read: ReadColumns) -> dict[str, Iterable[bytes]]:
        """Further files of the output folder, by name, each in pieces."""
        return {}


class RawOutputs(Predictor[None]):
    """Decodes nothing."""

    def decode(self, outputs: ModelOutputs) -> None:
        return None

    def columns(self, prediction: None) -> Columns:
        return {}

    def meaning(self, output: str, guessed: OutputMeaning) -> OutputMeaning:
        return guessed
