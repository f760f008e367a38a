"""How far a candidate's output is from the baseline's. The formulas are in docs/metrics.md."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.evaluation.heads import Head, class_column, top_class
from pipeline.evaluation.predictors import Lineup
from pipeline.evaluation.rows import Rows, alike, as_floats, flat, squeezed
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import Columns, Count, Extreme, Histogram, Keyed, Record, Sum, Worst
from pipeline.measures.confusion import NO_CLASS
from pipeline.measures.metrics import Metric
from pipeline.measures.statistics import decibels, ratio

METRICS = (
    Metric("mae", "mean absolute error", better="lower"),
    Metric("mse", "mean squared error", better="lower"),
    Metric("mape", "mean absolute percentage error", "percent", "lower"),
    Metric("mpeir", "mean peak error to interval ratio", better="lower"),
    Metric("max_abs", "largest error", better="lower"),
    Metric("cosine", "cosine similarity", "cosine"),
    Metric("sqnr_db", "signal to noise", "decibels"),
    Metric("top1_match", "same top class", "rate"),
    Metric("top5_match", "overlap of the top five", "rate"),
    Metric("identical", "identical rows", "rate"),
    Metric("shape_mismatches", "rows of another shape", "oddity"),
    Metric("mape_zero_denominators", "zeros left out of MAPE", "oddity"),
    Metric("mpeir_zero_ranges", "rows with no range, in MPEIR", "oddity"),
    Metric("cosine_zero_norms", "rows with a zero vector, in the cosine", "oddity"),
)
_ODDITIES = ("mape_zero_denominators", "mpeir_zero_ranges", "cosine_zero_norms")
_COUNTS = ("rows", "compared", "identical", "mape_rows", "top1", "places", "top1_places", "top5", *_ODDITIES)
_SUMS = ("mae", "mse", "mpeir", "cosine", "mape", "signal", "noise")
_COLUMNS = ("mae", "mse", "max_abs", "cosine")
_FACTS = ("baseline_prediction", "prediction", "label")
_TOP = 5


class DifferenceTally(Record):
    def __init__(self, _: str = "") -> None:
        super().__init__(**{key: Count(key) for key in _COUNTS}, **{key: Sum(key) for key in _SUMS})
        self.max_abs, self.histogram = Extreme("max_abs", largest=True), Histogram("error")
        self.least_class, self.most_class = (Extreme("baseline_class", largest=largest) for largest in (False, True))
        self.worst, self.flipped = Worst("error", "differs", _FACTS), Worst("error", "flipped", _FACTS)


@dataclass(frozen=True)
class Difference:
    """One output of one candidate."""

    predictor: int
    output: str
    is_numeric: bool
    has_top5: bool
    head: Head | None
    has_amounts: bool = True
    """False for classes' numbers and for ranked lists, of which one can only ask whether they are the same."""
    by_token: bool = False
    """Whether its last axis scores a vocabulary, so that each place has a top class of its own."""

    def means_something(self, key: str) -> bool:
        if key in ("top1_match", "top5_match"):
            return self.head is not None or (self.by_token and key == "top1_match")
        return self.has_amounts or key in ("identical", "shape_mismatches")

    def measure(self, baseline: Rows, candidate: Rows, classes: Sequence[Array]) -> tuple[Columns, Columns]:
        """Result columns, and what a `DifferenceTally` takes. `classes` are the two sides', if the output names one."""
        each: dict[str, Array] = {key: np.zeros(len(baseline)) for key in (*_COUNTS, *_SUMS, "max_abs")}
        for positions, (a, b) in alike(baseline, candidate):
            if _same_shape(a, b):
                found = {"compared": 1, "identical": _identical(flat(a), flat(b)), **self._per_row(a, b)}
                for key, values in found.items():
                    each[key][positions] = values
        compared, identical, flipped = each["compared"] > 0, each["identical"] > 0, np.zeros(len(baseline), bool)
        columns = {"identical": identical}
        if classes:
            each["top1"] = _agree(*classes)
            columns["flipped"] = flipped = ~each["top1"]
        columns |= {key: pa.array(each[key], mask=~compared) for key in _COLUMNS if self.is_numeric}
        each |= {"rows": each["rows"] + 1, "flipped": flipped, "differs": ~identical & ~flipped & self.is_numeric}
        each["error"] = np.where(compared, each["mae"], np.nan) if self.is_numeric else each["mae"]
        each["baseline_class"] = classes[0] if classes else np.full(len(baseline), np.nan)
        return columns, each | dict(zip(_FACTS, classes))

    def _per_row(self, baseline: Array, candidate: Array) -> dict[str, Any]:
        if not self.is_numeric:
            return {}
        a, b = as_floats(baseline), as_floats(candidate)
        if not a.size:
            return {"cosine": 1, "cosine_zero_norms": 1, "top1": 1, "top5": _TOP}
        gaps, size = np.abs(a - b), a.shape[1]
        signal, noise, largest = np.vecdot(a, a), np.vecdot(gaps, gaps), gaps.max(axis=1)
        span, divisors = a.max(axis=1) - a.min(axis=1), np.count_nonzero(a, axis=1)
        relative = np.divide(gaps, np.abs(a), out=np.zeros_like(a), where=a != 0).sum(axis=1)
        cosine, zero_norm = row_cosines(signal, np.vecdot(b, b), np.vecdot(a, b))
        tops = (top_class(own.reshape(len(own), -1, baseline.shape[-1] if self.by_token else size)) for own in (a, b))
        return {
            "mae": gaps.sum(axis=1) / size,
            "mse": noise / size,
            "mape": 100 * relative / np.maximum(divisors, 1),
            "mape_rows": divisors > 0,
            "mape_zero_denominators": size - divisors,
            "mpeir": largest / np.where(span == 0, 1, span),
            "mpeir_zero_ranges": span == 0,
            "max_abs": largest,
            "cosine": cosine,
            "cosine_zero_norms": zero_norm,
            "signal": signal,
            "noise": noise,
            "top1": (agreed := _agree(*tops)).all(axis=1),
            "places": agreed.shape[1],
            "top1_places": agreed.sum(axis=1),
            "top5": _shared_top(a, b) if self.has_top5 and not self.by_token else 0,
        }

    def figures(self, tally: DifferenceTally) -> dict[str, float]:
        counts = {key: getattr(tally, key).value for key in _COUNTS}
        rows, compared = counts["rows"], counts["compared"]
        figures = {"identical": ratio(counts["identical"], rows), "shape_mismatches": rows - compared}
        if self.is_numeric:
            means = {key: getattr(tally, key).over(counts["mape_rows"] if key == "mape" else compared) for key in _SUMS}
            figures |= means | {key: counts[key] for key in _ODDITIES}
            figures["max_abs"] = tally.max_abs.value or 0.0 if np.isfinite(means["mae"]) else means["mae"]
            figures["sqnr_db"] = decibels(means["signal"], means["noise"])
            by_token = self.by_token and counts["places"]  # a folder of format 1 has not counted them
            figures["top1_match"] = (
                ratio(counts["top1_places"], counts["places"]) if by_token else ratio(counts["top1"], rows)
            )
            figures |= {"top5_match": ratio(counts["top5"], _TOP * rows)} if self.has_top5 and not self.by_token else {}
        return {metric.key: figures[metric.key] for metric in METRICS if metric.key in figures}


