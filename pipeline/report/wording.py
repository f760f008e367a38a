"""Formats metrics for people, on the page and in the terminal alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.metrics.metric import Metric, glossary, headline_of

if TYPE_CHECKING:
    from pipeline.results.summary import Summary


def as_number(value: float | None) -> float:
    """A table has null for NaN."""
    return math.nan if value is None else float(value)


def number(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    real = as_number(value)
    return "NaN" if math.isnan(real) else f"{real:,.0f}" if 1e4 <= abs(real) < 1e9 else f"{real:.4g}"


def percent(value: Any) -> str:
    """Formats a share. It is never rounded up to 100% or down to 0%."""
    share = as_number(value)
    if math.isnan(share):
        return "NaN"
    return "<0.01%" if 0 < share < 5e-5 else ">99.99%" if 1 - 5e-5 < share < 1 else f"{share:.2%}"


def short_time(seconds: float, digits: int = 3) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{float(f'{seconds * scale:.{digits}g}'):g} {unit}"


class Wording:
    """Puts figures into words, by what a summary's `definitions` declare."""

    def __init__(self, definitions: Iterable[Metric]) -> None:
        self.metrics = glossary(definitions)
        self.headline = headline_of(self.metrics.values())

    def title(self, key: str) -> str:
        return self.metrics[key].title

    def figure(self, key: str, value: Any, *, with_unit: bool = True) -> str:
        real = as_number(value)
        unit = self.metrics[key].unit
        if math.isnan(real):
            return "n/a" if unit in ("rate", "points") else "NaN"
        if unit == "count" and real.is_integer():
            return f"{real:,.0f}"
        if unit == "rate":
            return percent(real)
        if unit == "points":
            return f"{100 * real:.2f}" + " points" * with_unit
        if unit == "decibels":
            return "exact" if real == math.inf else f"{real:.1f} dB"
        if unit == "chance" and real < 1e-300:
            return "below 1e-300"
        return f"{real:.6f}" if unit == "cosine" else number(value) + "%" * (unit == "percent")

    def tick_label(self, key: str, value: float) -> str:
        return {"rate": f"{100 * value:g}%", "points": f"{100 * value:g}"}.get(self.metrics[key].unit, f"{value:g}")

    def interval(self, key: str, figures: Mapping[str, Any]) -> str:
        ends = [figures.get(end) for end in self.metrics[key].ends]
        return (
            ""
            if any(math.isnan(as_number(end)) for end in ends)
            else " to ".join(self.figure(key, end, with_unit=False) for end in ends)
        )

    def shown_keys(self, sets: Sequence[Mapping[str, Any]]) -> list[str]:
        """The keys that are worth showing for any of these sets of figures."""
        metrics = [self.metrics[key] for key in dict.fromkeys(key for figures in sets for key in figures)]
        return [
            m.key for m in metrics if m.shown and (m.unit != "oddity" or any(figures.get(m.key) for figures in sets))
        ]

    def distance_keys(self, summary: "Summary") -> list[str]:
        """The keys of the comparisons' figures that are worth showing, or that a gate names."""
        sets = [comparison.metrics for comparison in summary.comparisons]
        has_tops = any(
            comparison.names_a_class or comparison.by_token or "kl" in comparison.metrics
            for comparison in summary.comparisons
        )
        telling = [key for key in self.shown_keys(sets) if key != "top1_match" or has_tops]
        gated = [check.metric for check in summary.requirements if any(check.metric in figures for figures in sets)]
        return list(dict.fromkeys([*telling, *gated]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def class_title(index: int | None, name: str | None, length: int = 24) -> str:
    """A class's name for display. Of a long line of synonyms, as ImageNet's classes have, only the first is used."""
    if not name:
        return "NaN" if index is None or index < 0 else str(index)
    return name if len(name) <= length else name.partition(", ")[0]


def file_size(size: int) -> str:
    return f"{size / 1e6:,.2f} MB" if size >= 1e5 else f"{size / 1e3:,.1f} kB"


def rate_title(column: str) -> str:
    """The heading for a column of `classes.parquet`."""
    return {"iou": "IoU", "ap": "AP", "ap50": "AP at 0.5", "ar100": "average recall"}.get(column, column)


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def rate_text(rows_per_second: float) -> str:
    return f"{rows_per_second:,.0f} rows/s" if rows_per_second >= 10 else f"{rows_per_second:.2g} rows/s"
