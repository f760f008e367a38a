"""Real numbers for each row."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.columns import arrays_of
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Histogram, Moments, Sum
from pipeline.metrics.intervals import FEWEST_ROWS, ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.numbers import Amounts
from pipeline.predictors.predictor import Predicted
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup, shapes_fit
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import Rows, alike, as_floats, squeezed

_MOST_TARGETS = 64
"""A larger output, such as an image, counts as one target."""
_POSES = [(points, values) for points in (17, 21, 33) for values in (2, 3)]
_SUMS = ("residual", "sum", "squares")
_METRICS = (
    Metric("mae", "mean absolute error", better="lower", interval="student", column="abs_error", headline=True),
    Metric("rmse", "root mean squared error", better="lower"),
    Metric("r2", "R squared"),
)


@dataclass(frozen=True)
class AmountScorer(Scorer[Rows, Rows]):
    centres: Array
    """A typical label for each target. Squares are taken around it, so that a large mean costs R² no digits."""
    is_scalar: bool

    def truth(self, records: pa.RecordBatch, baseline: object = None) -> Rows:
        labels = arrays_of(records, self.label)
        faults: dict[int, str] = {}
        for positions, (rows,) in alike(labels):
            not_finite = positions[~np.isfinite(as_floats(rows)).all(axis=1)]
            faults |= dict.fromkeys(not_finite.tolist(), "the label is NaN or infinite")
            if self.is_scalar and rows[0].size != 1:
                faults |= dict.fromkeys(positions.tolist(), _misfit(rows.shape[1:], (1,)))
        if faults:
            raise RowError(faults)
        return labels

    def truth_columns(self, truth: Rows) -> Columns:
        return {"label": pa.array(as_floats(np.asarray(truth))[:, 0])} if self.is_scalar else {}

    def score(self, predicted: Predicted[Rows], truth: Rows) -> Scores:
        errors = np.empty(len(truth))
        per_target = np.empty((len(_SUMS), len(truth), len(self.centres)))
        for positions, (output, label) in alike(predicted.prediction, truth):
            shape = output.shape[1:]
            if not output.size or squeezed(label.shape[1:]) not in (squeezed(shape), (math.prod(shape),)):
                raise RowError(dict.fromkeys(positions.tolist(), _misfit(label.shape[1:], shape)))
            gaps = as_floats(output) - as_floats(label)
            centred = as_floats(label) - self.centres
            errors[positions] = np.abs(gaps).mean(axis=1)
            for sums, terms in zip(per_target, (gaps * gaps, centred, centred * centred)):
                sums[positions] = terms.reshape(len(terms), len(self.centres), -1).mean(axis=2)
        sums_by_name = {
            f"{name} {target}": column for name, sums in zip(_SUMS, per_target) for target, column in enumerate(sums.T)
        }
        return Scores({"abs_error": errors}, sums_by_name, error=errors, is_wrong=errors != 0)


class AmountTotals(Totals):
    def __init__(self, targets: int) -> None:
        self.errors = Moments("abs_error")
        self.histogram = Histogram("abs_error")
        self.targets = AccumulatorGroup(
            **{str(at): AccumulatorGroup(**{name: Sum(f"{name} {at}") for name in _SUMS}) for at in range(targets)}
        )

    def _spreads(self) -> list[tuple[float, float]]:
        """For each target, the mean squared error and the variance of its labels."""
        rows = self.errors.rows.value
        means = [[getattr(target, name).over(rows) for name in _SUMS] for target in vars(self.targets).values()]
        return [(residual, max(square - mean * mean, 0.0)) for residual, mean, square in means]

    def figures(self) -> Figures:
        spreads = self._spreads()
        return {
            "rmse": math.sqrt(sum(error for error, _ in spreads) / len(spreads)),
            "r2": sum(1 - ratio(error, variance) for error, variance in spreads) / len(spreads),
        }

    def sanity_failure(self, figures: Figures) -> str | None:
        error, variance = map(sum, zip(*self._spreads()))
        if self.errors.rows.value >= FEWEST_ROWS and (error >= variance > 0 or math.isnan(error)):
            return "is no better than the labels' mean as an answer to everything; check its preprocessing and units"
        return None

    def error_histogram(self) -> Histogram:
        return self.histogram


def _misfit(label: Shape, output: Shape) -> str:
    return f"the label has the shape {list(label)}, and the output {list(output)}"


def _recognize(setup: TaskSetup) -> str | None:
    if not setup.label:
        return None
    sample = setup.sample
    output = setup.labelled_output
    # A pose is no list of amounts: its points count by the person's size, and not at all where unlabelled.
    if output.shape[-2:] in _POSES or output.shape == (6, 56):
        return None
    # Two whole numbers may be two classes, and a map of them a mask.
    are_counts = len(output.shape) <= 1 and len(np.unique(sample.values)) > 2 and not output.is_discrete
    are_classes = sample.is_binary or (setup.decides(output) and sample.is_whole and len(output.shape) != 1)
    gives_classes = output.last_op == "SOFTMAX" or output.is_decision
    fits = (sample.is_float or are_counts) and shapes_fit(sample.shape, output.shape)
    return "the labels are amounts of the output's shape" if fits and not (are_classes or gives_classes) else None


def _plan(setup: TaskSetup) -> Parts:
    output = setup.labelled_output if setup.label else setup.choose_output("has the amounts", lambda o: o.is_numeric)
    setup.require_of_all(output)
    size = math.prod(output.shape)
    count = size if -1 not in output.shape and 0 < size <= _MOST_TARGETS and output.is_numeric else None
    predictor = Amounts(output.name, count)
    if not setup.label:
        return Parts(predictor, None)
    sample = setup.sample
    if sample.is_text:
        raise JobRefused(f"regression cannot measure {setup.describe_labels()}")
    if -1 not in output.shape and not shapes_fit(sample.shape, output.shape):
        raise JobRefused(f"regression needs one shape for {setup.describe_labels()}")
    targets = count or 1
    centres = (
        np.median(sample.values.reshape(-1, targets).astype(float), 0) if sample.values.size else np.zeros(targets)
    )
    scorer = AmountScorer(setup.label, centres, is_scalar=not output.shape)
    if sample.shape:
        setup.try_labels(scorer.truth)
    return Parts(predictor, scorer, MetricSet(_METRICS, partial(AmountTotals, targets)))


register(
    Task(
        "regression",
        _plan,
        MetricSet(_METRICS),
        keys=["label_output"],
        recognize=_recognize,
        suits=lambda setup: bool(setup.outputs_that(lambda output: output.is_numeric and len(output.shape) <= 1)),
        presentation=Presentation(worst_rows=("Largest errors", "error")),
    )
)
