"""A profile for people: its sentences and tables, its page, and a trace for Perfetto."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pipeline.report.charts import Scale
from pipeline.report.layer_names import layer_name
from pipeline.report.page import template
from pipeline.report.tables import Table
from pipeline.report.wording import counted, file_size, short_time
from pipeline.results.profile import ModelProfile, OperatorProfile, Profile

PAGE = "profile.html"
TRACE = "profile.trace.json"
_REASONS_SHOWN = 3
_PEAKS_SHOWN = 4


def time_text(timed: ModelProfile | OperatorProfile) -> str:
    if timed.seconds is None or timed.seconds_low is None or timed.seconds_high is None:
        return "-"
    return f"{short_time(timed.seconds)} ± {short_time((timed.seconds_high - timed.seconds_low) / 2, digits=1)}"


def ratio_text(model: ModelProfile) -> str:
    return f"{model.latency_ratio:.2f} times ({model.latency_ratio_low:.2f} to {model.latency_ratio_high:.2f})"


def sentences(model: ModelProfile, first: ModelProfile) -> Iterator[str]:
    yield f"Size: {file_size(model.bytes)}, {counted(model.parameters, 'parameter')}, {model.macs:,} multiply-adds"
    yield from (f"WARNING: it does not run rightly on {model.target}: {departure}" for departure in model.departures)
    if model.timed_on:
        yield f"Time: {time_text(model)} on {model.timed_on}"
    if model.latency_ratio:
        yield f"It takes {ratio_text(model)} the time of {first.name}"
    peaks = ", ".join(map(str, model.peak_operators[:_PEAKS_SHOWN])) + ", ..." * bool(
        model.peak_operators[_PEAKS_SHOWN:]
    )
    yield f"Tensors need up to {model.peak_bytes:,} bytes at once, at operator {peaks}"
    if model.arena_head_bytes is not None:
        whole = f"{model.arena_bytes:,} in all with 64-bit pointers" if model.arena_bytes else "the tail comes on top"
        yield f"Arena: {model.arena_head_bytes:,} bytes for tensors and scratch; {whole}"
    if model.resolver:
        yield f"The resolver needs {len(model.resolver)}: {' '.join(model.resolver)}"
    if model.oldest_runtime:
        yield f"Oldest runtime that loads it: {model.oldest_runtime}"
    reasons = Counter(operator.why_slow for operator in model.operators if operator.why_slow)
    if model.fast_path:
        fast = len(model.operators) - reasons.total()
        yield f"{fast:,} of {len(model.operators):,} operators run on {model.fast_path}"
    yield from (f"  {count:,} not: {reason}" for reason, count in reasons.most_common(_REASONS_SHOWN))
    if model.operators_over_whole:
        yield f"Operators were timed alone, and add up to {model.operators_over_whole:.0%} of the model's time"


def operator_table(model: ModelProfile, most: int) -> Table:
    """The slowest first, or without times those with the most multiply-adds."""
    total = sum(operator.seconds or 0 for operator in model.operators)
    chosen = sorted(model.operators, key=lambda operator: (-(operator.seconds or 0), -operator.macs))[:most]
    rows = [
        [
            f"{operator.subgraph}:{operator.node}".removeprefix("0:"),
            operator.op,
            time_text(operator),
            f"{operator.seconds / total:.0%}" if total and operator.seconds is not None else "-",
            f"{operator.macs:,}",
            f"{operator.weight_bytes:,}",
            f"{operator.live_bytes:,}",
            {True: "yes", False: "no", None: "-"}[operator.fast_path],
        ]
        for operator in chosen
    ]
    header = ["node", "op", "time", "share", "multiply-adds", "weight bytes", "live bytes", "fast"]
    return Table("Slowest operators" if total else "Largest operators", header, rows)


def profile_page(profile: Profile) -> str:
    sections = [
        {
            "model": model,
            "sentences": list(sentences(model, profile.models[0])),
            "memory": _along_the_graph(model, [operator.live_bytes / 1e3 for operator in model.operators]),
            "time": model.timed_on and _along_the_graph(model, [1e6 * (op.seconds or 0) for op in model.operators]),
            "kinds": _by_kind(model),
        }
        for model in profile.models
    ]
    return template("profile.html").render(profile=profile, sections=sections, time_text=time_text)


def _along_the_graph(model: ModelProfile, values: list[float]) -> dict[str, Any]:
    height = Scale.around([0, *values])
    width = 100 / max(len(values), 1)
    step = max(1, round(len(values) / 8))
    return {
        "bars": [
            {"x": round(at * width, 3), "width": round(width, 3), "height": height(value), "operator": operator}
            for at, (operator, value) in enumerate(zip(model.operators, values))
        ],
        "x_ticks": [((at + 0.5) * width, model.operators[at].node) for at in range(0, len(values), step)],
        "y_ticks": [(height(tick), f"{tick:,g}") for tick in height.ticks],
    }


def _by_kind(model: ModelProfile) -> list[dict[str, Any]]:
    seconds: dict[str, float] = {}
    for operator in model.operators:
        seconds[operator.op] = seconds.get(operator.op, 0) + (operator.seconds or 0)
    counts = Counter(operator.op for operator in model.operators)
    total = sum(seconds.values())
    return [
        {"op": op, "count": counts[op], "time": short_time(spent), "share": spent / total}
        for op, spent in sorted(seconds.items(), key=lambda item: -item[1])
        if total
    ]


def profile_trace(profile: Profile) -> dict[str, Any]:
    """The profile in Chrome's trace event format. Each model is a process, whose operators stand end to end."""
    events: list[dict[str, Any]] = []
    for process, model in enumerate(profile.models, 1):
        place = {"pid": process, "tid": process}
        events.append(place | {"ph": "M", "name": "process_name", "args": {"name": f"{model.name} on {model.target}"}})
        now = 0.0
        for operator in (operator for operator in model.operators if operator.seconds is not None):
            length = round(1e6 * (operator.seconds or 0), 3)
            details = operator.to_json() | {"name": layer_name(operator.name)}
            events.append(place | {"ph": "C", "name": "live", "ts": now, "args": {"bytes": operator.live_bytes}})
            events.append(place | {"ph": "X", "name": operator.op, "ts": now, "dur": length, "args": details})
            now = round(now + length + 0.001, 3)
    return {"otherData": {"circleval_profile": 1}, "traceEvents": events, "displayTimeUnit": "ns"}
