"""Reads the figures that the search needs from a comparison's summary."""

import math

from pipeline.conclusion.gates import check_gates
from pipeline.conclusion.judging import Judged
from pipeline.metrics.metric import Figures, Metric, glossary
from pipeline.results.summary import Summary

_BROKEN = 1e6
"""The noise of a model that gives NaN."""


def noise_of(summary: Summary, candidate: str) -> float:
    """How far a candidate is from the baseline, in a measure in which small errors add up.

    Accuracy on the labels would be too coarse and too noisy to steer the search.
    """
    comparisons = summary.comparisons_of(candidate)

    def found(key: str) -> list[float]:
        return [comparison.metrics[key] for comparison in comparisons if key in comparison.metrics]

    agreements = [*(metric.key for metric in summary.definitions if metric.agrees_in), "top1_match", "identical"]
    # The worst part of a joined output counts too, since the whole hardly shows the errors of its small values.
    ratios = [*found("sqnr_db"), *found("part_sqnr_db")]
    parts = found("kl") or [10 ** -max(min(decibels / 10, 30), -6) for decibels in ratios]
    parts = parts or [1 - share for share in next(filter(None, map(found, agreements)), [])]
    return sum(_BROKEN if math.isnan(part) else part for part in parts)


def meets_with_room(summary: Summary, factor: float) -> bool:
    """Whether the requirements would still hold with `factor` times the error, or a standard error more of a loss."""
    metrics = glossary(summary.definitions)
    worsened = [
        comparison.model_copy(
            update={"metrics": {key: _worsened(metrics[key], comparison.metrics, factor) for key in comparison.metrics}}
        )
        for comparison in summary.comparisons
    ]
    # A requirement may name a figure that the summary leaves out as meaningless.
    shown = {key for comparison in summary.comparisons for key in comparison.metrics}
    require = {check.require: None for check in summary.requirements if check.output is None or check.metric in shown}
    judged = Judged({model.name: model.metrics for model in summary.models}, worsened)
    return all(check.met for check in check_gates(list(require), judged, metrics))


def _worsened(metric: Metric, figures: Figures, factor: float) -> float:
    value = figures[metric.key]
    if metric.change_of:
        high = figures.get(metric.ends[1], math.nan)
        return value if math.isnan(high) else (value + high) / 2
    if metric.unit == "decibels":
        return value - 10 * math.log10(factor)
    if metric.better == "lower":
        return value * factor
    return 1 - (1 - value) * factor if metric.unit in ("rate", "cosine") else value
