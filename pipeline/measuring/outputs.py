"""Stores the models' output tensors as result columns, and counts their values that are not finite."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from interpreter import TensorSpec
from pipeline.data.arrow.tensor_columns import tensor_column
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.metric import Metric
from pipeline.predictors.predictor import ModelOutputs, Participant
from pipeline.results.columns import ResultColumns
from pipeline.tensors import Rows, Tensors, real_values

NOT_FINITE = (Metric("nan_count", "NaN values", "oddity"), Metric("inf_count", "infinite values", "oddity"))


@dataclass(frozen=True)
class OutputColumns:
    wanted: Collection[str] | None
    """The outputs to store, if not all."""
    raw: bool
    """Whether quantized tensors are stored and compared as their codes."""
    are_several: bool

    def suffix(self, output: str) -> str | None:
        """The ending of the names of the result columns that are about that output."""
        return output if self.are_several else None

    def values(self, outputs: ModelOutputs) -> Tensors:
        return outputs.codes if self.raw else outputs.real

    def stored(self, participant: Participant) -> dict[str, TensorSpec]:
        if participant.index and not participant.invoker.entries:
            return {}  # they are saved outputs, which the data has already
        return {
            key: output.spec
            for key, output in participant.outputs.items()
            if self.wanted is None or key in self.wanted or output.name in self.wanted
        }

    def write(self, outputs: ModelOutputs, results: ResultColumns) -> None:
        participant = outputs.participant
        for key, spec in self.stored(participant).items():
            column = tensor_column(spec, self.values(outputs)[key])
            results.add({"output": column}, self.suffix(key), participant.suffix, self._metadata(spec))
        for spec in participant.captured:
            codes = outputs.invoked.tensors[spec.name]
            column = tensor_column(spec, codes if self.raw else real_values(spec, codes))
            results.add({f"tensor_{spec.name}": column}, None, participant.suffix, self._metadata(spec))

    def _metadata(self, spec: TensorSpec) -> dict[str, str] | None:
        """The Arrow metadata by which a column of codes can be dequantized without the model."""
        if not (self.raw and (codes := spec.quantization)):
            return None
        axis = {} if codes.per_tensor else {"axis": str(codes.axis)}
        return {"scale": json.dumps(codes.scale.tolist()), "zero_point": json.dumps(codes.zero_point.tolist()), **axis}


def not_finite_values(rows: Rows) -> Columns:
    values = np.concatenate(rows, axis=None) if isinstance(rows, list) else rows
    if values.dtype.kind not in "fc" or np.isfinite(values).all():
        return {}
    return {"nan_count": np.isnan(values), "inf_count": np.isinf(values)}
