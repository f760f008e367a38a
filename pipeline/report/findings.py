"""The verdict in sentences."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.measures.metrics import Metric
from pipeline.report.layer_names import layer_name
from pipeline.report.wording import (
    Wording,
    as_number,
    counted,
    first_name,
    percent,
    rate_title,
    sentence_case,
    shortened,
)

Tone = Literal["good", "bad", "warn", "plain"]

_SMALL_LOSS = 0.05
"""Of the baseline's figure."""
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "worse": ("bad", "{} is significantly worse than {}"),
    "better": ("good", "{} is significantly better than {}"),
    "no significant difference": ("good", "{} shows no significant loss against {}"),
    "identical": ("good", "{} gives the same outputs as {}"),
    "inconclusive": ("bad", "The comparison of {} with {} is inconclusive: nothing can be concluded"),
    "different": ("plain", "{} differs from {}"),
}


@dataclass(frozen=True)
class Finding:
    tone: Tone
    headline: str
    details: list[str]


def findings(summary: Mapping[str, Any]) -> list[Finding]:
    """One for each candidate, or one for a run's model."""
    if not summary["rows"]["ok"]:
        return [Finding("bad", "No row could be run", ["errors/ has the reasons."])]
    if not summary["comparisons"]:
        return [_of_run(summary)]
    candidates = dict.fromkeys(comparison["candidate"] for comparison in summary["comparisons"])
    return [_of_candidate(summary, candidate) for candidate in candidates]


