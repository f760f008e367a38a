"""A metric's value for one model, with its interval and its paired change from the baseline.

Everything that judges models goes through `Estimate`. The subclasses differ only in the formula that suits their data.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics import intervals
from pipeline.metrics.accumulators import Count, Moments
from pipeline.metrics.intervals import FEWEST_ROWS, NO_INTERVAL, Interval
from pipeline.metrics.metric import Figures, Metric


@dataclass(frozen=True)
class Change:
    """How much worse a candidate is than the baseline. It is negative where the candidate is better."""

    loss: float
    interval: Interval | None = None
    """None for a metric that never has one."""
    test: Figures = field(default_factory=dict)
    """The figures of an exact test, if there is one. Its p-value then decides, and not the interval."""
    alpha: float = intervals.SIGNIFICANCE

    @property
    def has_interval(self) -> bool:
        return self.interval is not None and self.interval[0] <= self.interval[1]

    @property
    def significant_sign(self) -> int:
        """1 for a significant loss, -1 for a significant gain, and otherwise 0."""
        if self.test:
            return int(np.sign(self.loss)) if self.test["mcnemar_p"] < self.alpha else 0
        low, high = self.interval or NO_INTERVAL
        return (low > 0) - (high < 0)


@dataclass(frozen=True)
class Estimate:
    """A measured value. This base class knows nothing about its spread."""

    value: float

    def interval(self, metric: Metric, alpha: float) -> Interval:
        return NO_INTERVAL

    def change_from(self, baseline: "Estimate", metric: Metric, alpha: float) -> Change:
        """The `baseline` is of the same class, and was measured on the same rows."""
        loss = metric.loss(baseline.value, self.value)
        return Change(loss, self.loss_interval(baseline, metric, alpha) if metric.interval else None)

    def loss_interval(self, baseline: "Estimate", metric: Metric, alpha: float) -> Interval:
        return NO_INTERVAL


class Losses(Moments):
    """How much worse each row scores than with the baseline, and how many rows are worse or better at all."""

    def __init__(self) -> None:
        super().__init__("loss")
        self.lost = Count("lost")
        self.gained = Count("gained")

    def add_losses(self, losses: Array) -> None:
        self.add({"loss": losses, "lost": losses > 0, "gained": losses < 0})


@dataclass(frozen=True)
class Mean(Estimate):
    """The mean of a number that each row has, with Student's intervals."""

    scores: Moments
    losses: Losses
    score_effect: float = 1
    loss_effect: float = 1
    """The design effects of these two: how many rows count as one independent observation."""

    def interval(self, metric: Metric, alpha: float) -> Interval:
        return intervals.student_interval(self.scores, alpha, self.score_effect)

    def change_from(self, baseline: Estimate, metric: Metric, alpha: float) -> Change:
        return Change(self.losses.mean, intervals.student_interval(self.losses, alpha, self.loss_effect))


class Rate(Mean):
    """The share of rows for which something is true, with Wilson's interval.

    Its change has Bonett and Price's interval, and McNemar's test.
    """

    def interval(self, metric: Metric, alpha: float) -> Interval:
        hits = round(self.scores.sum.over(1))
        rows = self.scores.rows.value
        return intervals.wilson_interval(hits / self.score_effect, rows / self.score_effect, alpha)

    def change_from(self, baseline: Estimate, metric: Metric, alpha: float) -> Change:
        rows = self.scores.rows.value
        if self.losses.rows.value != rows and not metric.headline:
            # Its rows were not stored to be paired. In whole rows, so that a drop of exactly the bound meets it.
            return Change(intervals.ratio(np.rint(metric.loss(baseline.value, self.value) * rows).item(), rows))
        counts = self.losses.lost.value, self.losses.gained.value, self.losses.rows.value
        lost, gained, paired = (count / self.loss_effect for count in counts)
        test: Figures = {}
        if metric.headline:
            chance = intervals.mcnemar_p(lost, gained) if paired else math.nan
            test = {"lost": counts[0], "gained": counts[1], "mcnemar_p": chance}
        return Change(self.losses.mean, intervals.paired_rate_interval(lost, gained, paired, alpha), test, alpha)


@dataclass(frozen=True)
class Resampled(Estimate):
    """A metric of the whole data set, with the bootstrap's intervals."""

    replicates: Array
    """The metric's value in each draw of the bootstrap. All models get the same draws."""
    rows: float
    """The number of independent rows that the rows are worth."""

    def interval(self, metric: Metric, alpha: float) -> Interval:
        low, high = self._around(self.value, self.replicates, self.value, alpha)
        return _within(low, high, 0) if metric.unit == "rate" else (low, high)

    def loss_interval(self, baseline: Estimate, metric: Metric, alpha: float) -> Interval:
        assert isinstance(baseline, Resampled)
        loss = metric.loss(baseline.value, self.value)
        low, high = self._around(loss, baseline.replicates - self.replicates, baseline.value, alpha)
        return _within(low, high, -1) if metric.unit == "rate" else (low, high)

    def _around(self, value: float, replicates: Array, scale: float, alpha: float) -> Interval:
        """`value` ± t standard errors. Two rows that lose or gain all of `scale` are added, for where few differ."""
        known = replicates[np.isfinite(replicates)]
        if self.rows < FEWEST_ROWS or len(known) < 2:
            return NO_INTERVAL
        error = math.sqrt(known.var(ddof=1) + 2 * (scale / self.rows) ** 2)
        spread = intervals.student_quantile(self.rows - 1, alpha) * error
        return value - spread, value + spread


def _within(low: float, high: float, least: float) -> Interval:
    """A rate, or a difference of two, is at most 1."""
    return float(np.clip(low, least, 1)), float(np.clip(high, least, 1))
