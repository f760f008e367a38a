"""The base classes of speech recognition, in which a row is a clip's samples and its prediction is a text."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.invoker import Call, Invoked, Invoker
from pipeline.predictors.predictor import ModelOutputs, Predicted, Predictor
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import Tensors, by_row

TOKEN_IDS = "token_ids"


@dataclass(frozen=True)
class SpeechInvoker(Invoker):
    """The base class for speech models. It gives one output, with the token ids of what was said."""

    @abstractmethod
    def listen(self, runners: Sequence[Runner], clip: Array) -> list[int]:
        """Raises ValueError."""

    @abstractmethod
    def spell(self, ids: Sequence[int]) -> str: ...

    @property
    def request(self) -> ModelInputs:
        samples = TensorSpec(self.model.inputs[0].name, (1, 1), (1, -1), np.dtype(np.float32), None, ragged=True)
        return replace(self.request_as_exported, inputs=[samples])

    @property
    def request_as_exported(self) -> ModelInputs:
        """The tokenizer is for the output, and so none of the data's business."""
        return replace(super().request, spec=self.model.spec.without(["tokenizer"]), outputs=[], tokens=None)

    @property
    def outputs(self) -> Sequence[Output]:
        return [Output(TensorSpec(TOKEN_IDS, (1,), (-1,), np.dtype(np.int64), None, ragged=True))]

    @property
    def has_long_rows(self) -> bool:
        return True

    def invoke(self, call: Call) -> Invoked:
        [clips] = call.inputs.values()
        with call.clock("interpret"):
            heard = by_row(lambda clip: np.array(self.listen(call.runners, clip), np.int64), clips)
        return Invoked({TOKEN_IDS: heard}, {})

    def warm_up(self, call: Call) -> None:
        """A clip takes so long that a cold start does not show in its time."""


def run_rows(runner: Runner, inputs: Sequence[tuple[TensorSpec, Array]], output: TensorSpec) -> Array:
    """Runs the model on real values, and returns real values. Raises ValueError."""
    codes = {
        spec.name: spec.quantize(rows)[0] if spec.quantization else rows.astype(spec.dtype) for spec, rows in inputs
    }
    return run_codes(runner, dict(codes), output)


def run_codes(runner: Runner, inputs: Tensors, output: TensorSpec) -> Array:
    try:
        return output.dequantize(np.asarray(runner.run(inputs)[output.name]))
    except RowError as error:
        raise ValueError(error.reasons[error.rows[0]]) from error


def likeliest(scores: Array) -> Array:
    """Along the last axis. Raises ValueError."""
    if np.isnan(scores).any():
        raise ValueError("the model gives scores that are NaN")
    return np.asarray(scores.argmax(axis=-1))


@dataclass(frozen=True)
class Transcripts(Predictor[list[str]]):
    invokers: Sequence[SpeechInvoker]

    def decode(self, outputs: ModelOutputs) -> list[str]:
        invoker = self.invokers[outputs.participant.index]
        return [invoker.spell(ids.tolist()) for ids in outputs.invoked.tensors[TOKEN_IDS]]

    def columns(self, prediction: list[str]) -> Columns:
        return {"text": pa.array(prediction, pa.string())}

    def meaning(self, output: str, guessed: OutputMeaning) -> None:
        """Ids are no amounts, so the scorer compares the texts."""

    def draw(self, predicted: Predicted[list[str]], position: int) -> Sketch:
        return {"text": predicted.prediction[position]}