def requirement_line(check: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    """The value is given as the requirement writes it: a rate as a fraction."""
    several = len({comparison["output"] for comparison in summary["comparisons"]}) > 1
    where = f" on {check['output']}" if several and check["output"] else ""
    return f"{check['require']}: {check['model']} has {as_number(check['value']):.6g}{where}" + (
        f", but {check['why']}" if "why" in check else ""
    )


def _of_run(summary: Mapping[str, Any]) -> Finding:
    (model,), rows = summary["models"], counted(summary["rows"]["ok"], "row")
    if (words := Wording(summary)).headline is None:
        return Finding("plain", f"{model['name']} ran on {rows}", [])
    key, metrics = words.headline.key, model["metrics"]
    between = words.interval(key, metrics)
    headline = f"{model['name']}: {words.title(key)} {words.figure(key, metrics[key])}"
    details = [*_doubts(summary, model["name"]), f"On {rows}" + (f"; 95% interval {between}." if between else ".")]
    return Finding("bad" if summary["doubts"] else "plain", headline, details)


def _doubts(summary: Mapping[str, Any], *models: str) -> list[str]:
    return [f"WARNING: {model} {summary['doubts'][model]}." for model in models if model in summary["doubts"]]


def _of_candidate(summary: Mapping[str, Any], candidate: str) -> Finding:
    comparisons = [each for each in summary["comparisons"] if each["candidate"] == candidate]
    words, differing = Wording(summary), [each for each in comparisons if each["verdict"] != "identical"]
    judged = [each for each in comparisons if each["output"] == summary.get("task", {}).get("output")]
    # A labelled output that is identical does not speak for the others.
    tone, headline = _VERDICTS[
        ([each for each in judged if each in differing] or differing or comparisons)[0]["verdict"]
    ]
    details = _doubts(summary, comparisons[0]["baseline"], candidate)
    for each in judged:
        if words.headline and each["verdict"] == "no significant difference":
            possible, key = as_number(each["metrics"][words.headline.change.ends[1]]), words.headline.key
            details.append(f"A loss of up to {words.figure(words.headline.change.key, possible)} is still possible.")
            before = as_number(next(m for m in summary["models"] if m["name"] == each["baseline"])["metrics"][key])
            if possible > _SMALL_LOSS * abs(before):
                tone, headline = "warn", headline + ", but the rows are too few to rule a large one out"
        for metric in (metric for metric in words.metrics.values() if metric.headline or metric.guards):
            details += _against_labels(summary, each, metric, words)
        details += _agreement(each, words)
        details += _lost_classes(summary, each) + _quoted(summary, each, words)
    named = len(comparisons) > 1
    details += [
        _distance(each, words, named=named)
        for each in differing
        if (each["metrics"].keys() & {"sqnr_db", "top1_match"} or not judged)
        and not (each in judged and summary["task"].get("quoted"))
    ]
    has_more_nan = any(
        each["metrics"].get("candidate_nan_count", 0) > each["metrics"].get("baseline_nan_count", 0)
        for each in comparisons
    )
    if has_more_nan or candidate in summary["doubts"]:
        tone = "bad"
    for study in summary.get("layers", []):
        if study["candidate"] == candidate and study["worst"]:
            layer = study["worst"][0]
            details.append(
                f"The layer with the most error of its own is operator {layer['node']}, {layer['op']} "
                f"({layer_name(layer['name'])}), at {words.figure('sqnr_db', layer['own_sqnr_db'])}."
            )
    return Finding(tone, headline.format(candidate, comparisons[0]["baseline"]), details)


def _against_labels(
    summary: Mapping[str, Any], comparison: Mapping[str, Any], metric: Metric, words: Wording
) -> Iterator[str]:
    models = {model["name"]: model["metrics"] for model in summary["models"]}
    key, change, metrics = metric.key, metric.change.key, comparison["metrics"]
    if all(math.isnan(as_number(models[comparison[side]].get(key))) for side in ("baseline", "candidate")):
        return
    before, after = (words.figure(key, models[comparison[side]][key]) for side in ("baseline", "candidate"))
    direction, ends = (
        "drop" if metric.better == "higher" else "rise",
        [metrics.get(change + end) for end in ("_low", "", "_high")],
    )
    if as_number(metrics[change]) < 0:
        direction = "rise" if direction == "drop" else "drop"
        ends = [None if end is None else -as_number(end) for end in reversed(ends)]
    between = words.interval(change, {f"{change}_low": ends[0], f"{change}_high": ends[2]})
    yield (
        f"{sentence_case(words.title(key))} goes from {before} to {after}: "
        f"a {direction} of {words.figure(change, ends[1])}{f' (95% interval {between})' if between else ''}."
    )
    if metric.interval == "wilson":
        yield (
            f"Of {counted(summary['rows']['ok'], 'row')}, {metrics['lost']:,} became wrong and {metrics['gained']:,} "
            f"became right; McNemar's p is {words.figure('mcnemar_p', metrics['mcnemar_p'])}."
        )


def _agreement(comparison: Mapping[str, Any], words: Wording) -> list[str]:
    metrics = [words.metrics[key] for key in comparison["metrics"] if words.metrics[key].agrees_in]
    figures = [
        f"{each.title.removesuffix(' against the baseline')} {words.figure(each.key, comparison['metrics'][each.key])}"
        for each in metrics
    ]
    return [f"With the baseline's predictions as labels: {', '.join(figures)}."] if figures else []


def _quoted(summary: Mapping[str, Any], comparison: Mapping[str, Any], words: Wording) -> list[str]:
    metrics = comparison["metrics"] if comparison["verdict"] != "identical" else {}
    keys = [key for key in summary["task"].get("quoted", ()) if key in metrics]
    figures = ", ".join(f"{words.title(key)} {words.figure(key, metrics[key])}" for key in keys)
    return [f"Against the baseline: {figures}."] if keys else []


def _lost_classes(summary: Mapping[str, Any], comparison: Mapping[str, Any]) -> list[str]:
    named = [
        f"{shortened(first_name(each['name'] or str(each['class'])), 30)} "
        f"({percent(each['baseline'])} to {percent(each['candidate'])})"
        for each in comparison.get("classes_lost", [])
    ]
    return (
        [f"The classes that lost most {rate_title(summary['task']['class_rates'][0])}: {', '.join(named)}."]
        if named
        else []
    )


def _distance(comparison: Mapping[str, Any], words: Wording, *, named: bool) -> str:
    metrics, parts = comparison["metrics"], []
    if "sqnr_db" in metrics:
        parts += [f"{words.title(key)} {words.figure(key, metrics[key])}" for key in ("sqnr_db", "max_abs")]
    if comparison["names_a_class"]:
        parts.append(f"the same class in {percent(metrics['top1_match'])} of rows")
    elif "top1_match" in metrics and comparison.get("by_token"):
        parts.append(f"the same likeliest token at {percent(metrics['top1_match'])} of the places, padding included")
    else:
        parts.append(f"identical in {percent(metrics['identical'])} of rows")
    return f"{'Output ' + comparison['output'] if named else 'Outputs'}: {', '.join(parts)}."
