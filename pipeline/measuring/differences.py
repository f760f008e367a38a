"""How far a candidate's output is from the baseline's. The formulas are in docs/metrics.md."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.measuring import likeness
from pipeline.metrics.accumulators import (
    AccumulatorGroup,
    Columns,
    Count,
    Extreme,
    Histogram,
    Keyed,
    Range,
    Sum,
    TopRows,
)
from pipeline.metrics.confusion import NO_CLASS
from pipeline.metrics.intervals import decibels, ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.predictors.heads import OutputMeaning, top_class
from pipeline.tensors import Rows, alike, as_floats, flat, row_cosines, squeezed, within_rounding

METRICS = (
    Metric("mae", "mean absolute error", better="lower"),
    Metric("mse", "mean squared error", better="lower"),
    Metric("mape", "mean absolute percentage error", "percent", "lower", shown=False),
    Metric("mpeir", "mean peak error to interval ratio", better="lower"),
    Metric("max_abs", "largest error", better="lower"),
    Metric("cosine", "cosine similarity", "cosine"),
    Metric("sqnr_db", "signal to noise", "decibels"),
    Metric("part_sqnr_db", "signal to noise of the worst part", "decibels"),
    Metric("top1_match", "same top class", "rate"),
    Metric("top5_match", "overlap of the top five", "rate", shown=False),
    Metric("identical", "identical rows", "rate"),
    Metric("equivalent", "rows equal to rounding", "rate", shown=False),
    Metric("shape_mismatches", "rows of another shape", "oddity"),
    Metric("mape_zero_denominators", "zeros left out of MAPE", "oddity", shown=False),
    Metric("mpeir_zero_ranges", "rows with no range, in MPEIR", "oddity"),
    Metric("cosine_zero_norms", "rows with a zero vector, in the cosine", "oddity"),
)
_ODDITIES = ("mape_zero_denominators", "mpeir_zero_ranges", "cosine_zero_norms")
_COUNTS = (
    "rows",
    "compared",
    "identical",
    "equivalent",
    "mape_rows",
    "top1",
    "places",
    "top1_places",
    "top5",
    *_ODDITIES,
)
_SUMS = ("mae", "mse", "mpeir", "cosine", "mape", "signal", "noise")
_COLUMNS = ("mae", "mse", "max_abs", "cosine")
_PREDICTIONS = ("baseline_prediction", "prediction")
_TOP = 5
_MOST_ROUNDING_NOISE = 1e-8
"""The most noise that counts as rounding, as a share of a row's power: 80 dB.

