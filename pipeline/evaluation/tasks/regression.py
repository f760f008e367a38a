"""Real numbers for each row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.errors import JobRefused
from pipeline.evaluation.rows import Rows, alike, as_floats, squeezed
from pipeline.evaluation.setup import TaskSetup, shapes_fit
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Histogram, Moments, Record, Sum, Worst
from pipeline.measures.metrics import Metric
from pipeline.measures.statistics import FEWEST_ROWS, ratio

MOST_TARGETS = 64
"""A larger output, such as an image, counts as one target."""


_POSES = [(points, values) for points in (17, 21, 33) for values in (2, 3)]
_SUMS = ("residual", "sum", "squares")


class _Tally(Record):
    def __init__(self, targets: int) -> None:
        sums = {str(at): Record(**{name: Sum(f"_{name}{at}") for name in _SUMS}) for at in range(targets)}
        self.errors, self.targets = Moments("abs_error"), Record(**sums)
        self.histogram, self.worst = Histogram("abs_error"), Worst("abs_error", "_wrong")


@task("regression")
@dataclass(frozen=True)
class Regression(Task):
    declared = (
        Metric("mae", "mean absolute error", better="lower", interval="student", column="abs_error", headline=True),
        Metric("rmse", "root mean squared error", better="lower"),
        Metric("r2", "R squared"),
    )
    keys = ("label_output",)
    worst_rows = ("Largest errors", "error")

    centres: Array
    """A typical label for each target. Squares are taken around it, so that a large mean costs R² no digits."""
    is_scalar: bool

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        # A pose is no list of amounts: its points count by the person's size, and not at all where unlabelled.
        if not setup.column or setup.shape[-2:] in _POSES or setup.shape == (6, 56):
            return False
        sample, shape, output = setup.sample, setup.shape, setup.output
        # Two whole numbers may be two classes, and a map of them a mask.
        are_amounts = sample.is_float or (
            len(shape) <= 1 and len(np.unique(sample.values)) > 2 and not output.is_discrete
        )
        are_classes = sample.is_binary or (setup.decides and sample.is_whole and len(shape) != 1)
        gives_classes = output.last_op == "SOFTMAX" or output.is_decision
        return are_amounts and shapes_fit(sample.shape, shape) and not (are_classes or gives_classes)

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        sample, shape = setup.sample, setup.shape
        if sample.is_text:
            raise JobRefused(f"regression cannot measure {setup}")
        if -1 not in shape and not shapes_fit(sample.shape, shape):
            raise JobRefused(f"regression needs one shape for {setup}")
        targets = math.prod(shape) if -1 not in shape and 0 < math.prod(shape) <= MOST_TARGETS else 1
        centres = (
            np.median(sample.values.reshape(-1, targets).astype(float), 0) if sample.values.size else np.zeros(targets)
        )
        planned = cls(setup.output.spec.name, setup.column, centres, not shape)
        setup.try_labels(planned.truth)
        return planned

    def truth(self, records: pa.RecordBatch, placements: object = None) -> Rows:
        labels, faults = arrays_of(records, self.column), dict[int, str]()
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

    def score(self, predicted: Predicted, truth: Rows) -> Columns:
        errors, per_target = np.empty(len(truth)), np.empty((len(_SUMS), len(truth), len(self.centres)))
        for positions, (output, label) in alike(predicted.outputs[self.output], truth):
            shape, given = output.shape[1:], label.shape[1:]
            if not output.size or squeezed(given) not in (squeezed(shape), (math.prod(shape),)):
                raise RowError(dict.fromkeys(positions.tolist(), _misfit(given, shape)))
            gaps, centred = as_floats(output) - as_floats(label), as_floats(label) - self.centres
            errors[positions] = np.abs(gaps).mean(axis=1)
            for sums, terms in zip(per_target, (gaps * gaps, centred, centred * centred)):
                sums[positions] = terms.reshape(len(terms), len(self.centres), -1).mean(axis=2)
        named = {f"_{name}{at}": own for name, all_ in zip(_SUMS, per_target) for at, own in enumerate(all_.T)}
        return {"abs_error": errors, "_error": errors, "_wrong": errors != 0, **named}

    def start(self) -> _Tally:
        return _Tally(len(self.centres))

    def measure(self, tally: _Tally) -> dict[str, float]:
        residuals, explained = [], []
        for _, target in sorted(vars(tally.targets).items()):
            residual, mean, square = (getattr(target, name).over(tally.errors.rows.value) for name in _SUMS)
            residuals.append(residual)
            explained.append(1 - ratio(residual, max(square - mean * mean, 0.0)))
        return {"rmse": math.sqrt(sum(residuals) / len(residuals)), "r2": sum(explained) / len(explained)}

    def doubt(self, tally: _Tally, figures: Mapping[str, float]) -> str | None:
        rows = tally.errors.rows.value
        sums = [[getattr(target, name).over(rows) for name in _SUMS] for target in vars(tally.targets).values()]
        error, variance = (
            sum(side) for side in zip(*((residual, square - mean**2) for residual, mean, square in sums))
        )
        if rows >= FEWEST_ROWS and (error >= variance > 0 or math.isnan(error)):
            return "is no better than the labels' mean as an answer to everything; check its preprocessing and units"
        return None

    def describe(self, tallies: Mapping[str, _Tally]) -> dict[str, Any]:
        return {"row_errors": {name: tally.histogram.bins() for name, tally in tallies.items()}}


def _misfit(label: tuple[int, ...], output: tuple[int, ...]) -> str:
    return f"the label has the shape {list(label)}, and the output {list(output)}"
