"""Tables of text that the terminal, the page and `summary.md` share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from interpreter.errors import shortened
from pipeline.report.sections import Row, rows_of
from pipeline.report.wording import Wording, as_number, class_title, file_size, number, percent
from pipeline.results.layout import GROUPS
from pipeline.results.summary import ModelSummary, Summary
from pipeline.storage.store import Store

_SLICES_SHOWN = 12


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _ranked_by(summary: Summary, words: Wording) -> str | None:
    """The headline; without labels, the closest thing to it that the candidates have."""
    if words.headline:
        return words.headline.key
    known = summary.comparisons[0].metrics if summary.comparisons else {}
    agreements = [key for key in known if words.metrics[key].agrees_in]
    return next((key for key in (*agreements, "sqnr_db", "identical") if key in known), None)


def ranking(summary: Summary) -> Table | None:
    """Ranks the candidates if there are several: best first, with size and speed."""
    words = Wording(summary.definitions)
    if len(summary.models) < 3 or (key := _ranked_by(summary, words)) is None:
        return None
    metric = words.metrics[key]
    compared = {model.name: found[0] for model in summary.models if (found := summary.comparisons_of(model.name))}
    change = metric.change.key if words.headline else None

    def value(model: ModelSummary) -> float:
        if change:
            return model.metrics[key]
        return compared[model.name].metrics.get(key, math.nan) if model.name in compared else math.inf

    def badness(model: ModelSummary) -> float:
        return math.inf if math.isnan(value(model)) else metric.loss(0, value(model))

    rows = []
    for rank, model in enumerate(sorted(summary.models, key=badness), 1):
        comparison = compared.get(model.name)
        row = [str(rank), model.name, words.figure(key, value(model)) if comparison or change else "-"]
        if change and comparison:
            row += [words.figure(change, comparison.metrics[change]), words.interval(change, comparison.metrics)]
        elif change:
            row += ["-", "-"]
        size = "-" if model.bytes is None else file_size(model.bytes)
        speed = f"{number(1e3 * model.seconds_per_row)} on {model.runtime}" if model.seconds_per_row else "-"
        rows.append([*row, comparison.verdict if comparison else "baseline", size, speed])
    changes = [change, "95% interval"] if change else []
    return Table("Ranking", ["rank", "model", key, *changes, "verdict", "size", "ms a row"], rows)


def worst_slices(summary: Summary, store: Store) -> Table | None:
    """The slices that lost most against the baseline. In a run of one model, those that score worst."""
    words = Wording(summary.definitions)
    groups = rows_of(store, GROUPS)
    if not groups or (key := _ranked_by(summary, words)) is None:
        return None
    is_change = bool(words.headline and summary.comparisons)
    metric = words.metrics[key].change if is_change else words.metrics[key]
    known = [row for row in groups if not math.isnan(as_number(row.get(metric.key)))]
    known.sort(key=lambda row: -metric.loss(0, row[metric.key]))
    rows = []
    for row in known[:_SLICES_SHOWN]:
        cells = [row["column"], "(null)" if row["value"] is None else row["value"], row["model"], f"{row['rows']:,}"]
        if is_change:
            before = _slice_of(groups, summary.comparisons[0].baseline, row)
            cells += [words.figure(key, before.get(key)), words.figure(key, row[key])]
        rows.append([*cells, words.figure(metric.key, row[metric.key]), words.interval(metric.key, row)])
        if is_change:
            rows[-1].append("yes" if row.get("verdict") == "worse" else "no")
    sides = [f"baseline's {key}", key] if is_change else []
    header = ["column", "value", "model", "rows", *sides, metric.key, "95% interval", *["beyond chance"] * is_change]
    return Table("Slices that lost most" if summary.comparisons else "Slices that score worst", header, rows)


def _slice_of(groups: Sequence[Row], model: str, like: Row) -> Row:
    return next(
        row for row in groups if (row["model"], row["column"], row["value"]) == (model, like["column"], like["value"])
    )


def model_metrics(summary: Summary) -> Table | None:
    words = Wording(summary.definitions)
    keys = words.shown_keys([model.metrics for model in summary.models])
    rows = [
        [model.name, *(words.figure(key, model.metrics[key]) if key in model.metrics else "-" for key in keys)]
        for model in summary.models
    ]
    return Table("Metrics", ["model", *keys], rows) if keys else None


def predicted_classes(summary: Summary, most: int) -> Table | None:
    """The classes that the first model predicts most often, in a job without labels."""
    counted = {model.name: model.predicted for model in summary.models if model.predicted}
    if not counted:
        return None
    first = next(iter(counted.values()))
    rows = []
    for shown in first.classes[:most]:
        cells = [str(shown.index) if shown.index >= 0 else "-", shortened(class_title(shown.index, shown.name), 40)]
        for predicted in counted.values():
            # Two detectors may number their classes differently.
            same = (entry for entry in predicted.classes if (entry.name or entry.index) == (shown.name or shown.index))
            count = sum(comparison.count for comparison in same) if predicted is not first else shown.count
            cells += [f"{count:,}", percent(count / max(predicted.total, 1))]
        rows.append(cells)
    titles = [first.unit] if len(counted) == 1 else [f"{first.unit} of {name}" for name in counted]
    title = "Predicted" + (f", the {most} most frequent classes" if len(first.classes) > most else "")
    title += f", in {first.rows:,} of the rows" if first.rows < summary.rows.ok else ""
    title += "" if rows else f": no {first.unit}"
    return Table(title, ["class", "name", *(cell for unit in titles for cell in (unit, "share"))], rows)
