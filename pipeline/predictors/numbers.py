"""Predictors of real numbers: amounts, and embeddings."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import fixed_column
from pipeline.metrics.accumulators import Columns
from pipeline.predictors.predictor import ModelOutputs, Predictor
from pipeline.tensors import Rows, as_floats


@dataclass(frozen=True)
class Amounts(Predictor[Rows]):
    """The output in real units."""

    count: int | None
    """How many values it has. None if they are many or vary in number: the column `output` is then the prediction."""

    def decode(self, outputs: ModelOutputs) -> Rows:
        return outputs.values[self.output]

    def columns(self, prediction: Rows) -> Columns:
        if self.count is None:
            return {}
        values = as_floats(np.asarray(prediction))
        return {"prediction": pa.array(values[:, 0]) if self.count == 1 else fixed_column(values)}


class Embeddings(Predictor[Array]):
    """The output as a flat vector of length 1."""

    def decode(self, outputs: ModelOutputs) -> Array:
        vectors = as_floats(np.asarray(outputs.values[self.output]))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.where(lengths == 0, 1, lengths), np.float32)

    def columns(self, prediction: Array) -> Columns:
        return {"embedding": fixed_column(prediction)}
