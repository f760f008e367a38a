"""`--require`: bounds on metrics. The text is matched against a pattern, and never run."""

import difflib
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.errors import JobRefused
from pipeline.results.report.wording import is_rate

_GATE = re.compile(r"\s*(.+?)\s*(<=|>=|==|<|>)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*")
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_LABEL_METRICS = ("top1", "top5", "top1_drop", "mcnemar_p", "roc_auc", "rmse", "r2", "pixel_accuracy", "mean_iou")
_COMPARISON_METRICS = ("top1_drop", "mcnemar_p", "mse", "mape", "mpeir", "max_abs", "cosine", "sqnr_db", "top1_match")


@dataclass(frozen=True)
class _Figure:
    model: str
    output: str | None
    metric: str
    value: float
    names: Sequence[str]
    """What a requirement may call it."""


def check_gates(
    requirements: Sequence[str], models: Mapping[str, Mapping[str, float]], comparisons: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """An entry for each figure that a requirement applies to. Raises `JobRefused` for one that applies to none."""
    figures, checks = list(_figures(models, comparisons)), []
    for text in requirements:
        if not (parts := _GATE.fullmatch(text)):
            raise JobRefused(
                f"--require {text!r} is not a metric, one of {' '.join(_RELATIONS)}, and a number; "
                "write rates as fractions, as in top1_drop<=0.01"
            )
        name, relation, bound = parts.groups()
        if not (named := [figure for figure in figures if name in figure.names]):
            raise JobRefused(f"--require {text!r}: {_unknown(name, figures, bool(comparisons))}")
        if relation.startswith("<") and float(bound) > 1 and is_rate(named[0].metric):
            raise JobRefused(f"--require {text!r} cannot be missed: rates are fractions, so one point is 0.01")
        for figure in named:
            subject = {"model": figure.model, "output": figure.output, "metric": figure.metric, "value": figure.value}
            checks.append({"require": text, **subject, "met": bool(_RELATIONS[relation](figure.value, float(bound)))})
    return checks


def _figures(models: Mapping[str, Mapping[str, float]], comparisons: Sequence[Mapping[str, Any]]) -> Iterator[_Figure]:
    for comparison in comparisons:
        model, output = comparison["candidate"], comparison["output"]
        for metric, value in comparison["metrics"].items():
            names = [prefix + metric for prefix in ("", f"{model}.", f"{output}.", f"{model}.{output}.")]
            yield _Figure(model, output, metric, value, names)
    compared = {metric for comparison in comparisons for metric in comparison["metrics"]}
    baselines = {comparison["baseline"] for comparison in comparisons}
    for model, metrics in models.items():
        for metric, value in metrics.items():
            # A regression has a `mae` against the labels, and a comparison one against the baseline.
            own = [f"label.{metric}"] if metric in compared else [metric, f"label.{metric}"]
            names = [f"{model}.{name}" for name in own] + ([] if model in baselines else own)
            yield _Figure(model, None, metric, value, names)


def _unknown(name: str, figures: Sequence[_Figure], is_comparison: bool) -> str:
    if name in _COMPARISON_METRICS and not is_comparison:
        return f"{name} needs a second model; use `compare`"
    metrics = list(dict.fromkeys(figure.metric for figure in figures))
    if name in _LABEL_METRICS and not set(metrics) & set(_LABEL_METRICS):
        return f"{name} needs labels; give --label"
    nearest = difflib.get_close_matches(name, [each for figure in figures for each in figure.names], n=1)
    hint = f" (the nearest is {nearest[0]})" if nearest else ""
    plain = (metric for metric in metrics if not metric.endswith(("_low", "_high")))
    return f"this job has no metric {name!r}{hint}; it has {', '.join(plain)}"
