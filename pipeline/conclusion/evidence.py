"""Checks that a gate which is met rests on enough rows, and on models that can be trusted."""

import math
from collections.abc import Mapping

from pipeline.conclusion.gates import Gate
from pipeline.conclusion.judging import Judged
from pipeline.metrics.intervals import FEWEST_ROWS, SIGNIFICANCE
from pipeline.metrics.metric import Figures, Metric
from pipeline.results.summary import Check, Summary

ONE_SIDED = 2 * SIGNIFICANCE
"""An interval that misses so often has a one-sided 95% limit at each end."""
_TWICE_IN_DECIBELS = 10 * math.log10(2)


def require_evidence(summary: Summary, defined: Mapping[str, Metric], one_sided: Judged) -> None:
    """A bound on a metric that has an interval stays met only if the rows rule out twice what it allows."""
    for check in summary.requirements:
        gate = Gate.parse(check.require)
        metric = defined[check.metric]
        if is_of_unchanged_outputs(check, metric, summary):
            if gate.admits(0) and not check.met:
                check.why = "its outputs are the baseline's"
            check.met = gate.admits(0)
        elif check.met and gate.relation != "==" and (end := far_end(check, metric, one_sided)) is not None:
            _require_margin(check, end, _twice_allowed(gate, metric), summary.rows.ok)


def is_of_unchanged_outputs(check: Check, metric: Metric, summary: Summary) -> bool:
    """Whether it bounds a change that is 0, as no sample is needed to know."""
    verdicts = {comparison.verdict for comparison in summary.comparisons_of(check.model)}
    is_amount = metric.change_of is not None and metric.unit not in ("count", "chance")
    return is_amount and verdicts <= {"identical", "equivalent"}


def figures_of(check: Check, judged: Judged) -> Figures:
    if check.output is None:
        return judged.models[check.model]
    return next(
        comparison.metrics
        for comparison in judged.comparisons
        if (comparison.candidate, comparison.output) == (check.model, check.output)
    )


def far_end(check: Check, metric: Metric, judged: Judged) -> float | None:
    """The end of its interval that lies towards the bound. None if it never has one, and NaN for too few rows."""
    return figures_of(check, judged).get(metric.ends[Gate.parse(check.require).is_upper])


def _twice_allowed(gate: Gate, metric: Metric) -> float:
    """The value at which the loss or the error is twice that at the bound."""
    direction = 1 if gate.is_upper else -1
    if metric.unit == "decibels" and not metric.change_of:
        return gate.bound + direction * _TWICE_IN_DECIBELS
    if gate.is_upper or metric.change_of or gate.bound < 0:
        return gate.bound + direction * abs(gate.bound)
    is_a_share = metric.unit in ("rate", "cosine") or gate.bound < 1
    return 1 - 2 * (1 - gate.bound) if is_a_share else gate.bound / 2


def _require_margin(check: Check, end: float, limit: float, rows: int) -> None:
    room, spread = abs(limit - check.value), abs(end - check.value)
    if spread <= room:
        return
    check.met = False
    check.undecided = True
    if math.isnan(spread):
        check.why = f"an interval needs at least {FEWEST_ROWS} independent rows"
    elif not room or math.isinf(spread):
        check.why = f"the rows allow {end:.3g} too, and no number of them is sure to settle a bound without room"
    else:
        needed = max(rows + 1, math.ceil(rows * (spread / room) ** 2))
        step = 10 ** max(len(str(needed)) - 2, 0)
        check.rows_needed = math.ceil(needed / step) * step
        check.why = f"the rows do not rule out {limit:.3g}; about {check.rows_needed:,} rows would settle it"


def overrule_checks(summary: Summary, defined: Mapping[str, Metric]) -> None:
    """A broken model meets no gate. Nor does a change from a baseline that is in doubt, or a figure of no rows."""
    baseline = summary.models[0].name
    for check in summary.requirements:
        if fault := summary.model_named(check.model).broken:
            why = f"{check.model} {fault}"
        elif baseline in summary.doubts and (not summary.rows.ok or defined[check.metric].change_of):
            why = f"{baseline} {summary.doubts[baseline]}"
        else:
            continue
        check.met = False
        check.undecided = None
        check.rows_needed = None
        check.why = why
