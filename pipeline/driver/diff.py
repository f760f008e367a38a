"""`circleval diff`: a comparison of two finished runs on the same data, from their folders alone."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.columns import element_dtype
from pipeline.driver.runs import Run, aligned, doubt_on, open_run, paired_outputs, real_values, require_alike
from pipeline.driver.summary import write_files, write_summary
from pipeline.errors import Damaged, JobRefused, cause_of
from pipeline.evaluation.comparisons import Comparison
from pipeline.evaluation.conclusion import NO_ROWS, Conclusion
from pipeline.evaluation.differences import Difference, DifferenceTally
from pipeline.evaluation.heads import Head
from pipeline.evaluation.judging import judge, verdict_on
from pipeline.evaluation.rows import Rows, flat
from pipeline.evaluation.scoring import ScoreTally, row_losses
from pipeline.evaluation.stored import Pooled
from pipeline.evaluation.task import TASKS
from pipeline.job.naming import what_differs
from pipeline.measures.accumulators import Record
from pipeline.measures.bootstrap import Draws
from pipeline.measures.confusion import NO_CLASS
from pipeline.measures.metrics import Metric, headline_of
from pipeline.results.layout import CLASSES, CONCLUSIONS, CONFUSION, CURVE, FOLDERS, FORMAT, PLAN, SUMMARY, TIMINGS
from pipeline.storage.store import Store
from pipeline.storage.strict_json import publishable


def diff(folders: Sequence[str], out: str, require: Sequence[str]) -> dict[str, Any]:
    """Raises `JobRefused`."""
    since, runs = time.monotonic(), [open_run(folder) for folder in folders]
    if runs[0].name == runs[1].name:
        names = what_differs(folders)
        runs = [
            replace(run, name=name if all(names) else f"{run.name}_{at}")
            for at, (run, name) in enumerate(zip(runs, names))
        ]
    require_alike(*runs)
    try:
        store = _claimed(out, folders)
        conclusion, rows = _compared(runs[0], runs[1], require)
        for name in (SUMMARY, *CONCLUSIONS):
            store.delete(name)
        write_files(store, conclusion)
        first, total = runs[0].summary, runs[0].summary["rows"]["total"]
        summary = {
            "format": FORMAT,
            "status": "complete",
            "diff": list(folders),
            "rows": {"total": total, "ok": rows, "failed": total - rows},
            "models": [run.model | {"name": run.name, "metrics": conclusion.models[run.name]} for run in runs],
            "comparisons": [each.entry() for each in conclusion.comparisons],
            **conclusion.sections,
            "notes": [],
            "warnings": conclusion.warnings,
            "seconds": {"total": time.monotonic() - since},
            "worker_seconds": {},
            "versions": runs[1].summary["versions"],
            "job": first["job"]
            | {"out": out, "require": list(require), "models": [run.summary["job"]["models"][0] for run in runs]},
        }
        summary = write_summary(store, publishable(summary))
        store.sweep_drafts()
        return summary
    except (OSError, Damaged) as error:
        raise JobRefused(f"cannot compare the folders into {out}: {cause_of(error)}") from error


def _claimed(out: str, folders: Sequence[str]) -> Store:
    if f"{out}/".startswith(tuple(f"{folder}/{parts}/" for folder in folders for parts in FOLDERS)):
        raise JobRefused(f"{out} lies among the parts of a run; choose another --out")
    store = Store(out)
    is_earlier_diff = store.exists(SUMMARY) and b'"diff": [' in store.read(SUMMARY)[:200]
    if found := [name for name in (PLAN, *([] if is_earlier_diff else (SUMMARY, *CONCLUSIONS))) if store.exists(name)]:
        raise JobRefused(f"{out} holds {found[0]}, which no `diff` wrote; choose another --out")
    return store


def _compared(a: Run, b: Run, require: Sequence[str]) -> tuple[Conclusion, int]:
    """And the number of rows that both have."""
    declared = [Metric(**each) for each in a.summary["definitions"] + b.summary["definitions"]]
    task, shared = (
        a.summary.get("task") if any(each.headline for each in declared) else None,
        set(a.columns.names) & set(b.columns.names),
    )
    names = {run.summary.get("task", {}).get("name") for run in (a, b)}
    kind = TASKS.get(names.pop()) if len(names) == 1 else None
    kind = kind if kind and (task or kind.compared) else None
    if kind and task:  # as it is judged now, also where a folder's release judged it otherwise
        declared = [
            each for each in declared if each.key not in {own.key for own in kind.declared} or each.interval == "wilson"
        ] + [each for each in kind.declared if each.interval != "wilson"]
    known = [key for key in a.model["metrics"] if key in b.model["metrics"]]
    metrics = [
        each for each in {each.key: each for each in declared}.values() if each.key in known and each.unit != "oddity"
    ]
    metrics = [
        each if each.column in shared else replace(each, column=None)
        for each in sorted(metrics, key=lambda each: known.index(each.key))
    ]
    stems = [stem for stem in (kind.pool.stems if kind and kind.pool else ()) if stem in shared]
    pooled = Pooled(kind.pool, Draws(a.summary["rows"]["total"])) if kind and kind.pool and stems else None
    scores, tallies = (
        [*{each.column for each in metrics if each.column} | set(stems)],
        {run.name: ScoreTally(metrics, Record()) for run in (a, b)},
    )
    pairs, rows = (
        [(ours, theirs, _difference(a, ours, task), DifferenceTally()) for ours, theirs in paired_outputs(a, b)],
        0,
    )
    columns = [[*scores, *(pair[0]["column"] for pair in pairs)], [*scores, *(pair[1]["column"] for pair in pairs)]]
    for batches in aligned(a.batches(columns[0]), b.batches(columns[1])):
        first, second = ({name: batch[name] for name in ("row", *scores)} for batch in batches)
        if "label" in scores and not first["label"].equals(second["label"]):
            raise JobRefused(
                "the two runs read their labels as different classes; give both the same labels file and offset"
            )
        tallies[a.name].add(first)
        tallies[b.name].add(second | dict(row_losses([each for each in metrics if each.column], first, second)))
        if pooled:
            pooled.add({a.name: first, b.name: second})
        for ours, theirs, difference, tally in pairs:
            values = [real_values(batch, own["column"]) for batch, own in zip(batches, (ours, theirs))]
            with np.errstate(all="ignore"):
                classes = _classes(
                    difference, values, [first, second] if task and task["output"] == difference.output else []
                )
                tally.add({"row": first["row"], **difference.measure(values[0], values[1], classes)[1]})
        rows += batches[0].num_rows

    conclusion = Conclusion(
        doubts={run.name: doubt for run in (a, b) if (doubt := doubt_on(run))} if rows else {a.name: NO_ROWS}
    )
    are_whole = rows == a.summary["rows"]["ok"] == b.summary["rows"]["ok"]
    measured = {
        run.name: {k: np.nan if v is None else v for k, v in run.model["metrics"].items()}
        for run in (a, b)
        if are_whole
    }
    if not are_whole:
        conclusion.warnings.append(
            f"only the {rows:,} rows that both runs have are compared, by the metrics that their results hold"
        )
        computed = next(iter(pooled.pools.values())).figures() if pooled and rows else {}
        metrics = [each for each in metrics if each.column or each.key in computed or each.headline]
    own, changes = judge(metrics, tallies, measured, pooled)
    conclusion.models = {
        run.name: own[run.name] | {key: run.model["metrics"][key] for key in ("nan_count", "inf_count")}
        for run in (a, b)
    }
    comparisons = {difference.output: Comparison(a.name, b.name, difference.output) for _, _, difference, _ in pairs}
    for _, _, difference, tally in pairs:
        comparisons[difference.output].take_difference(difference, tally)
    if not (comparisons or metrics):
        raise JobRefused(
            "the two runs have neither labels nor stored outputs in common, so there is nothing to compare"
        )
    output = task["output"] if task else next(iter(comparisons), "output")
    judged = comparisons.get(output) or Comparison(a.name, b.name, output)
    judged.figures |= changes[b.name]
    if pooled and rows:
        judged.figures |= pooled.pools[b.name].against(pooled.pools[a.name])
    conclusion.comparisons = [judged, *(each for each in comparisons.values() if each is not judged)]
    for name in (TIMINGS, CLASSES, CONFUSION, CURVE):
        if tables := a.table(name) + b.table(name):
            conclusion.tables[name] = pa.concat_tables(tables)
    if task:
        judged.verdict, conclusion.sections["task"] = verdict_on(metrics, judged.figures), task | {"row_errors": {}}
        conclusion.name_lost_classes(task, headline_of(metrics))
        if judged.verdict == "different":
            conclusion.warnings.append(
                "the results are too few, or of too early a format, to give the headline an interval"
            )
    conclusion.settle(require, declared, output if task and rows else None, as_one=bool(kind and kind.decodes))
    return conclusion, rows


def _difference(run: Run, output: Mapping[str, Any], task: Mapping[str, Any] | None) -> Difference:
    field, name = (
        run.columns.field(output["column"]),
        task["output"] if task and len(run.outputs) == 1 else output["name"],
    )
    size = (
        field.type.list_size if pa.types.is_fixed_size_list(field.type) and not field.type.value_type.num_fields else 0
    )
    head = Head(**output["head"]) if output.get("head") else None
    if "head" not in output and size > 1 and (not task or task["name"] == "classification"):
        head = Head("scores", size)
    return Difference(
        1,
        name,
        element_dtype(field) is not None,
        bool(head and head.kind == "scores" and (head.classes or 0) >= 5),
        head,
        output.get("has_amounts", True),
    )


def _classes(difference: Difference, values: Sequence[Rows], scores: Sequence[Mapping[str, pa.Array]]) -> list[Any]:
    if difference.head and scores and "prediction" in scores[0]:
        return [np.asarray(own["prediction"].fill_null(NO_CLASS)) for own in scores]
    return [difference.head.predict(flat(np.asarray(own))) for own in values] if difference.head else []
