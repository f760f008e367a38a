"""How far a candidate's output is from the baseline's. The formulas are in docs/metrics.md."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.evaluation.heads import NO_CLASS, top_class
from pipeline.evaluation.rows import Rows, alike, as_floats, flat, histogram, squeezed, worst_rows
from pipeline.evaluation.statistics import decibels, ratio
from pipeline.tally import Tally, entries_of, exact_sum, least, mean_of

_MEANS = ("mae", "mse", "mpeir", "cosine")
_COUNTS = ("mape_zero_denominators", "mpeir_zero_ranges", "cosine_zero_norms")
_COLUMNS = ("mae", "mse", "max_abs", "cosine")
_TOP = 5


@dataclass(frozen=True)
class Difference:
    """One output of one candidate."""

    contender: int
    output: str
    is_numeric: bool
    has_top5: bool

    def measure(
        self, rows: Array, baseline: Rows, candidate: Rows, classes: dict[str, Array]
    ) -> tuple[dict[str, pa.Array], Tally]:
        """`classes` has `baseline_prediction` and `prediction` if the output names a class, and perhaps `label`."""
        each: dict[str, Array] = defaultdict(lambda: np.zeros(len(rows)))
        compared, identical = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        for positions, (a, b) in alike(baseline, candidate):
            if _same_shape(a, b):
                compared[positions], identical[positions] = True, _identical(flat(a), flat(b))
                for key, values in self._per_row(a, b).items():
                    each[key][positions] = values
        tally = {"rows": len(rows), "compared": int(compared.sum()), "identical": int(identical.sum())}
        columns = {"identical": pa.array(identical)}
        if not self.is_numeric:
            return columns, tally
        if classes:
            each["top1"] = _agree(classes["baseline_prediction"], classes["prediction"])
            columns["flipped"] = pa.array(~each["top1"])
        columns |= {key: pa.array(each[key], mask=~compared) for key in _COLUMNS}
        errors = np.where(compared, each["mae"], np.nan)
        flipped = ~each["top1"] if classes else np.zeros(len(rows), bool)
        return columns, {
            **tally,
            **{key: exact_sum(each[key]) for key in (*_MEANS, "mape", "signal", "noise")},
            **{key: int(each[key].sum()) for key in (*_COUNTS, "mape_rows", "top1", "top5")},
            "max_abs": _largest(each["max_abs"][compared]),
            "histogram": histogram(errors),
            "worst": worst_rows(rows, errors, ~identical & ~flipped, classes),
            **({"flipped": worst_rows(rows, errors, flipped, classes)} if classes else {}),
        }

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
            "top1": _agree(top_class(a), top_class(b)),
            "top5": _shared_top(a, b) if self.has_top5 else 0,
        }

    def metrics(self, tally: Tally) -> dict[str, float]:
        rows, compared = tally.get("rows", 0), tally.get("compared", 0)
        metrics = {"identical": ratio(tally.get("identical", 0), rows), "shape_mismatches": rows - compared}
        if not self.is_numeric:
            return metrics
        means = {key: mean_of(tally.get(key), compared) for key in (*_MEANS, "signal", "noise")}
        largest = entries_of(tally.get("max_abs"))
        return {
            **{key: means[key] for key in _MEANS},
            "mape": mean_of(tally.get("mape"), tally.get("mape_rows", 0)),
            "max_abs": -largest[0] if largest and np.isfinite(means["mae"]) else means["mae"],
            "sqnr_db": decibels(means["signal"], means["noise"]),
            "top1_match": ratio(tally.get("top1", 0), rows),
            **({"top5_match": ratio(tally.get("top5", 0), _TOP * rows)} if self.has_top5 else {}),
            **metrics,
            **{key: tally.get(key, 0) for key in _COUNTS},
        }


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


def _largest(values: Array) -> list[Any]:
    finite = values[np.isfinite(values)]
    return least(1, [-float(finite.max())] if finite.size else [])


def _shared_top(a: Array, b: Array) -> Array:
    return np.asarray(np.count_nonzero(_in_top(a) & _in_top(b), axis=1))


def _in_top(scores: Array) -> Array:
    """Marks the five largest of each row; of equal ones, those with the lower indices. A row with NaN has none."""
    best = np.partition(scores, -_TOP, axis=1)[:, -_TOP:]
    last = best.min(axis=1, keepdims=True)
    above, level = scores > last, scores == last
    places = _TOP - np.count_nonzero(best > last, axis=1, keepdims=True)
    return np.asarray(above | (level & (level.cumsum(axis=1, dtype=np.int32) <= places)))
