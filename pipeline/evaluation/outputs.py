"""The models' own tensors: as result columns, and with a count of the values that are not finite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interpreter import TensorSpec
from pipeline.data.arrow.tensor_columns import tensor_column
from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.rows import Rows, real_values
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Columns, Counts, Keyed
from pipeline.measures.metrics import Metric

ODD_VALUES = (Metric("nan_count", "NaN values", "oddity"), Metric("inf_count", "infinite values", "oddity"))


@dataclass(frozen=True)
class Outputs(Consumer):
    lineup: Lineup
    captured: Mapping[str, Sequence[TensorSpec]]

    @property
    def columns(self) -> list[str]:
        return [column for each in self.lineup.predictors for column in (each.columns or {}).values()]

    def start(self) -> Keyed[Keyed[Counts]]:
        return Keyed(lambda predictor: Keyed(lambda output: Counts()))

    def consume(self, batch: Batch) -> Columns:
        lineup = self.lineup
        for index, (predictor, own) in enumerate(zip(lineup.predictors, lineup.shown(batch))):
            if predictor.model is None and index:
                continue  # the data has them already
            for key, output in predictor.outputs.items():
                lineup.write(batch, {"output": tensor_column(output.spec, own[key])}, index, key)
            for spec in self.captured.get(predictor.name, ()):
                codes = batch.outputs[predictor.model or 0][spec.name]
                values = codes if lineup.raw else real_values(spec, codes)
                lineup.write(batch, {f"tensor_{spec.name}": tensor_column(spec, values)}, index)
        return {
            name: {key: _odd_values(rows) for key, rows in own.items()}
            for name, own in zip(lineup.names, lineup.codes(batch))
        }


def _odd_values(rows: Rows) -> Columns:
    values = np.concatenate(rows, axis=None) if isinstance(rows, list) else rows
    if values.dtype.kind not in "fc" or np.isfinite(values).all():
        return {}
    return {"nan_count": np.isnan(values), "inf_count": np.isinf(values)}
