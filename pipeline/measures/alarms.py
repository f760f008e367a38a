"""A detector's false accepts an hour against its false rejects."""

import math
from typing import Any

import numpy as np

from interpreter.ir.types import Array
from pipeline.measures.accumulators import Columns
from pipeline.measures.bootstrap import BLOCKS, Pool
from pipeline.measures.statistics import Interval, count_interval, ratio, share_interval

_CURVE_POINTS = 256
_HOUR = 3600


class AlarmPool(Pool):
    """Its intervals take alarms as a Poisson count, widened by as much as they cluster in some clips."""

    stems = ("label", "score", "peaks", "false_accepts", "seconds")

    def __init__(self) -> None:
        self._alarms, self._seconds = np.zeros(BLOCKS), np.zeros(BLOCKS)
        self._positives, self._peaks = list[Array](), list[Array]()

    def add(self, columns: Columns, blocks: Array) -> None:
        is_positive = np.asarray(columns["label"])
        np.add.at(self._alarms, blocks, np.asarray(columns["false_accepts"]))
        np.add.at(self._seconds, blocks, np.asarray(columns["seconds"]) * ~is_positive)
        self._positives.append(np.asarray(columns["score"])[is_positive])
        self._peaks.append(np.asarray(columns["peaks"].filter(~is_positive).flatten()))

    @property
    def _hours(self) -> float:
        return float(self._seconds.sum() / _HOUR)

    def figures(self) -> dict[str, float]:
        alarms = int(self._alarms.sum())
        return {
            "false_accepts_per_hour": ratio(alarms, self._hours),
            "false_accepts": alarms,
            "negative_hours": self._hours,
        }

    def intervals(self, baseline: "AlarmPool | None" = None) -> dict[str, Interval]:
        if not self._hours:
            return {"false_accepts_per_hour": (math.nan, math.nan)}
        if baseline is None:
            residuals = self._alarms - self._seconds * self._alarms.sum() / self._seconds.sum()
            burst = max(1.0, float(residuals @ residuals / max(self._alarms.sum(), 1)))
            low, high = (end * burst for end in count_interval(self._alarms.sum() / burst))
        else:
            # Of the alarms that only one model raises, each model would have half if they were equally good.
            gaps = self._alarms - baseline._alarms
            burst = max(
                1.0, float(gaps @ gaps - gaps.sum() ** 2 / np.count_nonzero(self._seconds)) / max(np.abs(gaps).sum(), 1)
            )
            more, fewer = gaps[gaps > 0].sum() / burst, -gaps[gaps < 0].sum() / burst
            least, most = count_interval(more + fewer)
            ends = [2 * share - 1 for share in share_interval(more, more + fewer)]
            low, high = burst * min(ends[0] * least, ends[0] * most), burst * max(ends[1] * least, ends[1] * most)
        return {"false_accepts_per_hour": (low / self._hours, high / self._hours)}

    def curve(self) -> list[dict[str, Any]]:
        """At thresholds just where a positive clip is lost or an alarm ends, as far as there is room for them."""
        positives, peaks = (np.sort(np.concatenate(own)) for own in (self._positives, self._peaks))
        levels = [np.unique(own[np.isfinite(own)]) for own in (positives, peaks)]
        thresholds = np.unique(np.concatenate([_thinned(levels[0]), _thinned(levels[1][::-1])]))
        return [
            {
                "threshold": float(threshold),
                "false_rejects": ratio(int(positives.searchsorted(threshold, "right")), len(positives)),
                "false_accepts_per_hour": ratio(len(peaks) - int(peaks.searchsorted(threshold, "right")), self._hours),
            }
            for threshold in thresholds
        ]


def _thinned(values: Array) -> Array:
    """All of the first, and ever fewer of the later ones."""
    return (
        values if len(values) <= _CURVE_POINTS else values[np.geomspace(1, len(values), _CURVE_POINTS).astype(int) - 1]
    )
