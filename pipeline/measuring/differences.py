"""How far a candidate's output is from the baseline's. The formulas are in docs/metrics.md."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.measuring import likeness
from pipeline.measuring.gaps import TOP, are_close, part_powers, row_gaps, shared_top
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
from pipeline.tensors import Rows, alike, as_floats, flat, row_cosines, squeezed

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
_PARTS = ("part_signal", "part_noise")
_VALUES_AT_ONCE = 1 << 17
"""Comparing copies rows, so it takes only so many values at a time, or one row."""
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
        values |= {key: np.zeros((count, len(self.parts))) for key in _PARTS}
        for positions, (a, b) in alike(baseline, candidate):
            if _same_shape(a, b):
                step = max(1, _VALUES_AT_ONCE // max(a[0].size, 1))
                for piece in (slice(start, start + step) for start in range(0, len(a), step)):
                    found = {"compared": 1, "identical": _identical(flat(a[piece]), flat(b[piece]))}
                    for key, value in (found | self._per_row(a[piece], b[piece])).items():
                        values[key][positions[piece]] = value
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
        a, b = (as_floats(side) if side.dtype.kind == "c" else flat(side) for side in (baseline, candidate))
        if not a.size:
            return {"cosine": 1, "cosine_zero_norms": 1, "top1": 1, "top5": TOP}
        gaps = row_gaps(a, b)
        size = a.shape[1]
        span = gaps.highest - gaps.lowest
        is_close = self.is_float & (gaps.noise <= _MOST_ROUNDING_NOISE * np.maximum(gaps.signal, size))
        if (unsure := is_close & (gaps.largest > 0)).any():
            is_close[unsure] = are_close(a[unsure], b[unsure], np.maximum(gaps.highest, -gaps.lowest)[unsure])
        cosine, zero_norm = row_cosines(gaps.signal, gaps.candidate_signal, gaps.product)
        classes = baseline.shape[-1] if self.meaning.by_token else size
        agreed = _agree(*(top_class(side.reshape(len(side), -1, classes)) for side in (a, b)))
        has_parts = self.parts and not size % sum(self.parts)
        return {
            **dict(zip(_PARTS, part_powers(a, b, self.parts) if has_parts else ())),
            "baseline_projection": gaps.baseline_projection,
            "candidate_projection": gaps.candidate_projection,
            "projection_product": gaps.baseline_projection * gaps.candidate_projection,
            "equivalent": is_close,
            "mae": gaps.total / size,
            "mse": gaps.noise / size,
            "mape": 100 * gaps.relative / np.maximum(size - gaps.zeros, 1),
            "mape_rows": gaps.zeros < size,
            "mape_zero_denominators": gaps.zeros,
            "mpeir": gaps.largest / np.where(span == 0, 1, span),
            "mpeir_zero_ranges": span == 0,
            "max_abs": gaps.largest,
            "cosine": cosine,
            "cosine_zero_norms": zero_norm,
            "signal": gaps.signal,
            "noise": gaps.noise,
            "top1": agreed.all(axis=1),
            "places": agreed.shape[1],
            "top1_places": agreed.sum(axis=1),
            "top5": shared_top(a, b) if self.has_top5 and not self.meaning.by_token else 0,
        }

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
                {"top5_match": ratio(counts["top5"], TOP * rows)} if self.has_top5 and not self.meaning.by_token else {}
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
    """NaN equals NaN here."""
    is_same = a == b
    if (is_nan := a != a).any():
        is_same |= is_nan & (b != b)
    return np.asarray(is_same.all(axis=1))


def _agree(a: Array, b: Array) -> Array:
    return np.asarray((a == b) & (a != NO_CLASS))
