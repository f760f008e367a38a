"""Fills the templates. They escape every value, and the page's policy lets it run and fetch nothing."""

import functools
from typing import Any

import jinja2

from pipeline.evaluation.examples import EXAMPLES
from pipeline.evaluation.heads import NO_CLASS
from pipeline.evaluation.layers.table import LAYERS
from pipeline.evaluation.tasks.confusion import CLASSES, CONFUSION
from pipeline.results.report import charts, sections, wording
from pipeline.results.report.findings import MAIN_METRICS, change_key, findings, requirement_line
from pipeline.results.store import Store
from pipeline.results.timings import TIMINGS

_HELPERS = (
    *(wording.counted, wording.figure, wording.interval, wording.number, wording.percent, wording.shortened),
    *(
        wording.shown_keys,
        wording.tick_label,
        wording.title,
        charts.histogram_plot,
        charts.layer_plot,
        charts.range_bars,
        requirement_line,
    ),
)


def render(store: Store, summary: dict[str, Any]) -> str:
    def rows_of(name: str) -> list[sections.Row]:
        return store.read_table(name).to_pylist() if store.exists(name) else []

    classes, task = rows_of(CLASSES), summary.get("task")
    names = {None: "NaN", NO_CLASS: "NaN"} | {
        row["class"]: wording.first_name(row["name"]) for row in classes if row["name"]
    }
    return _template().render(
        class_name=lambda index: names.get(index, str(index)),
        is_named=any(row["name"] for row in classes),
        summary=summary,
        task=task,
        findings=findings(summary),
        plots=_interval_plots(summary) if task else [],
        classes=sections.class_section(classes, rows_of(CONFUSION)) if classes else None,
        galleries=sections.galleries(rows_of(EXAMPLES)),
        layers=sections.grouped(rows_of(LAYERS), lambda row: row["candidate"]),
        times=sections.time_section(rows_of(TIMINGS)),
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.results.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    return environment.get_template("page.html")


def _interval_plots(summary: dict[str, Any]) -> list[dict[str, Any]]:
    key = MAIN_METRICS[summary["task"]["name"]]
    plots = [charts.interval_plot(key, [(m["name"], m["metrics"]) for m in summary["models"]], with_zero=False)]
    changes = [
        (each["candidate"], each["metrics"]) for each in summary["comparisons"] if change_key(each["metrics"], key)
    ]
    if changes:
        plots.append(charts.interval_plot(str(change_key(changes[0][1], key)), changes, with_zero=True))
    return [plot for plot in plots if plot]
