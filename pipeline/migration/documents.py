"""Converts the JSON of earlier formats to today's: a shard's tally, the plan and the summary."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeAlias

import pyarrow as pa

from pipeline.conclusion.conclusion import COMMON_METRICS
from pipeline.job.model_options import OWN_RUNTIME
from pipeline.job.spec import Job
from pipeline.metrics.confusion import NO_CLASS, Confusion
from pipeline.results.layout import CONFUSION, FORMAT
from pipeline.tasks.catalog.classification import top_metric
from pipeline.tasks.task import TASKS
from pipeline.tasks.user_metrics import user_metric

Json: TypeAlias = dict[str, Any]

_ONLY_TARGET = "litert-reference"
_TASK_OF_MEAN = {"top1": "classification", "mae": "regression", "row_accuracy": "segmentation"}
"""The three tasks of format 1, by the mean that each was judged by."""


def current_tally(tally: Json, format_: int) -> Json:
    tally = _tally_of_format_2(tally) if format_ == 1 else tally
    consumed = tally.setdefault("consumed", {})
    slices = (counted for column in consumed.get("groups", {}).values() for counted in column.values())
    for counted in (consumed, *slices):
        for scores in (*counted.get("task", {}).values(), *counted.get("user", {}).values()):
            scores["totals"] = scores.pop("own", {})
            scores["mistakes"] = scores["totals"].pop("worst", [0])
        for outputs in counted.get("differences", {}).values():
            for difference in outputs.values():
                difference["equivalent"] = difference["identical"]
                classes = {end: difference.pop(f"{end}_class", [1]) for end in ("least", "most")}
                difference["baseline_classes"] = classes
    for scores in consumed.get("task", {}).values():
        if "identical" in (totals := scores["totals"]):  # a language model's
            totals["equivalent"] = totals["identical"]
    return tally


def _tally_of_format_2(tally: Json) -> Json:
    consumed = tally.pop("evaluation", {})
    for name, old in consumed.get("task", {}).items():
        totals = old["own"]
        if "top" in totals:
            rows = sum(totals["confusion"].values())
            means = {f"top{k}": {"rows": rows, "sum": {"0": n}, "squares": {"0": n}} for k, n in totals["top"].items()}
            judged = "top1"
        else:
            judged = "mae" if "errors" in totals else "row_accuracy"
            means = {judged: totals["errors" if "errors" in totals else "rows"]}
        consumed["task"][name] = {"own": totals, "means": means, "losses": {judged: old.get("paired", {})}}
    for name, old in consumed.get("user", {}).items():
        consumed["user"][name] = {
            new: {key: parts[was] for key, parts in old.items()}
            for new, was in (("means", "own"), ("losses", "paired"))
        }
    for layer in (layer for study in consumed.get("layers", {}).values() for layer in study.values()):
        for side in ("baseline", "candidate"):
            layer |= {f"{side}_{end.removeprefix('negated_')}": kept for end, kept in layer.pop(side, {}).items()}
    return tally | {"consumed": {name: counted for name, counted in consumed.items() if counted}}


def current_plan(plan: Json, tally: Json | None) -> Json:
    """Converts a plan to today's format. `tally` is from a shard with good rows, and is in today's format already.

    Where a job key's default has changed, the plan gets that key, with the value that the folder was begun with.
    """
    begun_in = plan.get("begun_in") or plan["format"]
    options = plan["fingerprint"].setdefault("option", {})
    names = list(plan["fingerprint"]["model"])
    defaults: Json = {}
    if task := options.get("task") or (tally and _task_of(tally, begun_in)):
        defaults["task"] = options["task"] = task
    suffixes = [f" of {name}" for name in names] if len(names) > 1 else [""] * len(names)
    if "limit" in options:
        defaults["draw"] = options["draw"] = False
    if "data_format" not in options:  # it knew no layouts
        defaults["data_format"] = options["data_format"] = "files"
    if begun_in == 1:  # it read no metadata
        defaults["metadata"] = False
        options |= {f"metadata{suffix}": False for suffix in suffixes}
    for suffix in suffixes:
        if f"runtime{suffix}" not in options:  # our own interpreter had one arithmetic
            defaults["target"] = options[f"target{suffix}"] = _ONLY_TARGET
        if f"tokenizer{suffix}" in options:
            defaults["start_token"] = options[f"start_token{suffix}"] = False
    by_position = any(name.endswith(f"_{position}") for position, name in enumerate(names))
    return plan | {
        "format": FORMAT,
        "begun_as": {"format": begun_in, "defaults": defaults, "names": names * by_position},
    }


def _task_of(tally: Json, format_: int) -> str | None:
    """Where this release might infer another."""
    scores = next(iter(tally["consumed"].get("task", {}).values()), None)
    if scores is None:
        return "raw"
    task = next((task for mean, task in _TASK_OF_MEAN.items() if mean in scores["means"]), None)
    return task if format_ == 1 or task == "segmentation" else None


def current_summary(summary: Json, schema: pa.Schema | None, read_table: Callable[[str], pa.Table | None]) -> Json:
    """`schema` is that of the results."""
    if summary["format"] == 1 and summary.get("status") == "complete":
        summary = _summary_of_format_2(summary, schema or pa.schema([]), read_table(CONFUSION))
    for model in summary.get("models", ()):
        if model.get("sha256"):
            runtime = model.get("runtime", OWN_RUNTIME)
            model["target"] = {OWN_RUNTIME: _ONLY_TARGET, "onert": "one"}.get(runtime, runtime)
    is_raw = summary.get("job", {}).get("raw")
    for output in (output for model in summary.get("models", ()) for output in model.get("outputs", ())):
        if is_raw and schema and output["column"] in schema.names and "is_quantized" not in output:
            output["is_quantized"] = b"scale" in (schema.field(output["column"]).metadata or {})
    return summary | {"format": FORMAT}


def _summary_of_format_2(summary: Json, schema: pa.Schema, confusion: pa.Table | None) -> Json:
    job = {"mask_resolution": Job.model_fields["mask_resolution"].default} | summary["job"]
    kept = list(dict.fromkeys(job["keep"]))
    metrics = list(COMMON_METRICS)
    doubts = {}
    if task := summary.get("task"):
        recipe = TASKS[task["name"]]
        shown = recipe.presentation
        task |= {"counts": shown.counts, "worst_rows": shown.worst_rows, "class_rates": shown.class_rates}
        own_metrics = (metric for metric in recipe.metrics.metrics if not metric.relative)
        metrics += [replace(metric, headline=metric.key in _TASK_OF_MEAN) for metric in own_metrics]
        metrics += [top_metric(k, task.get("classes")) for k in {5, job["top_k"] or 5} - {1}]
        doubts = _sanity_failures(confusion, shown.counts) if confusion else {}
    metrics += map(user_metric, job["metric"])
    if len(summary["models"]) == 1:
        fields = list(schema)[1 + len(kept) :]
        outputs = [_output_of(field, task, job) for field in fields if field.name.partition("_")[0] == "output"]
        if task and len(outputs) == 1:
            outputs[0]["name"] = task["output"]
        summary["models"][0]["outputs"] = outputs
    return summary | {"job": job, "kept": kept, "definitions": list(map(asdict, metrics)), "doubts": doubts}


def _output_of(field: pa.Field, task: Json | None, job: Mapping[str, Any]) -> Json:
    """Format 1 did not list a model's outputs, but named their columns after them."""
    is_vector = pa.types.is_fixed_size_list(field.type) and not field.type.value_type.num_fields
    size = field.type.list_size if is_vector else 0
    has_scores = size > 1 and (not task or task["name"] == "classification")
    head = {"kind": "scores", "classes": size, "threshold": 0.0} if has_scores else None
    name = field.name.removeprefix("output_")
    return {"name": name, "column": field.name, "shape": [], "head": head, "is_quantized": job["raw"]}


def _sanity_failures(cells: pa.Table, unit: str) -> dict[str, str]:
    matrices: dict[str, Confusion] = {}
    for cell in cells.to_pylist():
        prediction = NO_CLASS if cell["prediction"] is None else cell["prediction"]
        matrices.setdefault(cell["model"], Confusion()).merge({f"{cell['label']},{prediction}": cell["count"]})
    return {model: failure for model, matrix in matrices.items() if (failure := matrix.sanity_failure(unit))}
