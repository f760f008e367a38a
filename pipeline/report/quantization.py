"""The sentences and tables about a quantization, for the terminal, the page and `summary.md`."""

import math
from collections import Counter
from typing import Any

from pipeline.report.charts import Scale
from pipeline.report.wording import Wording, counted, number, short_time
from pipeline.results.summary import Quantization, Summary

_QUALITY_KEYS = ("kl", "sqnr_db", "top1_match")


def outcome_lines(made: Quantization) -> list[str]:
    precisions = Counter(layer.precision for layer in made.layers)
    layers = ", ".join(f"{counted(count, 'layer')} in {name}" for name, count in precisions.most_common())
    lines = [f"{made.bytes:,} bytes, {made.bytes / made.float_bytes:.1%} of the float model's: {layers}"]
    if made.timed_on and made.seconds and made.latency_ratio:
        lines.append(
            f"{short_time(made.seconds)} on {made.timed_on}, {made.latency_ratio:.2f} times the float model's time "
            f"({made.latency_ratio_low:.2f} to {made.latency_ratio_high:.2f}), on this machine"
        )
    elif made.timed_on and made.seconds:
        lines.append(f"{short_time(made.seconds)} on {made.timed_on}, on this machine")
    elif made.why_untimed:
        lines.append(f"Not timed: {made.why_untimed}")
    if made.oldest_runtime:
        lines.append(f"Oldest runtime that loads it: {made.oldest_runtime}")
    if made.rows.calibration:
        uses = [f"Calibrated on {counted(made.rows.calibration, 'row')}"]
        if made.rows.search:
            uses.append(f"searched on {made.rows.search:,}")
        if made.rows.proof:
            uses.append(f"compared on {counted(made.rows.proof, 'other')}")
        lines.append(", ".join(uses))
    if not made.rows.proof:
        lines.append("Unproven: its outputs were not compared with the float model's")
    if made.kept:
        lines.append(f"{made.kept} stays as it was, since this model missed a goal")
    if made.slower:
        lines.insert(0, f"SLOWER: {made.slower}")
    return lines + [f"NOT MET: {sentence}" for sentence in made.unmet]


def section(summary: Summary) -> dict[str, Any] | None:
    if (made := summary.quantization) is None:
        return None
    words = Wording(summary.definitions)
    proof = summary.comparisons_of(summary.comparisons[0].candidate)[0].metrics
    change = [words.headline.change.key] if words.headline else []
    keys = [key for key in (*_QUALITY_KEYS, *change) if key in proof] or ["identical"]
    sizes = [dict(candidate) | {"rows": "search"} for candidate in made.candidates]
    sizes.append(
        {"bytes": made.bytes, "metrics": proof, "met": summary.meets_requirements, "chosen": True, "rows": "proof"}
    )
    return {"lines": outcome_lines(made), "keys": keys, "sizes": sizes, "plot": _plot(sizes, keys[0], words)}


def _plot(sizes: list[dict[str, Any]], key: str, words: Wording) -> dict[str, Any] | None:
    known = [(size, value) for size in sizes if math.isfinite(value := size["metrics"].get(key, math.nan))]
    if len(known) < 3:
        return None
    across = Scale.around([size["bytes"] for size, _ in known])
    up = Scale.around([value for _, value in known])
    return {
        "points": [size | {"x": across(size["bytes"]), "y": up(value)} for size, value in known],
        "x_ticks": [(across(tick), number(round(tick))) for tick in across.ticks],
        "y_ticks": [(up(tick), words.tick_label(key, tick)) for tick in up.ticks],
    }
