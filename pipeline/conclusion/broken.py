"""Marks the models that are clearly faulty, so that they pass no gate however good their figures look."""

from collections.abc import Iterator

from pipeline.measuring.differences import Difference, DifferenceTally
from pipeline.measuring.tally import Measures, Tally
from pipeline.metrics.metric import Metric
from pipeline.results.summary import Comparison, ModelSummary, Summary

_FEWEST_CHANGED_ROWS = 5
"""A candidate that gives one answer to everything is broken only if the baseline answers so many rows otherwise."""
_CLOSE_DECIBELS = 10
_LOST_DECIBELS = 3
"""Zeros in place of a tensor have 0 dB."""
_LEAST_LIKENESS = 0.5
"""The least likeness to the baseline: a cosine, a correlation, or a share of rows with the same class."""


def mark_broken_models(summary: Summary, measures: Measures, tally: Tally) -> None:
    """A model may come with `broken` already set, for what was found while it was planned or run."""
    judged = summary.models
    if len(summary.models) > 1:
        baseline, *judged = summary.models
        if baseline.broken and not baseline.departures:  # a baseline only has to be right here, not on its target
            summary.doubts.setdefault(baseline.name, baseline.broken)
        baseline.broken = None
    for model in judged:
        if model.departures:
            model.broken = f"does not run rightly on its target, {model.target}: {model.departures[0]}"
        elif model is not summary.models[0]:
            model.broken = model.broken or next(_faults_of_candidate(summary, model, measures, tally), None)


def _faults_of_candidate(summary: Summary, model: ModelSummary, measures: Measures, tally: Tally) -> Iterator[str]:
    baseline = summary.models[0]
    for key, kind in (("nan_count", "NaN"), ("inf_count", "infinite")):
        if model.metrics[key] > baseline.metrics[key]:
            yield f"gives {model.metrics[key]:,} {kind} values, and the baseline {baseline.metrics[key]:,}"
    if baseline.name in summary.doubts:
        return
    if model.name in summary.doubts:
        yield summary.doubts[model.name]
    comparisons = {comparison.output: comparison for comparison in summary.comparisons_of(model.name)}
    for difference in measures.differences:
        if difference.candidate == model.name:
            comparison = comparisons[difference.output]
            # Where a task measures the output, two good models may well give it in unlike ways.
            is_measured = measures.compares_predictions or (
                summary.is_judged(comparison) and measures.task_metrics.metrics
            )
            if not is_measured and (fault := _fault_of_output(difference, tally.of_difference(difference), comparison)):
                yield fault
    for comparison in comparisons.values():
        agreements = [metric for metric in measures.task_metrics.metrics if metric.agrees_in]
        if agreements and all(_is_nothing(metric, comparison.metrics.get(metric.key)) for metric in agreements):
            yield "predicts nothing of what the baseline predicts"


def _is_nothing(agreement: Metric, value: float | None) -> bool:
    """Whether the value means no agreement at all: a share of 0 that is right, or a share of 1 or more errors."""
    return value is not None and (value == 0 if agreement.better == "higher" else value >= 1)


def _fault_of_output(difference: Difference, counted: DifferenceTally, comparison: Comparison) -> str | None:
    figures = comparison.metrics
    rows = counted.rows.value
    name = difference.output
    if rows and figures["shape_mismatches"] == rows:
        return f"gives {name!r} in another shape than the baseline's in every row"
    likeness = counted.likeness
    changed = rows - round(figures.get("top1_match", 1) * rows) if comparison.names_a_class else 0
    has_one_class = counted.candidate_classes.is_constant and not counted.baseline_classes.is_constant
    is_close = not difference.meaning.has_amounts or not figures.get("sqnr_db", _CLOSE_DECIBELS) < _CLOSE_DECIBELS
    has_one_value = likeness.is_candidate_constant and rows >= _FEWEST_CHANGED_ROWS and not is_close
    if (has_one_class and changed >= _FEWEST_CHANGED_ROWS) or has_one_value:
        return f"gives one answer in {name!r} to all {rows:,} rows, and the baseline does not"
    if is_close and difference.meaning.has_amounts and figures.get("part_sqnr_db", _LOST_DECIBELS) < _LOST_DECIBELS:
        return (
            f"loses one of the parts that {name!r} is joined from: that has {figures['part_sqnr_db']:.1f} dB, "
            f"though the whole has {figures['sqnr_db']:.1f}"
        )
    if is_close or (difference.meaning.head and figures["top1_match"] >= _LEAST_LIKENESS):
        return None
    points_elsewhere = figures["sqnr_db"] <= 0 and figures["cosine"] < _LEAST_LIKENESS
    if points_elsewhere or likeness.highest_correlation() < _LEAST_LIKENESS:
        return f"gives values of {name!r} that bear no likeness to the baseline's ({figures['sqnr_db']:.1f} dB)"
    return None
