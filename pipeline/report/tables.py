"""Tables of text that the terminal, the page and `summary.md` share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.report.wording import Wording, as_number, number

_SLICES_SHOWN = 12


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _ranked_by(summary: Mapping[str, Any], words: Wording) -> str | None:
    """The headline; without labels, the closest thing to it that the candidates have."""
    known = summary["comparisons"][0]["metrics"] if summary["comparisons"] else {}
    agreements = [key for key in known if words.metrics[key].agrees_in]
    return (
        words.headline.key
        if words.headline
        else next((key for key in (*agreements, "sqnr_db", "identical") if key in known), None)
    )


def ranking(summary: Mapping[str, Any]) -> Table | None:
    """Of several candidates: best first, with size and speed."""
    words, models = Wording(summary), summary["models"]
    if len(models) < 3 or (key := _ranked_by(summary, words)) is None:
        return None
    metric, judged = words.metrics[key], summary.get("task", {}).get("output")
    compared: dict[str, Any] = {}
    for each in sorted(summary["comparisons"], key=lambda each: each["output"] != judged):
        compared.setdefault(each["candidate"], each)
    change = metric.change.key if words.headline else None

    def value(model: Mapping[str, Any]) -> Any:
        return (
            model["metrics"][key]
            if change
            else compared.get(model["name"], {"metrics": {key: math.inf}})["metrics"].get(key)
        )

    def badness(model: Mapping[str, Any]) -> float:
        own = as_number(value(model))
        return math.inf if math.isnan(own) else -own if metric.better == "higher" else own

    rows = []
    for rank, model in enumerate(sorted(models, key=badness), 1):
        own, seconds = compared.get(model["name"]), model.get("seconds_per_row")
        row = [str(rank), model["name"], words.figure(key, value(model)) if own or change else "-"]
        if change:
            row += (
                [words.figure(change, own["metrics"][change]), words.interval(change, own["metrics"])]
                if own
                else ["-", "-"]
            )
        row += [
            own["verdict"] if own else "baseline",
            _size(model.get("bytes")),
            number(1e3 * seconds) if seconds else "-",
        ]
        rows.append(row)
    return Table(
        "Ranking",
        ["rank", "model", key, *([change, "95% interval"] if change else []), "verdict", "size", "ms a row"],
        rows,
    )


def _size(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:,.2f} MB" if size >= 1e5 else f"{size / 1e3:,.1f} kB"


def worst_slices(summary: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> Table | None:
    """Those that lost most against the baseline; in a run, those that score worst."""
    words = Wording(summary)
    if not groups or (key := _ranked_by(summary, words)) is None:
        return None
    is_change = bool(words.headline and summary["comparisons"])
    metric = words.metrics[key].change if is_change else words.metrics[key]
    known = [row for row in groups if not math.isnan(as_number(row.get(metric.key)))]
    known.sort(key=lambda row: row[metric.key] * (1 if metric.better == "higher" else -1))
    before = (
        {
            (row["column"], row["value"]): row.get(key)
            for row in groups
            if row["model"] == summary["comparisons"][0]["baseline"]
        }
        if is_change
        else {}
    )
    rows = [
        [row["column"], "(null)" if row["value"] is None else row["value"], row["model"], f"{row['rows']:,}"]
        + ([words.figure(key, before[row["column"], row["value"]]), words.figure(key, row[key])] if is_change else [])
        + [words.figure(metric.key, row[metric.key]), words.interval(metric.key, row)]
        for row in known[:_SLICES_SHOWN]
    ]
    header = [
        "column",
        "value",
        "model",
        "rows",
        *([f"baseline's {key}", key] if is_change else []),
        metric.key,
        "95% interval",
    ]
    return Table("Slices that lost most" if summary["comparisons"] else "Slices that score worst", header, rows)


def model_metrics(summary: Mapping[str, Any]) -> Table | None:
    words, models = Wording(summary), summary["models"]
    keys = words.shown_keys([model["metrics"] for model in models])
    rows = [
        [each["name"], *(words.figure(key, each["metrics"][key]) if key in each["metrics"] else "-" for key in keys)]
        for each in models
    ]
    return Table("Metrics", ["model", *keys], rows) if keys else None
