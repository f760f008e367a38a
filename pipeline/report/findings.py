"""Puts the verdict into sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from interpreter.errors import shortened
from pipeline.job.model_options import OWN_RUNTIME
from pipeline.metrics.metric import Metric
from pipeline.report.layer_names import layer_name
from pipeline.report.wording import (
    Wording,
    class_title,
    counted,
    file_size,
    percent,
    rate_title,
    sentence_case,
    short_time,
)
from pipeline.results.summary import Check, Comparison, ModelSummary, Summary, Verdict

Tone = Literal["good", "bad", "warn", "plain"]

_SMALL_LOSS = 0.05
"""The loss that counts as small, as a share of the baseline's figure."""
_VERDICTS: dict[Verdict, tuple[Tone, str]] = {
    "worse": ("bad", "{} is significantly worse than {}"),
    "better": ("good", "{} is significantly better than {}"),
    "no significant difference": ("good", "{} shows no significant loss against {}"),
    "identical": ("good", "{} gives the same outputs as {}"),
    "equivalent": ("good", "{} is equivalent to {}: their outputs differ by float rounding alone"),
    "inconclusive": ("bad", "The comparison of {} with {} is inconclusive: nothing can be concluded"),
    "broken": ("bad", "{} is broken, and cannot stand in for {}"),
    "different": ("plain", "{} differs from {}"),
}


@dataclass(frozen=True)
class Finding:
    model: str
    tone: Tone
    headline: str
    details: list[str]
    verdict: Verdict | None = None


def findings(summary: Summary) -> list[Finding]:
    """A finding for each candidate, or one for the model of a plain run."""
    if not summary.rows.ok:
        return [Finding(summary.models[0].name, "bad", "No row could be run", ["errors/ has the reasons."])]
    if not summary.comparisons:
        return [_of_run(summary)]
    candidates = dict.fromkeys(comparison.candidate for comparison in summary.comparisons)
    return [_of_candidate(summary, candidate) for candidate in candidates]


def targets_line(summary: Summary) -> str | None:
    """A sentence that says which target's arithmetic the figures follow."""
    targets = {model.name: model.target for model in summary.models if model.target}
    if len(distinct := set(targets.values())) <= 1:
        return f"Target: {distinct.pop()}" if distinct else None
    return "Targets: " + ", ".join(f"{target} for {name}" for name, target in targets.items())


def requirement_line(check: Check, summary: Summary | None = None) -> str:
    """The value is given as the requirement writes it: a rate as a fraction."""
    has_several_outputs = summary and len({comparison.output for comparison in summary.comparisons}) > 1
    value = str(check.value) if isinstance(check.value, int) else f"{check.value:.6g}"
    where = f" on {check.output}" if has_several_outputs and check.output else ""
    return f"{check.require}: {check.model} has {value}{where}" + (f", but {check.why}" if check.why else "")


def _of_run(summary: Summary) -> Finding:
    model = summary.models[0]
    rows = counted(summary.rows.ok, "row")
    words = Wording(summary.definitions)
    if words.headline is None:
        return Finding(
            model.name, "bad" if model.broken else "plain", f"{model.name} ran on {rows}", _doubts(summary, model.name)
        )
    key = words.headline.key
    between = words.interval(key, model.metrics)
    headline = f"{model.name}: {words.title(key)} {words.figure(key, model.metrics[key])}"
    details = [*_doubts(summary, model.name), f"On {rows}" + (f"; 95% interval {between}." if between else ".")]
    return Finding(model.name, "bad" if summary.doubts or model.broken else "plain", headline, details)


def _doubts(summary: Summary, *models: str) -> list[str]:
    faults = {model: summary.model_named(model).broken or summary.doubts.get(model) for model in models}
    return [f"WARNING: {model} {fault}." for model, fault in faults.items() if fault]


def _of_candidate(summary: Summary, candidate: str) -> Finding:
    comparisons = summary.comparisons_of(candidate)
    baseline = comparisons[0].baseline
    words = Wording(summary.definitions)
    # An output that is identical, or nearly, does not speak for the others.
    leading = min(comparisons, key=lambda comparison: {"identical": 2, "equivalent": 1}.get(comparison.verdict, 0))
    tone, headline = _VERDICTS[leading.verdict]
    details = _doubts(summary, baseline, candidate)
    judged = comparisons[0] if summary.is_judged(comparisons[0]) else None
    if judged and words.headline and judged.verdict == "no significant difference":
        change = words.headline.change
        possible = judged.metrics[change.ends[1]]
        details.append(f"A loss of up to {words.figure(change.key, possible)} is still possible.")
        if possible > _SMALL_LOSS * abs(summary.model_named(baseline).metrics[words.headline.key]):
            tone = "warn"
            headline += ", but the rows are too few to rule a large one out"
    if judged:
        for metric in words.metrics.values():
            if metric.headline or metric.guards:
                details += _against_labels(summary, judged, metric, words)
        details += [*_agreement(judged, words), *_lost_classes(summary, judged), *_quoted(summary, judged, words)]
    for comparison in comparisons:
        has_distance = comparison.metrics.keys() & {"sqnr_db", "top1_match"} or not judged
        is_quoted = comparison is judged and summary.task and summary.task.quoted
        if comparison.verdict != "identical" and has_distance and not is_quoted:
            details.append(_distance(comparison, words, named=len(comparisons) > 1))
    details += [
        *_worst_layer(summary, candidate, words),
        *_cost(summary.model_named(baseline), summary.model_named(candidate)),
    ]
    return Finding(candidate, tone, headline.format(candidate, baseline), details, leading.verdict)


