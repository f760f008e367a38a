"""`circleval diff`: a comparison of two finished runs on the same data, without their models."""

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pydantic import JsonValue

import pipeline.tasks.catalog  # noqa: F401 - registers the tasks
from pipeline.conclusion.conclusion import Conclusion, Evidence, conclude
from pipeline.conclusion.examples import DataDetails, Detail
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.opening import open_dataset
from pipeline.driver.finished_run import FinishedRun
from pipeline.driver.replay import PairedScores, add_what_was_recorded, recorded_tally, replay
from pipeline.driver.summary import write_conclusion
from pipeline.errors import Damaged, JobError, JobRefused, cause_of, flag_of, listed
from pipeline.job.data_options import DataOptions
from pipeline.job.naming import what_differs
from pipeline.measuring.differences import Difference
from pipeline.measuring.tally import Measures
from pipeline.metrics.costs import COSTS
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.totals import MetricSet
from pipeline.planning.plan import check_group_type
from pipeline.predictors.heads import Head, OutputMeaning
from pipeline.profiling.gates import cost_named
from pipeline.report.wording import counted
from pipeline.results.columns import DIGEST, KEPT
from pipeline.results.layout import CONCLUSIONS, EXAMPLES, FOLDERS, PLAN, SUMMARY, TIMINGS
from pipeline.results.summary import OutputSummary, RowCounts, Summary
from pipeline.storage.store import Store
from pipeline.tasks.task import TASKS, Presentation, Task
from pipeline.tasks.user_metrics import USER_COLUMN

_SAME_KEYS = ("normalize_text", "label", "ignore_label", "mask_resolution", "box_format", "top_k", "positive")
_ENCODED = ("images", "audio", "text")
_SAME_SETTINGS = {"max_tokens": "window", "stride": "stride"}
"""The settings in which both runs must agree, by the job key that sets each."""


def diff(
    folders: Sequence[str], out: str, require: Sequence[str], group_by: Sequence[str] = (), unit: str | None = None
) -> Summary:
    """Compares two finished runs. `group_by` and `unit` default to those that either run had. Raises `JobRefused`."""
    since = time.monotonic()
    runs = _named_apart([FinishedRun.open(folder) for folder in folders], folders)
    _require_alike(*runs)
    try:
        store = _claimed(out, folders)
        summary, tables = _compared(runs, require, _slices(runs, group_by), _unit(runs, unit))
        summary.diff = list(folders)
        summary.job |= {"out": out, "require": list(require)}
        summary.seconds = {"total": time.monotonic() - since}
        for name in (SUMMARY, *CONCLUSIONS):
            store.delete(name)
        summary = write_conclusion(store, Conclusion(summary, tables))
        store.sweep_drafts()
        return summary
    except (OSError, Damaged) as error:
        raise JobRefused(f"cannot compare the folders into {out}: {cause_of(error)}") from error


def _named_apart(runs: list[FinishedRun], folders: Sequence[str]) -> list[FinishedRun]:
    if runs[0].name != runs[1].name:
        return runs
    names = what_differs(folders)
    return [replace(run, name=names[at] if all(names) else f"{run.name}_{at}") for at, run in enumerate(runs)]


def _require_alike(a: FinishedRun, b: FinishedRun) -> None:
    for name in {**a.data_identity, **b.data_identity}:
        if a.data_identity.get(name) != b.data_identity.get(name):
            raise JobRefused(f"the two runs were not on the same data: they differ in {name}; run both on one data set")
    for run in (a, b):
        codes = [out.column for out in run.model.outputs if out.column and out.is_quantized and run.summary.job["raw"]]
        if any(name in run.schema.names and b"scale" not in (run.schema.field(name).metadata or {}) for name in codes):
            raise JobRefused(
                f"{run.store.location} holds --raw codes without their scales; run it again with --overwrite"
            )
    first, second = (dict(_what_is_measured(run.summary)) for run in (a, b))
    for key, value in first.items():
        if value != second.get(key):
            raise JobRefused(f"the two runs measured different things: {flag_of(key)} is {value} and {second.get(key)}")


def _require_same_rows(a: FinishedRun, b: FinishedRun) -> None:
    """Refuses runs that read different things from one data set, such as other columns, pictures or tokens."""
    inputs = [run.model.inputs for run in (a, b)]
    columns = [sorted({str(fed.column) for fed in run_inputs}) for run_inputs in inputs]
    is_language = bool(a.summary.task and a.summary.task.setting("vocabulary"))
    encoded = [sorted(str(fed.column) for fed in of_run if fed.read_as in _ENCODED) for of_run in inputs]
    if columns[0] != columns[1] and encoded[0] == encoded[1] and not is_language:
        return  # each model may have its numbers in an encoding of its own, as in `compare`
    remedy = "run both on the same columns, pictures and tokenizer"
    if all(DIGEST in run.schema.names for run in (a, b)):
        for chunk in PairedScores([a, b]).chunks([DIGEST]):
            ours, theirs = chunk.values()
            if (odd := np.flatnonzero(np.asarray(ours[DIGEST]) != np.asarray(theirs[DIGEST]))).size:
                raise JobRefused(f"the two runs had different content in row {ours['row'][odd[0]]}; {remedy}")
        return
    tokenizers = [
        {step.get("sha256") for fed in run_inputs for step in fed.transforms} - {None} for run_inputs in inputs
    ]
    if columns[0] != columns[1] or (is_language and tokenizers[0] != tokenizers[1]):
        raise JobRefused(f"the two runs read different columns or tokens; {remedy}")


