"""From a tally to each model's figures, and to each candidate's comparisons with the baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.conclusion.stored import AllStatistics
from pipeline.errors import JobRefused
from pipeline.measuring.differences import Difference, DifferenceTally
from pipeline.measuring.scoring import ScoreTally
from pipeline.measuring.tally import Measures, SliceTally
from pipeline.metrics.accumulators import Keyed
from pipeline.metrics.estimates import Change, Estimate, Mean, Rate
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


def judge(measures: Measures, tally: SliceTally, statistics: AllStatistics | None, *, draw: bool = True) -> Judged:
    """Without `draw` there is no bootstrap. Without `statistics`, the metrics that need them are NaN."""
    baseline, *candidates = measures.models
    task = _estimates(
        measures.task_metrics.metrics, measures.models, tally.task, statistics, draw and measures.has_labels
    )
    user = _estimates(measures.user_metrics.metrics, measures.models, tally.user, None, False)
    models = {name: _own_figures(measures.task_metrics.metrics, task[name]) for name in measures.models}
    for name, figures in models.items():
        add_figures(figures, _own_figures(measures.user_metrics.metrics, user[name]))

    comparisons: list[Comparison] = []
    for name in candidates:
        by_output = {}
        if measures.task and measures.compares_predictions:  # the task's comes first, whatever outputs pair
            by_output[measures.task.output] = Comparison(baseline=baseline, candidate=name, output=measures.task.output)
        for difference in measures.differences:
            if difference.candidate == name:
                by_output[difference.output] = _of_difference(baseline, difference, tally.of_difference(difference))
        output = measures.task.output if measures.task else next(iter(by_output), "output")
        if measures.task_metrics.metrics or measures.user_metrics.metrics:
            judged = by_output.setdefault(output, Comparison(baseline=baseline, candidate=name, output=output))
            changes = _changes(measures.task_metrics.metrics, task[baseline], task[name])
            judged.verdict = _verdict(changes)
            judged.metrics |= _change_figures(changes) | _relative_figures(measures, name, task[name], statistics)
            add_figures(
                judged.metrics, _change_figures(_changes(measures.user_metrics.metrics, user[baseline], user[name]))
            )
        comparisons += by_output.values()
    return Judged(models, comparisons)


def _estimates(
    metrics: Sequence[Metric],
    models: Sequence[str],
    tallies: Keyed[ScoreTally],
    statistics: AllStatistics | None,
    draw: bool,
) -> dict[str, dict[str, Estimate]]:
    """By model and by the metric's key."""
    found = {}
    for model in models:
        tally = tallies[model]
        estimates = {metric.agrees_in or metric.key: Estimate(math.nan) for metric in metrics}
        if statistics:
            estimates |= statistics.models[model].estimates(statistics.draws if draw else None)
        # The totals are summed without rounding, so their value is the one to show.
        for key, value in tally.totals.figures().items():
            estimates[key] = replace(estimates.get(key, Estimate(value)), value=value)
        for metric in metrics:
            if metric.column:
                scores = tally.means[metric.key]
                kind = Rate if metric.interval == "wilson" else Mean
                estimates[metric.key] = kind(scores.mean, scores, tally.losses[metric.key])
        found[model] = estimates
    return found


def _own_figures(metrics: Sequence[Metric], estimates: Mapping[str, Estimate]) -> Figures:
    figures: Figures = {}
    for metric in metrics:
        if not metric.relative:
            estimate = estimates[metric.key]
            figures |= metric.with_interval(estimate.value, estimate.interval(metric) if metric.interval else None)
    return figures


def _changes(
    metrics: Sequence[Metric], baseline: Mapping[str, Estimate], candidate: Mapping[str, Estimate]
) -> dict[Metric, Change]:
    changing = (metric for metric in metrics if not metric.relative and metric.unit != "count")
    return {metric: candidate[metric.key].change_from(baseline[metric.key], metric) for metric in changing}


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
    """By the headline. Without an interval, nothing can be said but that the outputs differ."""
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
        names_a_class=meaning.head is not None,
        by_token=meaning.by_token or None,
        row_mae=HistogramSummary.of(tally.histogram) if meaning.has_amounts else HistogramSummary(),
    )


def add_figures(figures: Figures, more: Figures) -> None:
    if clash := sorted(figures.keys() & more.keys()):
        raise JobRefused(f"--metric: this job has a metric {clash[0]} already; give your function another name")
    figures |= more
