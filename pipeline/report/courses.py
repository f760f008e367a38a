"""Geometry for the charts of sequences. Each is lines between axes, in percent of the plot."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from pipeline.report.charts import Scale
from pipeline.report.wording import as_number, number
from pipeline.results.summary import ModelSummary, StepStudy

Plot = dict[str, Any]


def course_plot(sketch: Mapping[str, Any], threshold: float | None) -> Plot:
    """A clip's scores over time."""
    length, unit = (sketch["seconds"], " s") if sketch["seconds"] else (sketch["steps"], "")
    marks = [] if threshold is None else [threshold]
    across = Scale(0, length, Scale.around([0, length]).ticks)
    up = Scale.around([0, *marks, *chain(*sketch["courses"])])
    lines = [
        [((at + 0.5) * length / len(course), value) for at, value in enumerate(course)] for course in sketch["courses"]
    ]
    plot = _plot(lines, across, up, lambda tick: f"{tick:g}{unit}", lambda tick: f"{tick:.3g}")
    return plot | {"level": next(map(up, marks), None)}


def growth_plot(steps: Sequence[StepStudy]) -> Plot:
    """Plots each candidate's signal to noise against the step, on a logarithmic axis.

    Steps without any error are drawn at the top.
    """
    lines = [[(math.log2(span.first_step), span.sqnr_db) for span in study.growth] for study in steps]
    last = max(1, int(max(x for line in lines for x, _ in line)))
    across = Scale(0, last, range(0, last + 1, 1 + last // 6))
    up = Scale.around([0, *(y for line in lines for _, y in line)])
    return _plot(lines, across, up, lambda tick: number(1 << int(tick)), lambda tick: f"{tick:g} dB")


def alarm_plot(curve: Sequence[Mapping[str, Any]], models: Sequence[ModelSummary]) -> Plot | None:
    """False rejects against false accepts an hour, on an axis that is logarithmic above one and reaches zero."""

    def place(point: Mapping[str, Any]) -> tuple[float, float]:
        return math.log10(1 + as_number(point["false_accepts_per_hour"])), 100 * as_number(point["false_rejects"])

    lines = [[place(row) for row in curve if row["model"] == model.name] for model in models]
    if not curve or any(math.isnan(x + y) for line in lines for x, y in line):
        return None
    decades = max(1, math.ceil(max(x for line in lines for x, _ in line)))
    across = Scale(0, math.log10(1 + 10**decades), [0, *(math.log10(1 + 10**at) for at in range(decades + 1))])
    up = Scale(0, 100, [0, 25, 50, 75, 100])
    # Only the scores that occur are thresholds, so the curve moves in steps between them.
    lines = [[point for a, b in zip(line, [*line[1:], *line[-1:]]) for point in (a, (a[0], b[1]))] for line in lines]
    plot = _plot(lines, across, up, lambda tick: number(round(10**tick - 1)), lambda tick: f"{tick}%")
    return plot | {"dots": [(across(x), up(y)) for x, y in (place(model.metrics) for model in models)]}


def _plot(
    lines: Iterable[Sequence[tuple[float, float]]],
    across: Scale,
    up: Scale,
    x_text: Callable[[float], str],
    y_text: Callable[[float], str],
) -> Plot:
    """A lone point becomes a level line."""
    drawn = ([(across.low, line[0][1]), (across.high, line[0][1])] if len(line) == 1 else line for line in lines)
    return {
        "lines": [" ".join(f"{across(x)},{100 - up(y):.2f}" for x, y in line) for line in drawn],
        "x_ticks": [(across(tick), x_text(tick)) for tick in across.ticks if tick <= across.high],
        "y_ticks": [(up(tick), y_text(tick)) for tick in up.ticks],
        "dots": [],
        "level": None,
    }