def _what_is_measured(summary: Summary) -> Iterator[tuple[str, object]]:
    is_labelled = bool(summary.job["label"])
    yield from ((key, summary.job.get(key)) for key in _SAME_KEYS if is_labelled or key == "label")
    if is_labelled:
        yield "task", summary.task and summary.task.name
    yield "start_token", bool(summary.task and summary.task.setting("start_token"))
    yield from ((key, summary.task and summary.task.setting(setting)) for key, setting in _SAME_SETTINGS.items())


def _claimed(out: str, folders: Sequence[str]) -> Store:
    if f"{out}/".startswith(tuple(f"{folder}/{parts}/" for folder in folders for parts in FOLDERS)):
        raise JobRefused(f"{out} lies among the parts of a run; choose another --out")
    store = Store(out)
    is_earlier_diff = store.exists(SUMMARY) and b'"diff": [' in store.read(SUMMARY)[:200]
    if found := [name for name in (PLAN, *([] if is_earlier_diff else (SUMMARY, *CONCLUSIONS))) if store.exists(name)]:
        raise JobRefused(f"{out} holds {found[0]}, which no `diff` wrote; choose another --out")
    return store


def _slices(runs: Sequence[FinishedRun], given: Sequence[str]) -> list[str]:
    of_runs = [str(column) for run in runs for column in _as_list(run.summary.job.get("group_by"))]
    for column in given:
        _require_kept(runs, column, "--group-by")
    return list(dict.fromkeys(given or of_runs))


def _unit(runs: Sequence[FinishedRun], given: str | None) -> str | None:
    if given:
        _require_kept(runs, given, "--unit")
    return given or next((str(unit) for run in runs if (unit := run.summary.job.get("unit"))), None)


def _require_kept(runs: Sequence[FinishedRun], column: str, flag: str) -> None:
    stored = [run.schema.field(name) for run in runs for name in run.names_of([KEPT + column]).values()]
    if not stored:
        kept = listed(list(dict.fromkeys(name for run in runs for name in run.summary.kept))) or "none"
        raise JobRefused(f"{flag}: neither run kept the column {column!r}; they kept {kept}")
    check_group_type(column, stored[0].type, flag)


