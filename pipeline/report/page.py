"""Fills the templates. They escape every value, and the page's policy lets it run and fetch nothing."""

import functools
from typing import Any

import jinja2

from pipeline.measures.confusion import NO_CLASS
from pipeline.measures.metrics import Metric
from pipeline.report import charts, courses, markdown, sections, tables, wording
from pipeline.report.blocks import block_section
from pipeline.report.findings import findings, requirement_line
from pipeline.report.layer_names import layer_name
from pipeline.results.layout import CLASSES, CONFUSION, CURVE, EXAMPLES, GROUPS, LAYERS, REPORT, TIMINGS, VERDICT
from pipeline.storage.store import Store

_HELPERS = (
    *(
        wording.counted,
        wording.rate_title,
        wording.sentence_case,
        wording.number,
        wording.percent,
        wording.shortened,
        requirement_line,
    ),
    *(charts.histogram_plot, charts.layer_plot, charts.range_bars, charts.limbs),
    *(courses.course_plot, courses.growth_plot),
    *(block_section, layer_name),
)


def write_report(store: Store, summary: dict[str, Any]) -> None:
    """`summary` is what `summary.json` holds, or is about to. The folder's tables must be there."""
    groups = _rows_of(store, GROUPS)
    store.write(VERDICT, markdown.render(summary, groups).encode(errors="replace"))
    store.write(REPORT, render(store, summary).encode(errors="replace"))


def _rows_of(store: Store, name: str) -> list[sections.Row]:
    return store.read_table(name).to_pylist() if store.exists(name) else []


def render(store: Store, summary: dict[str, Any]) -> str:
    rows_of = functools.partial(_rows_of, store)
    classes, task, words = rows_of(CLASSES), summary.get("task"), wording.Wording(summary)
    names = {None: "NaN", NO_CLASS: "NaN"} | {
        row["class"]: wording.first_name(row["name"]) for row in classes if row["name"]
    }
    return _template().render(
        class_name=lambda index: names.get(index, str(index)),
        is_named=any(row["name"] for row in classes),
        **{name: getattr(words, name) for name in ("figure", "interval", "shown_keys", "tick_label", "title")},
        summary=summary,
        task=task,
        findings=findings(summary),
        plots=_interval_plots(summary, words.headline) if words.headline else [],
        classes=sections.class_section(classes, rows_of(CONFUSION), task["class_rates"][0])
        if classes and task
        else None,
        curves=charts.curve_plots(classes),
        alarms=courses.alarm_plot(rows_of(CURVE), summary["models"]),
        ranking=tables.ranking(summary),
        slices=tables.worst_slices(summary, rows_of(GROUPS)),
        galleries=sections.galleries(rows_of(EXAMPLES)),
        layers=sections.grouped(rows_of(LAYERS), lambda row: row["candidate"]),
        times=sections.time_section(rows_of(TIMINGS)),
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    return environment.get_template("page.html")


def _interval_plots(summary: dict[str, Any], headline: Metric) -> list[dict[str, Any]]:
    models, change = [(each["name"], each["metrics"]) for each in summary["models"]], headline.change.key
    changes = [(each["candidate"], each["metrics"]) for each in summary["comparisons"] if change in each["metrics"]]
    plots = (
        charts.interval_plot(headline.key, models, with_zero=False),
        charts.interval_plot(change, changes, with_zero=True),
    )
    return [plot for plot in plots if plot]
