"""The declaration of a metric. Verdicts, gates and reports read only this, and know no metric by name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Figures: TypeAlias = dict[str, float]
"""Values by their metrics' keys."""


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    unit: Literal["number", "rate", "points", "percent", "decibels", "cosine", "chance", "count", "oddity"] = "number"
    """A rate is a fraction, and points are a difference of two. An oddity counts something unusual, such as NaN values,
    and is shown only if it is not 0. These words are stored in summaries."""
    better: Literal["higher", "lower"] = "higher"
    interval: Literal["wilson", "student", "bootstrap", "pool"] | None = None
    """How the metric's interval is made.

    The first two kinds need a `column`: one of booleans, and one of numbers. The last two are for metrics of the whole
    set, where `pool` is a formula on the rows' pooled counts.
    """
    column: str | None = None
    """The score of each row whose mean it is, if it is a mean."""
    headline: bool = False
    """Whether a task's verdict goes by it."""
    shown: bool = True
    change_of: str | None = None
    """For a change from the baseline to a candidate, such as `top1_drop`: the key of the metric that changes."""
    agrees_in: str | None = None
    """For an agreement, which takes the baseline's predictions as labels: the key of the metric that it is based on."""
    guards: bool = False
    """Whether a significant loss in it makes the verdict `worse` too, for a headline that may be unable to fall."""
    relative: bool = False
    """Whether it measures a candidate against the baseline, so that the baseline itself has no value."""

    def loss(self, baseline: float, candidate: float) -> float:
        """Positive where the candidate is worse."""
        return (baseline - candidate if self.better == "higher" else candidate - baseline) + 0.0

    @property
    def agreement(self) -> "Metric":
        """This metric with the baseline's predictions in place of labels."""
        title = f"{self.title} against the baseline"
        return Metric(f"{self.key}_agreement", title, self.unit, self.better, agrees_in=self.key, relative=True)

    @property
    def change(self) -> "Metric":
        word = "drop" if self.better == "higher" else "rise"
        unit = "points" if self.unit == "rate" else self.unit
        return Metric(
            f"{self.key}_{word}", f"{word} in {self.title}", unit, "lower", shown=self.shown, change_of=self.key
        )

    @property
    def ends(self) -> tuple[str, str]:
        """The keys of its interval."""
        return f"{self.key}_low", f"{self.key}_high"

    def with_interval(self, value: float, interval: tuple[float, float] | None) -> Figures:
        return {self.key: value, **dict(zip(self.ends, interval or ()))}


def glossary(metrics: Iterable[Metric]) -> dict[str, Metric]:
    """The metrics by key, together with the changes and the ends of intervals that follow from them."""
    declared = {metric.key: metric for metric in metrics}
    whole = {metric.change.key: metric.change for metric in declared.values()} | declared
    return {
        key: replace(metric, key=key, shown=False, headline=False, guards=False)
        for metric in whole.values()
        for key in metric.ends
    } | whole


def headline_of(metrics: Iterable[Metric]) -> Metric | None:
    return next((metric for metric in metrics if metric.headline), None)
