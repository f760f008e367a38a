"""Computes each model's figures from a tally, and compares each candidate with the baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pipeline.conclusion.stored import AllStatistics
from pipeline.errors import JobRefused
from pipeline.measuring.differences import Difference, DifferenceTally
from pipeline.measuring.scoring import ScoreTally
from pipeline.measuring.tally import Measures, SliceTally
from pipeline.metrics.dependence import Dependence
from pipeline.metrics.estimates import Change, Estimate, Mean, Rate
from pipeline.metrics.intervals import SIGNIFICANCE
from pipeline.metrics.metric import Figures, Metric, headline_of
from pipeline.results.summary import Comparison, HistogramSummary, Verdict

METRICS = (
    Metric("lost", "rows that became wrong", "count", change_of="top1"),
    Metric("gained", "rows that became right", "count", change_of="top1"),
    Metric("mcnemar_p", "McNemar's p", "chance", change_of="top1"),
)


@dataclass(frozen=True)
class Judged:
    """The figures of all rows, or of one slice."""

    models: dict[str, Figures]
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Estimates:
    """Every model's estimates, by the metric's key. They can be judged at any level of confidence."""

    measures: Measures
    tally: SliceTally
    task: dict[str, dict[str, Estimate]]
    user: dict[str, dict[str, Estimate]]
    relative: dict[str, Figures]
    """Each candidate's figures against the baseline's predictions."""


def estimate(
    measures: Measures,
    tally: SliceTally,
    statistics: AllStatistics | None = None,
    dependence: Dependence | None = None,
    *,
    draw: bool = True,
) -> Estimates:
    """Estimates every metric.

    Without `draw` there is no bootstrap, and without `statistics` the metrics that need them are NaN.
    """
    dependence = dependence or Dependence()
    if statistics:
        statistics.draws.rows_per_unit = dependence.worst_effect(tally.rows.value)
    task = {}
    user = {}
    for model in measures.models:
        draws = statistics.draws if statistics and draw and measures.has_labels else None
        of_set = statistics.models[model].estimates(draws) if statistics else {}
        task[model] = _estimates(measures.task_metrics.metrics, model, tally.task[model], of_set, dependence)
        user[model] = _estimates(measures.user_metrics.metrics, model, tally.user[model], {}, dependence)
    relative = {name: _relative_figures(measures, name, task[name], statistics) for name in measures.models[1:]}
    return Estimates(measures, tally, task, user, relative)


def judge(estimates: Estimates, alpha: float = SIGNIFICANCE, *, slices: int = 1) -> Judged:
    """Judges the models, with intervals that miss the true value at the rate `alpha`.

    `alpha` also bounds the chance of any wrong verdict, over all the candidates and all the `slices` together.
    """
    measures = estimates.measures
    task = estimates.task
    user = estimates.user
    task_metrics = measures.task_metrics.metrics
    user_metrics = measures.user_metrics.metrics
    baseline, *candidates = measures.models
    models = {name: _own_figures(task_metrics, task[name], alpha) for name in measures.models}
    for name, figures in models.items():
        add_figures(figures, _own_figures(user_metrics, user[name], alpha))

    comparisons: list[Comparison] = []
    for name in candidates:
        by_output = {}
        if measures.task and measures.compares_predictions:  # the task's comes first, whatever outputs pair
            by_output[measures.task.output] = Comparison(baseline=baseline, candidate=name, output=measures.task.output)
        for difference in measures.differences:
            if difference.candidate == name:
                counted = estimates.tally.of_difference(difference)
                by_output[difference.output] = _of_difference(baseline, difference, counted)
        output = measures.task.output if measures.task else next(iter(by_output), "output")
        if task_metrics or user_metrics:
            judged = by_output.setdefault(output, Comparison(baseline=baseline, candidate=name, output=output))
            task_changes = partial(_changes, task_metrics, task[baseline], task[name])
            judged.verdict = _verdict(task_changes(alpha / (len(candidates) * slices)))
            judged.metrics |= _change_figures(task_changes(alpha)) | estimates.relative[name]
            add_figures(judged.metrics, _change_figures(_changes(user_metrics, user[baseline], user[name], alpha)))
        comparisons += by_output.values()
    return Judged(models, comparisons)


def _estimates(
    metrics: Sequence[Metric], model: str, tally: ScoreTally, of_set: Mapping[str, Estimate], dependence: Dependence
) -> dict[str, Estimate]:
    estimates = {metric.agrees_in or metric.key: Estimate(math.nan) for metric in metrics} | dict(of_set)
    # The totals are summed without rounding, so their value is the one to show.
    for key, value in tally.totals.figures().items():
        estimates[key] = replace(estimates.get(key, Estimate(value)), value=value)
    for metric in metrics:
        if metric.column:
            scores, losses = tally.means[metric.key], tally.losses[metric.key]
            effects = (
                dependence.effect((model, metric.key), scores),
                dependence.effect((model, metric.change.key), losses),
            )
            kind = Rate if metric.interval == "wilson" else Mean
            estimates[metric.key] = kind(scores.mean, scores, losses, *effects)
    return estimates


def _own_figures(metrics: Sequence[Metric], estimates: Mapping[str, Estimate], alpha: float) -> Figures:
    figures: Figures = {}
    for metric in metrics:
        if not metric.relative:
            estimated = estimates[metric.key]
            figures |= metric.with_interval(
                estimated.value, estimated.interval(metric, alpha) if metric.interval else None
            )
    return figures


def _changes(
    metrics: Sequence[Metric], baseline: Mapping[str, Estimate], candidate: Mapping[str, Estimate], alpha: float
) -> dict[Metric, Change]:
    changing = (metric for metric in metrics if not metric.relative and metric.unit != "count")
    return {metric: candidate[metric.key].change_from(baseline[metric.key], metric, alpha) for metric in changing}


def _change_figures(changes: Mapping[Metric, Change]) -> Figures:
    figures: Figures = {}
    for metric, change in changes.items():
        figures |= metric.change.with_interval(change.loss, change.interval) | change.test
    return figures


def _relative_figures(
    measures: Measures, candidate: str, estimates: Mapping[str, Estimate], statistics: AllStatistics | None
) -> Figures:
    against = statistics.models[candidate].against(statistics.models[measures.models[0]]) if statistics else {}
    return {
        metric.key: against.get(metric.key, estimates[metric.agrees_in or metric.key].value)
        for metric in measures.task_metrics.metrics
        if metric.relative
    }


def _verdict(changes: Mapping[Metric, Change]) -> Verdict:
    """The verdict that the headline's change gives. Without an interval, it can only say that the outputs differ."""
    if any(metric.guards and change.significant_sign > 0 for metric, change in changes.items()):
        return "worse"
    if (headline := headline_of(changes)) is None or not changes[headline].has_interval:
        return "different"
    sign = changes[headline].significant_sign
    return "worse" if sign > 0 else "better" if sign < 0 else "no significant difference"


def _of_difference(baseline: str, difference: Difference, tally: DifferenceTally) -> Comparison:
    figures = difference.figures(tally)
    meaning = difference.meaning
    return Comparison(
        baseline=baseline,
        candidate=difference.candidate,
        output=difference.output,
        metrics={key: value for key, value in figures.items() if difference.means_something(key)},
        meaningless={key: value for key, value in figures.items() if not difference.means_something(key)},
        names_a_class=meaning.names_a_class,
        by_token=meaning.by_token or None,
        row_mae=HistogramSummary.of(tally.histogram) if meaning.has_amounts else HistogramSummary(),
    )


def add_figures(figures: Figures, more: Figures) -> None:
    if clash := sorted(figures.keys() & more.keys()):
        raise JobRefused(f"--metric: this job has a metric {clash[0]} already; give your function another name")
    figures |= more
