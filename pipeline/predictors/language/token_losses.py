"""How well a language model predicts each token of a document."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.invoker import Invoked
from pipeline.predictors.language.documents import IDS, TOKENS, WindowInvoker, invoke_side_by_side
from pipeline.predictors.predictor import Batch, ModelOutputs, Participant, Predictor


class ScoredDocuments(NamedTuple):
    ids: Sequence[Array]
    tokens: Sequence[Array]
    """For each document, a `reduction.TOKEN` for each of its ids but the first."""

    @property
    def counts(self) -> Array:
        return np.array(list(map(len, self.tokens)))

    def field(self, name: str) -> Array:
        """That field of all the documents' tokens, one document after the other."""
        return np.concatenate([tokens[name] for tokens in self.tokens])

    def sums(self, values: Array) -> Array:
        """Adds up a value for each token to a sum for each document."""
        rows = np.repeat(np.arange(len(self.tokens)), self.counts)
        return np.bincount(rows, values, len(self.tokens)).astype(np.float64)

    def means(self, sums: Array) -> pa.Array:
        return pa.array(sums / self.counts, mask=self.counts == 0)

    def lists(self, name: str) -> pa.Array:
        return pa.LargeListArray.from_arrays(np.append(0, self.counts.cumsum()), self.field(name))


@dataclass(frozen=True)
class TokenLosses(Predictor[ScoredDocuments]):
    invokers: Sequence[WindowInvoker]

    def invoke(self, participants: Sequence[Participant], batch: Batch) -> list[Invoked]:
        return invoke_side_by_side(self.invokers, list(map(batch.call_for, participants)))

    def decode(self, outputs: ModelOutputs) -> ScoredDocuments:
        return ScoredDocuments(list(outputs.invoked.tensors[IDS]), list(outputs.invoked.tensors[TOKENS]))

    def columns(self, prediction: ScoredDocuments) -> Columns:
        counts = prediction.counts
        loss = prediction.sums(prediction.field("loss"))
        return {
            "tokens": counts,
            "loss": loss,
            "perplexity": pa.array(np.exp(loss / counts), mask=counts == 0),
            "token_loss": prediction.lists("loss"),
        }

    def content(self, prediction: ScoredDocuments) -> Sequence[pa.Array]:
        """A loss for each token means nothing across tokenizers."""
        ends = np.cumsum([0, *map(len, prediction.ids)])
        return [pa.LargeListArray.from_arrays(ends, np.concatenate(prediction.ids))]

    def meaning(self, output: str, guessed: OutputMeaning) -> None:
        """The logits are compared while they are made, and are gone afterwards."""
