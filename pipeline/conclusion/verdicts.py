"""Settles each comparison's final verdict, which other findings may overrule, and names the classes that lost most."""

import math

import pyarrow as pa

from pipeline.metrics.metric import headline_of
from pipeline.results.summary import Comparison, LostClass, Summary

_CLASSES_NAMED = 5
_LEAST_EQUIVALENT_DECIBELS = 80
"""Over all rows. Each row's own test allows a fixed error, which would hide any change in very small outputs."""


def settle_verdicts(summary: Summary, *, as_one: bool) -> None:
    """Sets the final verdicts. With `as_one`, the verdict for the task's output speaks for all of a model's outputs."""
    for comparison in summary.comparisons:
        is_judged = summary.is_judged(comparison)
        is_significant = comparison.verdict in ("worse", "better")
        # A prediction may follow from other outputs too.
        is_on_all = (as_one and is_judged) or is_significant
        covered = summary.comparisons_of(comparison.candidate) if is_on_all else [comparison]
        # Predictions can differ though the outputs do not, where each model has a decoder of its own.
        if not (as_one and is_significant):
            if all(other.metrics.get("identical") == 1 for other in covered):
                comparison.verdict = "identical"
            elif all(map(_differs_by_rounding, covered)):
                comparison.verdict = "equivalent"
        if comparison.baseline in summary.doubts and (is_judged or not summary.task or not summary.rows.ok):
            comparison.verdict = "inconclusive"
        if summary.model_named(comparison.candidate).broken:
            comparison.verdict = "broken"


def _differs_by_rounding(comparison: Comparison) -> bool:
    figures = comparison.metrics | comparison.meaningless
    return figures.get("equivalent") == 1 and figures.get("sqnr_db", math.inf) >= _LEAST_EQUIVALENT_DECIBELS


def name_lost_classes(summary: Summary, classes: pa.Table) -> None:
    """Lists the classes whose rate fell most. If the headline is a mean over rows, those that lost the most rows."""
    if not summary.task or not summary.task.class_rates:
        return
    rate = summary.task.class_rates[0]
    headline = headline_of(summary.definitions)
    by_rows = bool(headline and headline.column)
    rows = classes.select(["model", "class", "name", "support", rate]).to_pylist()
    for comparison in filter(summary.is_judged, summary.comparisons):
        after = {row["class"]: row[rate] or 0.0 for row in rows if row["model"] == comparison.candidate}
        lost = [
            LostClass(index=row["class"], name=row["name"], support=row["support"], baseline=row[rate], candidate=now)
            for row in rows
            if row["model"] == comparison.baseline and (now := after.get(row["class"], 0.0)) < (row[rate] or 0)
        ]
        lost.sort(key=lambda entry: (entry.candidate - entry.baseline) * (entry.support if by_rows else 1))
        comparison.classes_lost = lost[:_CLASSES_NAMED]