@dataclass(frozen=True)
class Comparing(Consumer):
    lineup: Lineup
    differences: Sequence[Difference]
    labelled: str | None
    """The output whose predictions and labels a task has written."""

    def start(self) -> Keyed[Keyed[DifferenceTally]]:
        return Keyed(lambda candidate: Keyed(DifferenceTally))

    def consume(self, batch: Batch) -> Columns:
        lineup, measured, classes = self.lineup, defaultdict[str, dict[str, Columns]](dict), {}
        for difference in self.differences:
            index, key, head = difference.predictor, difference.output, difference.head
            for side in (0, index):
                if head and (side, key) not in classes:
                    classes[side, key] = head.predict(flat(np.asarray(lineup.calibrated(batch)[side][key])))
                    if key != self.labelled:
                        lineup.write(batch, {"prediction": class_column(classes[side, key])}, side, key)
            shown, pair = lineup.shown(batch), [classes[side, key] for side in (0, index) if head]
            columns, each = difference.measure(shown[0][key], shown[index][key], pair)
            lineup.write(batch, columns, index, key)
            label = {"label": batch.results["label"]} if head and key == self.labelled else {}
            measured[lineup.names[index]][key] = {"row": batch.rows, **each, **label}
        return measured


def row_cosines(aa: Array, bb: Array, ab: Array) -> tuple[Array, Array]:
    """From dot products; and which rows had a zero vector. Two of those count as 1, and one as 0."""
    has_zero = (aa == 0) | (bb == 0)
    return np.where(has_zero, aa == bb, np.clip(ab / np.sqrt(aa * bb), -1, 1)), has_zero


def _same_shape(a: Array, b: Array) -> bool:
    first, second = squeezed(a.shape[1:]), squeezed(b.shape[1:])
    return first == second or (a.size == b.size and min(len(first), len(second)) == 1)


def _identical(a: Array, b: Array) -> Array:
    return np.asarray(((a == b) | ((a != a) & (b != b))).all(axis=1))


def _agree(a: Array, b: Array) -> Array:
    return np.asarray((a == b) & (a != NO_CLASS))


def _shared_top(a: Array, b: Array) -> Array:
    return np.asarray(np.count_nonzero(_in_top(a) & _in_top(b), axis=1))


def _in_top(scores: Array) -> Array:
    """Marks the five largest of each row; of equal ones, those with the lower indices. A row with NaN has none."""
    best = np.partition(scores, -_TOP, axis=1)[:, -_TOP:]
    last = best.min(axis=1, keepdims=True)
    above, level = scores > last, scores == last
    places = _TOP - np.count_nonzero(best > last, axis=1, keepdims=True)
    return np.asarray(above | (level & (level.cumsum(axis=1, dtype=np.int32) <= places)))
