"""The summary of a finished job, of any format so far."""

from dataclasses import asdict, replace
from typing import Any

from pipeline.errors import Damaged, JobRefused
from pipeline.evaluation.conclusion import COMMON_METRICS
from pipeline.evaluation.task import TASKS
from pipeline.evaluation.tasks.classification import top_metric
from pipeline.evaluation.user_metrics import name_of, user_metric
from pipeline.results.layout import FORMAT, PLAN, SUMMARY
from pipeline.results.parts import stored_shards, stored_stamps
from pipeline.storage.store import Store

_JUDGED_IN_FORMAT_1 = {"classification": "top1", "regression": "mae", "segmentation": "row_accuracy"}


def read_summary(store: Store, folder: str) -> dict[str, Any]:
    """`folder` is what the user calls it. Raises `JobRefused`, or what reading and parsing raise."""
    if not store.exists(SUMMARY):
        raise JobRefused(f"there is no {SUMMARY} in {folder}; give the --out folder of a job")
    summary = store.read_json(SUMMARY)
    if not isinstance(summary, dict) or summary.get("format") not in range(1, FORMAT + 1):
        raise JobRefused(f"the {SUMMARY} in {folder} is not circleval's, or not of format {FORMAT} or earlier")
    if summary["status"] != "complete":
        raise JobRefused(f"the job in {folder} is {summary['status']}, not complete; run it again to finish it")
    return _with_definitions(summary) if summary["format"] == 1 else summary


def fault_in_parts(store: Store, summary: dict[str, Any]) -> str | None:
    """Why the parts no longer hold what the summary says, with the remedy."""
    plan_id, rows, remedy = store.read_json(PLAN)["id"], 0, "run its job again to redo"
    for _, found in stored_shards(store, plan_id, stored_stamps(store, plan_id)[1]):
        if isinstance(found, Damaged):
            return f"{found}; {remedy} it"
        rows += sum(found["rows"].values()) if found else 0
    return None if rows == summary["rows"]["total"] else f"parts of {store.location} are missing; {remedy} them"


def _with_definitions(summary: dict[str, Any]) -> dict[str, Any]:
    job, metrics = summary["job"], list(COMMON_METRICS)
    if task := summary.get("task"):
        kind = TASKS[task["name"]]
        task |= kind.wording()
        metrics += [replace(each, headline=each.key == _JUDGED_IN_FORMAT_1[kind.name]) for each in kind.declared]
        metrics += [top_metric(k, task.get("classes")) for k in {5, job["top_k"] or 5} - {1}]
    metrics += map(user_metric, map(name_of, job["metric"]))
    return summary | {"definitions": list(map(asdict, metrics)), "doubts": {}, "notes": []}