def _as_list(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else []


def _compared(
    runs: Sequence[FinishedRun], require: Sequence[str], group_by: Sequence[str], unit: str | None
) -> Conclusion:
    a, b = runs
    task = a.summary.task if a.summary.task and b.summary.task and a.summary.task.name == b.summary.task.name else None
    recipe = TASKS.get(task.name) if task else None  # None too for a plugin's task, whose means need no code
    columns = {
        _difference(b.name, runs, *pair): (str(pair[0].column), str(pair[1].column)) for pair in _output_pairs(a, b)
    }
    task_metrics, user_metrics = _shared_metrics(runs, recipe)
    if not (columns or task_metrics.metrics or user_metrics.metrics):
        raise JobRefused(
            "the two runs have neither labels nor stored outputs in common, so there is nothing to compare"
        )
    by_predictions = bool(recipe and recipe.compares_predictions and task_metrics.metrics)
    measures = Measures(
        [a.name, b.name], task, task_metrics, user_metrics, list(columns), group_by, by_predictions, unit
    )

    recorded = [recorded_tally(run, measures) for run in runs]
    _require_same_rows(a, b)
    scores = PairedScores(runs)
    tally = replay(scores, measures, columns, recipe.presentation if recipe else Presentation())
    rows = tally.rows.value
    same_rows = rows == a.summary.rows.ok == b.summary.rows.ok
    for run, its_tally in zip(runs, recorded):
        add_what_was_recorded(tally, run, its_tally, measures, same_rows=same_rows)
    outline = _outline(runs, rows)
    candidate = outline.models[1]
    if failed := a.summary.rows.ok - rows:
        candidate.broken = f"fails {counted(failed, 'row')} that the baseline runs; see its errors/"
    elif len(b.model.outputs) < len(a.model.outputs) and b.model.outputs and not by_predictions:
        candidate.broken = f"has {counted(len(b.model.outputs), 'output')}, and the baseline {len(a.model.outputs)}"
    if not same_rows:
        outline.warnings.append(
            f"only the {rows:,} rows that both runs have are compared; a metric that their results cannot give is null"
        )
    gates_size = "bytes" in map(cost_named, require)
    sizes: dict[str, Figures] = {run.name: {"bytes": run.model.bytes} for run in runs if gates_size and run.model.bytes}
    summary, tables = conclude(
        outline, Evidence(measures, tally, scores, partial(_details, runs), costs=sizes), require
    )
    summary.job["group_by"] = list(group_by)
    timings = [
        table.add_column(0, "model", pa.repeat(run.name, len(table))) for run in runs if (table := run.table(TIMINGS))
    ]
    return Conclusion(summary, tables | ({TIMINGS: pa.concat_tables(timings)} if timings else {}))


def _outline(runs: Sequence[FinishedRun], rows: int) -> Summary:
    first = runs[0].summary
    worker_seconds = sum((Counter(run.summary.worker_seconds) for run in runs), Counter[str]())
    return Summary(
        status="complete",
        rows=RowCounts(total=first.rows.total, ok=rows, failed=first.rows.total - rows),
        models=[run.model.model_copy(update={"name": run.name}) for run in runs],
        worker_seconds=dict(worker_seconds),
        versions=runs[1].summary.versions,
        job=first.job | {"models": [model for run in runs for model in _as_list(run.summary.job["models"])]},
    )


def _shared_metrics(runs: Sequence[FinishedRun], recipe: Task | None) -> tuple[MetricSet, MetricSet]:
    """The task's and the user's that both runs have. The task's are judged as this release declares them."""
    a, b = runs
    declared = {metric.key: metric for metric in recipe.metrics.metrics} if recipe else {}
    recorded = {
        metric.key: metric for metric in a.summary.definitions if metric.unit != "oddity" and metric not in COSTS
    }
    metrics: list[Metric] = [
        replace(declared.get(key, recorded[key]), shown=recorded[key].shown)
        for key in a.model.metrics
        if key in recorded and key in b.model.metrics
    ]
    statistics = recipe.metrics.statistics if recipe else None
    if statistics and not all(statistics.can_use(run.names_of(statistics.columns)) for run in runs):
        statistics = None
    metrics += [declared[key] for key in (statistics.relative if statistics else ())]
    users = [metric for metric in metrics if (metric.column or "").startswith(USER_COLUMN)]
    tasks = [metric for metric in metrics if metric not in users]
    return MetricSet(tasks, statistics=statistics if tasks else None), MetricSet(users)


def _output_pairs(a: FinishedRun, b: FinishedRun) -> list[tuple[OutputSummary, OutputSummary]]:
    """Pairs the stored outputs by name, or else where only one on each side has that shape."""
    ours, theirs = ([output for output in run.model.outputs if output.column in run.schema.names] for run in (a, b))
    alike = [(x, y) for x in ours for y in theirs if _stored_shape(a, x) == _stored_shape(b, y)]
    named = [(x, y) for x, y in alike if x.name == y.name]
    rest = [(x, y) for x, y in alike if all(x is not p and y is not q for p, q in named)]
    return named + [(x, y) for x, y in rest if sum(x is p or y is q for p, q in rest) == 1]


def _stored_shape(run: FinishedRun, output: OutputSummary) -> list[int]:
    kind = run.schema.field(output.column).type
    sizes = []
    while hasattr(kind, "value_type"):
        sizes.append(getattr(kind, "list_size", -1))
        kind = kind.value_type
    return [size for size in sizes if size != 1]


def _difference(candidate: str, runs: Sequence[FinishedRun], ours: OutputSummary, theirs: OutputSummary) -> Difference:
    dtypes = [element_dtype(run.schema.field(output.column)) for run, output in zip(runs, (ours, theirs))]
    is_float = all(dtype is not None and dtype.kind == "f" for dtype in dtypes)
    shape = _stored_shape(runs[0], ours)
    return Difference(
        candidate,
        ours.name,
        OutputMeaning(
            Head(**ours.head.model_dump()) if ours.head else None,
            ours.has_amounts,
            names_a_class=bool(ours.head and ours.names_a_class),
        ),
        is_numeric=dtypes[0] is not None,
        is_float=is_float and not (ours.is_quantized or theirs.is_quantized),
        has_top5=-1 not in shape and math.prod(shape) >= 5,
    )


def _details(runs: Sequence[FinishedRun], rows: Sequence[int], side: int) -> dict[int, Detail]:
    """The rows' details, read from the data if that is still at its place on a disk.

    Otherwise they come from the examples that the runs stored for their reports.
    """
    first = runs[0]
    keys = {key: value for key, value in first.summary.job.items() if key in DataOptions.model_fields}
    with suppress(JobError, OSError, ValueError):
        options = DataOptions.model_validate(keys)
        if rows and os.path.isabs(options.data):
            dataset = open_dataset(options, [], first.store.location)
            if json.loads(json.dumps(dataset.identity())) == first.data_identity:
                pictures = (dataset.loaded(str(fed.column)) for fed in first.model.inputs if fed.read_as == "images")
                return DataDetails(dataset, next(pictures, None), first.summary.kept)(rows, side)
    details = {row: Detail(f"row {row}") for row in rows}
    for run in runs:
        for example in examples.to_pylist() if (examples := run.table(EXAMPLES)) else ():
            details[example["row"]] = Detail(example["source"], example["kept"], example["thumbnail"])
    return details