def _against_labels(summary: Summary, comparison: Comparison, metric: Metric, words: Wording) -> Iterator[str]:
    key = metric.key
    change = metric.change
    before, after = (
        summary.model_named(name).metrics.get(key, math.nan) for name in (comparison.baseline, comparison.candidate)
    )
    if math.isnan(before) and math.isnan(after):
        return
    figures = comparison.metrics
    loss = figures[change.key]
    ends = [figures.get(end, math.nan) for end in change.ends]
    has_fallen = (metric.better == "higher") != (loss < 0)
    between = words.interval(change.key, dict(zip(change.ends, [-end for end in reversed(ends)] if loss < 0 else ends)))
    yield (
        f"{sentence_case(words.title(key))} goes from {words.figure(key, before)} to {words.figure(key, after)}: "
        f"a {'drop' if has_fallen else 'rise'} of {words.figure(change.key, abs(loss))}"
        f"{f' (95% interval {between})' if between else ''}."
    )
    if metric.interval == "wilson":
        yield (
            f"Of {counted(summary.rows.ok, 'row')}, {figures['lost']:,} became wrong and {figures['gained']:,} "
            f"became right; McNemar's p is {words.figure('mcnemar_p', figures['mcnemar_p'])}."
        )


def _agreement(comparison: Comparison, words: Wording) -> Iterator[str]:
    figures = [
        f"{words.title(key).removesuffix(' against the baseline')} {words.figure(key, value)}"
        for key, value in comparison.metrics.items()
        if words.metrics[key].agrees_in
    ]
    if figures:
        yield f"With the baseline's predictions as labels: {', '.join(figures)}."


def _quoted(summary: Summary, comparison: Comparison, words: Wording) -> Iterator[str]:
    keys = [key for key in (summary.task.quoted if summary.task else ()) if key in comparison.metrics]
    if keys and comparison.verdict != "identical":
        figures = ", ".join(f"{words.title(key)} {words.figure(key, comparison.metrics[key])}" for key in keys)
        yield f"Against the baseline: {figures}."


def _lost_classes(summary: Summary, comparison: Comparison) -> Iterator[str]:
    if summary.task and comparison.classes_lost:
        named = ", ".join(
            f"{shortened(class_title(lost.index, lost.name), 30)} "
            f"({percent(lost.baseline)} to {percent(lost.candidate)})"
            for lost in comparison.classes_lost
        )
        yield f"The classes that lost most {rate_title(summary.task.class_rates[0])}: {named}."


def _distance(comparison: Comparison, words: Wording, *, named: bool) -> str:
    figures = comparison.metrics
    parts = [
        f"{words.title(key)} {words.figure(key, figures[key])}" for key in ("sqnr_db", "max_abs") if key in figures
    ]
    if comparison.names_a_class:
        parts.append(f"the same class in {percent(figures['top1_match'])} of rows")
    elif "top1_match" in figures and comparison.by_token:
        parts.append(f"the same likeliest token at {percent(figures['top1_match'])} of the places, padding included")
    else:
        parts.append(f"identical in {percent(figures.get('identical'))} of rows")
    return f"{'Output ' + comparison.output if named else 'Outputs'}: {', '.join(parts)}."


def _worst_layer(summary: Summary, candidate: str, words: Wording) -> Iterator[str]:
    for study in summary.layers or ():
        if study.candidate == candidate and study.worst:
            layer = study.worst[0]
            yield (
                f"The layer with the most error of its own is operator {layer.node}, {layer.op} "
                f"({layer_name(layer.name)}), at {words.figure('sqnr_db', layer.own_sqnr_db)}."
            )


def _cost(baseline: ModelSummary, candidate: ModelSummary) -> Iterator[str]:
    if baseline.bytes and candidate.bytes:
        yield f"The size goes from {file_size(baseline.bytes)} to {file_size(candidate.bytes)}."
    if ratio := candidate.metrics.get("latency_ratio"):
        yield f"On the runtime of {candidate.target} it takes {ratio:.2f} times the baseline's time."
    elif baseline.seconds_per_row and candidate.seconds_per_row:
        runtimes = dict.fromkeys([str(baseline.runtime), str(candidate.runtime)])
        remark = " (`circleval profile` has the target's)" if OWN_RUNTIME in runtimes else ""
        yield (
            f"On {' and '.join(runtimes)}, the time for a row goes from {short_time(baseline.seconds_per_row)} "
            f"to {short_time(candidate.seconds_per_row)}{remark}."
        )
