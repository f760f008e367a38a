"""Real numbers for each row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.columns import arrays_of
from pipeline.evaluation.rows import Rows, alike, as_floats, histogram, histogram_bins, moments, squeezed, worst_rows
from pipeline.evaluation.statistics import mean_with_interval, ratio
from pipeline.evaluation.tasks.base import Judgement, Task, verdict_on_loss
from pipeline.tally import Tally, exact_sum, mean_of

MOST_TARGETS = 64
"""A larger output, such as an image, counts as one target."""


@dataclass(frozen=True)
class Regression(Task):
    name = "regression"
    centres: Array
    """A typical label for each target. Squares are taken around it, so that a large mean costs R² no digits."""
    is_scalar: bool

    def truth(self, batch: pa.RecordBatch) -> Rows:
        labels, faults = arrays_of(batch, self.column), dict[int, str]()
        for positions, (rows,) in alike(labels):
            odd = positions[~np.isfinite(as_floats(rows)).all(axis=1)]
            faults |= dict.fromkeys(odd.tolist(), "the label is NaN or infinite")
            if self.is_scalar and rows[0].size != 1:
                faults |= dict.fromkeys(positions.tolist(), _misfit(rows.shape[1:], (1,)))
        if faults:
            raise RowError(faults)
        return labels

    def truth_columns(self, truth: Rows) -> dict[str, pa.Array]:
        return {"label": pa.array(as_floats(np.asarray(truth))[:, 0])} if self.is_scalar else {}

    def judge(self, rows: Array, values: Rows, truth: Rows) -> Judgement:
        errors, per_target = np.empty(len(rows)), np.empty((3, len(rows), len(self.centres)))
        for positions, (output, label) in alike(values, truth):
            shape, given = output.shape[1:], label.shape[1:]
            if not output.size or squeezed(given) not in (squeezed(shape), (math.prod(shape),)):
                raise RowError(dict.fromkeys(positions.tolist(), _misfit(given, shape)))
            gaps, centred = as_floats(output) - as_floats(label), as_floats(label) - self.centres
            errors[positions] = np.abs(gaps).mean(axis=1)
            for sums, terms in zip(per_target, (gaps * gaps, centred, centred * centred)):
                sums[positions] = terms.reshape(len(terms), len(self.centres), -1).mean(axis=2)
        tally = {
            "errors": moments(errors),
            "targets": {
                str(target): dict(zip(("residual", "sum", "squares"), map(exact_sum, per_target[:, :, target])))
                for target in range(len(self.centres))
            },
            "histogram": histogram(errors),
            "worst": worst_rows(rows, errors, errors != 0),
        }
        return Judgement({"abs_error": pa.array(errors)}, tally, -errors, slice(None))

    def metrics(self, tally: Tally) -> dict[str, float]:
        count, residuals, explained = tally.get("errors", {}).get("rows", 0), [], []
        for _, target in sorted(tally.get("targets", {}).items()):
            residual, mean, square = (mean_of(target[key], count) for key in ("residual", "sum", "squares"))
            residuals.append(residual)
            explained.append(1 - ratio(residual, max(square - mean * mean, 0.0)))
        return mean_with_interval("mae", tally.get("errors", {})) | {
            "rmse": math.sqrt(ratio(sum(residuals), len(residuals))),
            "r2": ratio(sum(explained), len(explained)),
        }

    def contrast(
        self, baseline: Mapping[str, float], candidate: Mapping[str, float], paired: Tally
    ) -> dict[str, float]:
        return mean_with_interval("mae_rise", paired) | {
            "rmse_rise": candidate["rmse"] - baseline["rmse"],
            "r2_drop": baseline["r2"] - candidate["r2"],
        }

    def verdict(self, contrast: Mapping[str, float]) -> str:
        return verdict_on_loss(contrast["mae_rise_low"], contrast["mae_rise_high"])

    def describe(self, tallies: Mapping[str, Tally]) -> dict[str, Any]:
        return {"row_errors": {name: histogram_bins(tally.get("histogram", {})) for name, tally in tallies.items()}}


def _misfit(label: tuple[int, ...], output: tuple[int, ...]) -> str:
    return f"the label has the shape {list(label)}, and the output {list(output)}"
