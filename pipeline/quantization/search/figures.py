"""What a search reads from a comparison's summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.evaluation.comparisons import Comparison
from pipeline.evaluation.gates import check_gates
from pipeline.measures.metrics import Metric
from pipeline.report.wording import Wording, as_number

_BROKEN = 1e6
"""The noise of a model that gives NaN."""


def noise_of(summary: Mapping[str, Any], candidate: str) -> float:
    """How far it is from the baseline, in a measure in which the parts of small errors add up.

    Accuracy on the labels would be too coarse and too noisy to steer by.
    """
    metrics = Wording(summary).metrics
    figures = [each["metrics"] for each in summary["comparisons"] if each["candidate"] == candidate]

    def found(key: str) -> list[float]:
        return [as_number(own[key]) for own in figures if key in own]

    agreements = [*(key for key, metric in metrics.items() if metric.agrees_in), "top1_match", "identical"]
    parts = found("kl") or [10 ** -max(min(decibels / 10, 30), -6) for decibels in found("sqnr_db")]
    parts = parts or [1 - share for share in next(filter(None, map(found, agreements)), [])]
    return sum(_BROKEN if math.isnan(part) else part for part in parts)


def meets_with_room(summary: Mapping[str, Any], require: Sequence[str], factor: float) -> bool:
    """Whether the requirements would still hold with `factor` times the error, or a standard error more of a loss."""
    metrics = Wording(summary).metrics
    models = {each["name"]: {key: as_number(x) for key, x in each["metrics"].items()} for each in summary["models"]}
    comparisons = [
        Comparison(
            each["baseline"],
            each["candidate"],
            each["output"],
            {key: _worsened(metrics[key], each["metrics"], factor) for key in each["metrics"]},
        )
        for each in summary["comparisons"]
    ]
    known = {check["require"] for check in summary["requirements"] if _is_shown(check, summary)}
    return all(
        check["met"] for check in check_gates([x for x in require if x in known], models, comparisons, metrics, {})
    )


def _is_shown(check: Mapping[str, Any], summary: Mapping[str, Any]) -> bool:
    """A requirement may name a figure that the summary leaves out as meaningless."""
    return check["output"] is None or any(check["metric"] in each["metrics"] for each in summary["comparisons"])


def _worsened(metric: Metric, figures: Mapping[str, Any], factor: float) -> float:
    value = as_number(figures[metric.key])
    if metric.change_of:
        high = as_number(figures.get(metric.ends[1]))
        return value if math.isnan(high) else (value + high) / 2
    if metric.unit == "decibels":
        return value - 10 * math.log10(factor)
    if metric.better == "lower":
        return value * factor
    return 1 - (1 - value) * factor if metric.unit in ("rate", "cosine") else value
