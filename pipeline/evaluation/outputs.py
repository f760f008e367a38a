"""The models' own tensors: as result columns, and with a count of the values that are not finite."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interpreter import TensorSpec
from pipeline.data.arrow.tensor_columns import tensor_column
from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.refusals import require_output
from pipeline.evaluation.rows import Rows, real_values
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Columns, Counts, Keyed
from pipeline.measures.metrics import Metric

ODD_VALUES = (Metric("nan_count", "NaN values", "oddity"), Metric("inf_count", "infinite values", "oddity"))


@dataclass(frozen=True)
class Outputs(Consumer):
    lineup: Lineup
    captured: Mapping[str, Sequence[TensorSpec]]
    wanted: Collection[str] | None
    """The outputs to store, if not all."""

    @property
    def columns(self) -> list[str]:
        return [column for each in self.lineup.predictors for column in (each.columns or {}).values()]

    def start(self) -> Keyed[Keyed[Counts]]:
        return Keyed(lambda predictor: Keyed(lambda output: Counts()))

    def consume(self, batch: Batch) -> Columns:
        lineup = self.lineup
        for index, (predictor, own) in enumerate(zip(lineup.predictors, lineup.shown(batch))):
            for key, spec in self.stored(index).items():
                lineup.write(batch, {"output": tensor_column(spec, own[key])}, index, key, self._notes(spec))
            for spec in self.captured.get(predictor.name, ()):
                codes = batch.outputs[predictor.model or 0][spec.name]
                values = codes if lineup.raw else real_values(spec, codes)
                lineup.write(
                    batch, {f"tensor_{spec.name}": tensor_column(spec, values)}, index, None, self._notes(spec)
                )
        return {
            name: {key: _odd_values(rows) for key, rows in own.items()}
            for name, own in zip(lineup.names, lineup.codes(batch))
        }

    def stored(self, index: int) -> dict[str, TensorSpec]:
        predictor = self.lineup.predictors[index]
        if predictor.model is None and index:
            return {}  # the data has them already
        return {
            key: out.spec
            for key, out in predictor.outputs.items()
            if self.wanted is None or {key, out.spec.name} & {*self.wanted}
        }

    def _notes(self, spec: TensorSpec) -> dict[str, str] | None:
        """What a column of codes needs to be read by itself."""
        if not (self.lineup.raw and (found := spec.quantization)):
            return None
        axis = {} if found.per_tensor else {"axis": str(found.axis)}
        return {"scale": json.dumps(found.scale.tolist()), "zero_point": json.dumps(found.zero_point.tolist()), **axis}


def wanted_outputs(given: Sequence[str], lineup: Lineup) -> list[str] | None:
    known = list(dict.fromkeys(out.spec.name for each in lineup.predictors for out in each.outputs.values()))
    names = [name for entry in given for name in ([entry] if entry in known else map(str.strip, entry.split(",")))]
    if names in ([], ["all"]) or (names == ["none"] and "none" not in known):
        return [] if names == ["none"] else None
    return [require_output(name, known, "--outputs") for name in names]


def _odd_values(rows: Rows) -> Columns:
    values = np.concatenate(rows, axis=None) if isinstance(rows, list) else rows
    if values.dtype.kind not in "fc" or np.isfinite(values).all():
        return {}
    return {"nan_count": np.isnan(values), "inf_count": np.isinf(values)}
