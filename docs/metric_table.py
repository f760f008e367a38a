"""Writes docs/metric-keys.md from the tasks' declarations: `python docs/metric_table.py`."""

from collections.abc import Iterable
from pathlib import Path

import pipeline.tasks.catalog  # noqa: F401 - registers the tasks
from pipeline.measuring import differences
from pipeline.metrics.metric import Metric
from pipeline.tasks.task import TASKS

PAGE = Path(__file__).with_name("metric-keys.md")
_INTERVALS = {"wilson": "Wilson's", "student": "Student's", "bootstrap": "bootstrap", "pool": "its own", None: ""}
_INTRODUCTION = """# Metrics by task

Generated from the tasks by `python docs/metric_table.py`; a test keeps it current.

These keys are in `summary.json`, and a [gate](comparing.md#gates) can name them. A task's headline, which decides its
verdict, is in bold. A key with an interval also has `KEY_low` and `KEY_high`. For a headline or a key with an interval,
a comparison adds the candidate's loss: `KEY_drop` where higher is better, and `KEY_rise` where lower is.
[Metric formulas](metrics.md) says how they are computed, and
[Profiling](profiling.md#gates) has the keys for size and time."""


def _row(metric: Metric) -> str:
    key = f"**`{metric.key}`**" if metric.headline else f"`{metric.key}`"
    title = metric.title + " (candidates only)" * metric.relative
    better = "" if metric.unit in ("count", "oddity") else metric.better
    return f"| {key} | {title} | {better} | {_INTERVALS[metric.interval]} |"


def _table(metrics: Iterable[Metric]) -> str:
    return "\n".join(["| Key | Meaning | Better | Interval |", "|---|---|---|---|", *map(_row, metrics)])


def page() -> str:
    sections = [_INTRODUCTION, "## Any comparison", _table(differences.METRICS)]
    for name, task in sorted(TASKS.items()):
        if task.metrics.metrics:
            sections += [f"## {name}", _table(task.metrics.metrics)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
