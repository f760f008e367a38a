"""What the terminal, the page and `summary.md` say of a quantization."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pipeline.report.charts import Scale
from pipeline.report.wording import Wording, as_number, counted, number

_QUALITY_KEYS = ("kl", "sqnr_db", "top1_match", "identical")


def outcome_lines(made: Mapping[str, Any]) -> list[str]:
    rows, precisions = made["rows"], Counter(layer["precision"] for layer in made["layers"])
    layers = ", ".join(f"{counted(count, 'layer')} in {name}" for name, count in precisions.most_common())
    lines = [f"{made['bytes']:,} bytes, {made['bytes'] / made['float_bytes']:.1%} of the float model's: {layers}"]
    if rows["calibration"]:
        uses = [f"Calibrated on {counted(rows['calibration'], 'row')}"]
        uses += [f"searched on {rows['search']:,}"] * bool(rows["search"])
        lines.append(", ".join(uses + [f"compared on {counted(rows['proof'], 'other')}"] * bool(rows["proof"])))
    return lines + [f"NOT MET: {sentence}" for sentence in made["unmet"]]


def section(summary: Mapping[str, Any]) -> dict[str, Any] | None:
    if (made := summary.get("quantization")) is None:
        return None
    words, judged = Wording(summary), summary.get("task", {}).get("output")
    proof = min(summary["comparisons"], key=lambda each: each["output"] != judged)["metrics"]
    change = [words.headline.change.key] if words.headline else []
    keys = [key for key in (*_QUALITY_KEYS[:-1], *change) if key in proof] or ["identical"]
    sizes = [
        *(each | {"rows": "search"} for each in made["candidates"]),
        {"bytes": made["bytes"], "metrics": proof, "met": all(x["met"] for x in summary["requirements"])}
        | {"chosen": True, "rows": "proof"},
    ]
    return {"lines": outcome_lines(made), "keys": keys, "sizes": sizes, "plot": _plot(sizes, keys[0], words)}


def _plot(sizes: list[dict[str, Any]], key: str, words: Wording) -> dict[str, Any] | None:
    known = [(each, value) for each in sizes if math.isfinite(value := as_number(each["metrics"].get(key)))]
    if len(known) < 3:
        return None
    across, up = Scale.around([each["bytes"] for each, _ in known]), Scale.around([value for _, value in known])
    return {
        "points": [each | {"x": across(each["bytes"]), "y": up(value)} for each, value in known],
        "x_ticks": [(across(tick), number(round(tick))) for tick in across.ticks],
        "y_ticks": [(up(tick), words.tick_label(key, tick)) for tick in up.ticks],
    }
