"""A detector's false accepts an hour against its false rejects."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.estimates import Estimate
from pipeline.metrics.intervals import NO_INTERVAL, Interval, count_interval, ratio, share_interval
from pipeline.metrics.metric import Metric
from pipeline.metrics.whole_set import BLOCKS, Draws, SetStatistics

_CURVE_POINTS = 256
_HOUR = 3600
_CURVE_SCHEMA = pa.schema(dict.fromkeys(("threshold", "false_rejects", "false_accepts_per_hour"), pa.float64()))


@dataclass(frozen=True)
class AlarmRate(Estimate):
    """A rate of alarms. Its intervals are those of a Poisson count, widened if the alarms cluster in a few clips."""

    alarms: Array
    seconds: Array
    """This and the field above have an entry for each block."""

    def interval(self, metric: Metric, alpha: float) -> Interval:
        if not (hours := self.seconds.sum() / _HOUR):
            return NO_INTERVAL
        residuals = self.alarms - self.seconds * self.alarms.sum() / self.seconds.sum()
        burst = max(1.0, float(residuals @ residuals / max(self.alarms.sum(), 1)))
        low, high = (float(end * burst / hours) for end in count_interval(self.alarms.sum() / burst, alpha))
        return low, high

    def loss_interval(self, baseline: Estimate, metric: Metric, alpha: float) -> Interval:
        """The interval of the rise in false alarms.

        It looks at the alarms that only one model raises. If the models were equally good, each would have half of
        those.
        """
        assert isinstance(baseline, AlarmRate)
        if not (hours := self.seconds.sum() / _HOUR):
            return NO_INTERVAL
        gaps = self.alarms - baseline.alarms
        spread = float(gaps @ gaps - gaps.sum() ** 2 / np.count_nonzero(self.seconds))
        burst = max(1.0, spread / max(np.abs(gaps).sum(), 1))
        more = gaps[gaps > 0].sum() / burst
        fewer = -gaps[gaps < 0].sum() / burst
        counts = count_interval(more + fewer, alpha)
        low, high = (2 * share - 1 for share in share_interval(more, more + fewer, alpha))
        return (
            float(burst * min(low * count for count in counts) / hours),
            float(burst * max(high * count for count in counts) / hours),
        )


class AlarmStatistics(SetStatistics):
    columns = ("label", "score", "peaks", "false_accepts", "seconds")

    def __init__(self) -> None:
        self._alarms = np.zeros(BLOCKS)
        self._seconds = np.zeros(BLOCKS)
        self._positives = list[Array]()
        self._peaks = list[Array]()

    def add(self, columns: Columns, blocks: Array) -> None:
        is_positive = np.asarray(columns["label"])
        np.add.at(self._alarms, blocks, np.asarray(columns["false_accepts"]))
        np.add.at(self._seconds, blocks, np.asarray(columns["seconds"]) * ~is_positive)
        self._positives.append(np.asarray(columns["score"])[is_positive])
        self._peaks.append(np.asarray(columns["peaks"].filter(~is_positive).flatten()))

    @property
    def _hours(self) -> float:
        return float(self._seconds.sum() / _HOUR)

    def estimates(self, draws: Draws | None) -> dict[str, Estimate]:
        alarms = int(self._alarms.sum())
        return {
            "false_accepts_per_hour": AlarmRate(ratio(alarms, self._hours), self._alarms, self._seconds),
            "false_accepts": Estimate(alarms),
            "negative_hours": Estimate(self._hours),
        }

    def curve(self) -> pa.Table:
        """The error rates at the thresholds where a positive clip is lost or an alarm ends, up to a limited number."""
        positives, peaks = (np.sort(np.concatenate(parts)) for parts in (self._positives, self._peaks))
        levels = [np.unique(parts[np.isfinite(parts)]) for parts in (positives, peaks)]
        thresholds = np.unique(np.concatenate([_thinned(levels[0]), _thinned(levels[1][::-1])]))
        points = [
            {
                "threshold": float(threshold),
                "false_rejects": ratio(int(positives.searchsorted(threshold, "right")), len(positives)),
                "false_accepts_per_hour": ratio(len(peaks) - int(peaks.searchsorted(threshold, "right")), self._hours),
            }
            for threshold in thresholds
        ]
        return pa.Table.from_pylist(points, _CURVE_SCHEMA)


def _thinned(values: Array) -> Array:
    """All of the first, and ever fewer of the later ones."""
    return (
        values if len(values) <= _CURVE_POINTS else values[np.geomspace(1, len(values), _CURVE_POINTS).astype(int) - 1]
    )
