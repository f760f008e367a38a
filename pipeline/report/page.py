"""Fills the HTML templates. They escape every value, and the page's security policy forbids scripts and requests."""

import functools
from typing import Any

import jinja2

from interpreter.errors import shortened
from pipeline.metrics.metric import Metric
from pipeline.report import charts, courses, markdown, quantization, sections, tables, wording
from pipeline.report.blocks import block_section
from pipeline.report.findings import findings, requirement_line, targets_line
from pipeline.report.layer_names import layer_name
from pipeline.results.layout import CLASSES, CONFUSION, CURVE, EXAMPLES, LAYERS, REPORT, TIMINGS, VERDICT
from pipeline.results.summary import Summary
from pipeline.storage.store import Store

_CLASSES_PREDICTED = 15
_HELPERS = (
    *(
        wording.counted,
        wording.rate_title,
        wording.sentence_case,
        wording.number,
        wording.percent,
        shortened,
        requirement_line,
    ),
    *(charts.histogram_plot, charts.layer_plot, charts.range_bars, charts.limbs),
    *(courses.course_plot, courses.growth_plot),
    *(block_section, layer_name),
)


def write_report(store: Store, summary: Summary) -> None:
    """The folder's tables must be there."""
    store.write(VERDICT, markdown.render(summary, store).encode(errors="replace"))
    store.write(REPORT, render(store, summary).encode(errors="replace"))


def render(store: Store, summary: Summary) -> str:
    rows_of = functools.partial(sections.rows_of, store)
    classes = rows_of(CLASSES)
    task = summary.task
    words = wording.Wording(summary.definitions)
    predicted = summary.models[0].predicted
    names = {entry.index: entry.name for entry in predicted.classes} if predicted else {}
    names |= {row["class"]: row["name"] for row in classes if row["name"]}
    examples = rows_of(EXAMPLES)
    return template("page.html").render(
        class_name=lambda index: wording.class_title(index, names.get(index)),
        is_named=any(row["name"] for row in classes),
        **{name: getattr(words, name) for name in ("figure", "interval", "shown_keys", "tick_label", "title")},
        distance_keys=words.distance_keys(summary),
        summary=summary,
        task=task,
        findings=findings(summary),
        targets=targets_line(summary),
        plots=_interval_plots(summary, words.headline) if words.headline else [],
        classes=sections.class_section(classes, rows_of(CONFUSION), task.class_rates[0]) if classes and task else None,
        curves=charts.curve_plots(classes),
        alarms=courses.alarm_plot(rows_of(CURVE), summary.models),
        quantization=quantization.section(summary),
        ranking=tables.ranking(summary),
        slices=tables.worst_slices(summary, store),
        predicted=tables.predicted_classes(summary, _CLASSES_PREDICTED),
        predicted_examples=sections.galleries([row for row in examples if row["kind"] == "prediction"]),
        galleries=sections.galleries([row for row in examples if row["kind"] != "prediction"]),
        layers=sections.grouped(rows_of(LAYERS), lambda row: row["candidate"]),
        times=sections.time_section(rows_of(TIMINGS)),
    )


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    return environment.get_template(name)


def _interval_plots(summary: Summary, headline: Metric) -> list[dict[str, Any]]:
    change = headline.change.key
    models = [(model.name, model.metrics) for model in summary.models]
    changes = [
        (comparison.candidate, comparison.metrics) for comparison in summary.comparisons if change in comparison.metrics
    ]
    plots = (
        charts.interval_plot(headline.key, models, with_zero=False),
        charts.interval_plot(change, changes, with_zero=True),
    )
    return [plot for plot in plots if plot]