Float32 leaves 100 dB and more, and float16 weights about 60.
"""


class DifferenceTally(AccumulatorGroup):
    def __init__(self) -> None:
        super().__init__(**{key: Count(key) for key in _COUNTS}, **{key: Sum(key) for key in _SUMS})
        self.rows = Count("rows")
        self.max_abs = Extreme("max_abs", largest=True)
        self.histogram = Histogram("error")
        self.baseline_classes = Range("baseline_class")
        self.candidate_classes = Range("candidate_class")
        self.likeness = likeness.Likeness()
        self.parts = Keyed(lambda _: AccumulatorGroup(signal=Sum("signal"), noise=Sum("noise")))
        self.worst = TopRows()
        self.flipped = TopRows()

    def add(self, columns: Columns) -> None:
        for name, accumulator in self._parts().items():
            accumulator.add(_by_part(columns) if name == "parts" else columns)

    def worst_part(self) -> float | None:
        """The lowest signal to noise among the parts, in decibels.

        A part that is all zeros in the baseline has no signal to lose.
        """
        sums = [(vars(part)["signal"].over(1), vars(part)["noise"].over(1)) for part in self.parts.parts.values()]
        return min((decibels(signal, noise) for signal, noise in sums if signal > 0), default=None)

    def offer_examples(self, rows: Array, columns: Columns, labels: Array | None) -> None:
        classes = {name: columns[name] for name in _PREDICTIONS if name in columns}
        if classes and labels is not None:
            classes["label"] = labels
        self.worst.offer(rows, columns["error"], columns["differs"], classes)
        self.flipped.offer(rows, columns["error"], columns["flipped"], classes)


@dataclass(frozen=True)
class Difference:
    """The comparison of one output of one candidate with the baseline's."""

    candidate: str
    output: str
    meaning: OutputMeaning
    _: KW_ONLY
    is_numeric: bool
    is_float: bool
    """Whether both models give floats. Only then can rounding alone make them differ."""
    has_top5: bool
    parts: tuple[int, ...] = ()
    """The same as `Output.parts`."""

    def means_something(self, key: str) -> bool:
        if key in ("top1_match", "top5_match"):
            return self.meaning.head is not None or (self.meaning.by_token and key == "top1_match")
        return self.meaning.has_amounts or key in ("identical", "equivalent", "shape_mismatches")

    def measure(self, baseline: Rows, candidate: Rows, classes: Sequence[Array]) -> tuple[Columns, Columns]:
        """Result columns, and what a `DifferenceTally` takes. `classes` are the two sides', if the output names one."""
        count = len(baseline)
        values: dict[str, Array] = {key: np.zeros(count) for key in (*_COUNTS, *_SUMS, *likeness.KEYS, "max_abs")}
        values |= {key: np.zeros((count, len(self.parts))) for key in ("part_signal", "part_noise")}
        for positions, (a, b) in alike(baseline, candidate):
            if _same_shape(a, b):
                found = {"compared": 1, "identical": _identical(flat(a), flat(b)), **self._per_row(a, b)}
                for key, value in found.items():
                    values[key][positions] = value
        compared = values["compared"] > 0
        identical = values["identical"] > 0
        flipped = np.zeros(count, bool)
        stored = {"identical": identical}
        if classes:
            values["top1"] = _agree(*classes)
            stored["flipped"] = flipped = ~values["top1"]
        stored |= {key: pa.array(values[key], mask=~compared) for key in _COLUMNS if self.is_numeric}
        values |= {
            "rows": np.ones(count),
            "equivalent": identical | (values["equivalent"] > 0),
            "flipped": flipped,
            "differs": ~identical & ~flipped & self.is_numeric,
            "error": np.where(compared, values["mae"], np.nan) if self.is_numeric else values["mae"],
            "baseline_class": classes[0] if classes else np.full(count, np.nan),
            "candidate_class": classes[1] if classes else np.full(count, np.nan),
        }
        return stored, values | dict(zip(_PREDICTIONS, classes))

    def _per_row(self, baseline: Array, candidate: Array) -> dict[str, Any]:
        if not self.is_numeric:
            return {}
        a, b = as_floats(baseline), as_floats(candidate)
        if not a.size:
            return {"cosine": 1, "cosine_zero_norms": 1, "top1": 1, "top5": _TOP}
        gaps = np.abs(a - b)
        size = a.shape[1]
        signal = np.vecdot(a, a)
        noise = np.vecdot(gaps, gaps)
        largest = gaps.max(axis=1)
        span = a.max(axis=1) - a.min(axis=1)
        divisors = np.count_nonzero(a, axis=1)
        relative = np.divide(gaps, np.abs(a), out=np.zeros_like(a), where=a != 0).sum(axis=1)
        may_be_close = self.is_float & (noise <= _MOST_ROUNDING_NOISE * np.maximum(signal, size))
        is_close = np.zeros(len(a), bool)
        is_close[may_be_close] = within_rounding(a[may_be_close], b[may_be_close])
        cosine, zero_norm = row_cosines(signal, np.vecdot(b, b), np.vecdot(a, b))
        tops = (
            top_class(side.reshape(len(side), -1, baseline.shape[-1] if self.meaning.by_token else size))
            for side in (a, b)
        )
        return {
            **likeness.projections(a, b),
            **self._part_powers(a, gaps),
            "equivalent": is_close,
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
            "top5": _shared_top(a, b) if self.has_top5 and not self.meaning.by_token else 0,
        }

    def _part_powers(self, baseline: Array, gaps: Array) -> dict[str, Array]:
        if not self.parts or baseline.shape[1] % sum(self.parts):
            return {}

        def powers(rows: Array) -> Array:
            parts = np.split(rows.reshape(len(rows), -1, sum(self.parts)), np.cumsum(self.parts[:-1]), axis=2)
            return np.stack([np.einsum("rij,rij->r", part, part) for part in parts], axis=1)

        return {"part_signal": powers(baseline), "part_noise": powers(gaps)}

    def figures(self, tally: DifferenceTally) -> Figures:
        counts = {key: getattr(tally, key).value for key in _COUNTS}
        rows, compared = counts["rows"], counts["compared"]
        figures = {key: ratio(counts[key], rows) for key in ("identical", "equivalent")}
        figures["shape_mismatches"] = rows - compared
        if self.is_numeric:
            means = {key: getattr(tally, key).over(counts["mape_rows"] if key == "mape" else compared) for key in _SUMS}
            figures |= means | {key: counts[key] for key in _ODDITIES}
            figures["max_abs"] = tally.max_abs.value or 0.0 if np.isfinite(means["mae"]) else means["mae"]
            figures["sqnr_db"] = decibels(means["signal"], means["noise"])
            if (worst_part := tally.worst_part()) is not None:
                figures["part_sqnr_db"] = worst_part
            by_token = self.meaning.by_token and counts["places"]
            hits, tries = (counts["top1_places"], counts["places"]) if by_token else (counts["top1"], rows)
            figures["top1_match"] = ratio(hits, tries)
            figures |= (
                {"top5_match": ratio(counts["top5"], _TOP * rows)}
                if self.has_top5 and not self.meaning.by_token
                else {}
            )
        return {metric.key: figures[metric.key] for metric in METRICS if metric.key in figures}


def _by_part(columns: Columns) -> Columns:
    signals = columns["part_signal"].T
    noises = columns["part_noise"].T
    return {str(at): {"signal": signal, "noise": noise} for at, (signal, noise) in enumerate(zip(signals, noises))}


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
    above = scores > last
    level = scores == last
    places = _TOP - np.count_nonzero(best > last, axis=1, keepdims=True)
    return np.asarray(above | (level & (level.cumsum(axis=1, dtype=np.int32) <= places)))
