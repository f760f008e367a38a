"""Geometry for the page's charts. Places are in percent of the plot, so the templates only have to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.report.wording import as_number, number
from pipeline.results.summary import HistogramSummary

_MOST_TICKS = 6
_CLASS_CURVES = 7
_SKELETON = [(0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (11, 12), (5, 11), (6, 12)]
_SKELETON += [(joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14)]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[float]

    @classmethod
    def around(cls, values: Sequence[float]) -> "Scale":
        """Between round numbers, over the finite values."""
        finite = [value for value in values if math.isfinite(2 * value)] or [0.0]
        low, high = min(finite), max(finite)
        span = high - low if high - low > 1e-9 * abs(high) + 1e-300 else abs(high) or 1.0
        power = 10.0 ** math.floor(math.log10(span / _MOST_TICKS))
        step = next(size * power for size in (1, 2, 5, 10, 20) if span / (size * power) < _MOST_TICKS)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls(first * step, last * step, [at * step for at in range(first, last + 1)])

    def __call__(self, value: float) -> float:
        """A value's place on the axis. A value beyond an end is put at that end, and NaN at the lower one."""
        share = (value - self.low) / (self.high - self.low)
        return 0.0 if math.isnan(share) else round(100 * min(max(share, 0.0), 1.0), 2)


def interval_plot(
    key: str, series: Sequence[tuple[str, Mapping[str, Any]]], *, with_zero: bool
) -> dict[str, Any] | None:
    """A dot and a whisker for each named set of metrics."""
    rows = [
        (name, metrics, [as_number(metrics.get(key + end)) for end in ("_low", "", "_high")])
        for name, metrics in series
    ]
    if not rows or not all(math.isfinite(value) for _, _, values in rows for value in values):
        return None
    scale = Scale.around([value for _, _, values in rows for value in values] + [0.0] * with_zero)
    return {
        "key": key,
        "rows": [{"name": name, "metrics": metrics, "at": list(map(scale, values))} for name, metrics, values in rows],
        "ticks": [{"at": scale(tick), "value": tick, "is_zero": with_zero and tick == 0} for tick in scale.ticks],
    }


def histogram_plot(histogram: HistogramSummary) -> dict[str, Any]:
    """Bars on a logarithmic axis that runs over whole decades."""
    if not (bins := histogram.to_json()["bins"]):
        return {**dict(histogram), "bars": []}
    edges = [(math.log10(bucket["from"]), math.log10(as_number(bucket["to"]))) for bucket in bins]
    first, last = math.floor(edges[0][0] + 1e-9), math.ceil(min(edges[-1][1], 309) - 1e-9)
    across = Scale(first, last, [])
    up = Scale.around([0, _MOST_TICKS - 1, *(bucket["rows"] for bucket in bins)])
    return {
        **dict(histogram),
        "bars": [
            {**bucket, "x": across(left), "width": across(right) - across(left), "height": max(up(bucket["rows"]), 1.5)}
            for bucket, (left, right) in zip(bins, edges)
        ],
        "x_ticks": [(across(at), f"{float(f'1e{at}'):g}") for at in range(first, last + 1, 1 + (last - first) // 8)],
        "y_ticks": [(up(tick), number(round(tick))) for tick in up.ticks],
    }


def layer_plot(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Signal to noise along the graph. An exact layer stands at the top."""
    values = [layer[key] for layer in layers for key in ("sqnr_db", "own_sqnr_db") if layer[key] is not None]
    up = Scale.around([0.0, *values])
    width = 100 / len(layers)
    points = [
        {
            "layer": layer,
            "x": round((at + 0.5) * width, 3),
            "total": up(layer["sqnr_db"]),
            "own": None if layer["own_sqnr_db"] is None else up(layer["own_sqnr_db"]),
        }
        for at, layer in enumerate(layers)
    ]
    return {
        "points": points,
        "x_ticks": [(point["x"], layer["node"]) for point, layer in zip(points, layers)][:: 1 + len(points) // 8],
        "y_ticks": [(up(tick), f"{tick:g} dB") for tick in up.ticks],
    }


def range_bars(layer: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """The start and the width of the baseline's values and of the quantized range, on one axis."""
    ends = {kind: (layer[f"{kind}_min"], layer[f"{kind}_max"]) for kind in ("range", "baseline")}
    known = {kind: pair for kind, pair in ends.items() if None not in pair and all(map(math.isfinite, pair))}
    low, high = (extreme((end for pair in known.values() for end in pair), default=0) for extreme in (min, max))
    scale = Scale(low, high if high > low else low + abs(low) + 1, [])
    return {kind: (scale(start), round(scale(end) - scale(start), 2)) for kind, (start, end) in known.items()}


def curve_plots(classes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Precision against recall: over all classes, and for the most frequent ones. A class's title is its number."""
    rows = [row for row in classes if row.get("curve")]
    models = list(dict.fromkeys(row["model"] for row in rows))
    frequent = sorted((row for row in rows if row["model"] == models[0]), key=lambda row: -row["support"])
    plots = []
    for index in (
        [None, *(row["class"] for row in frequent[:_CLASS_CURVES])] if len(frequent) > 1 else [None] * len(frequent)
    ):
        lines = []
        for model in models:
            curves = [row["curve"] for row in rows if row["model"] == model and index in (None, row["class"])]
            lines.append(
                (model, " ".join(f"{at},{100 - 100 * sum(ys) / len(ys):.1f}" for at, ys in enumerate(zip(*curves))))
            )
        ticks = [(at, f"{at}%") for at in (0, 50, 100)]
        plots.append({"class": index, "lines": lines, "x_ticks": ticks, "y_ticks": ticks})
    return plots


def limbs(pose: Sequence[Sequence[float] | None]) -> list[tuple[float, ...]]:
    """The lines between those of a person's points that are there."""
    ends = [(pose[a], pose[b]) for a, b in _SKELETON] if len(pose) == 17 else []
    return [(*a, *b) for a, b in ends if a and b]
