"""From the tally of all shards to metrics, verdicts and tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pipeline.errors import JobRefused
from pipeline.evaluation.differences import Difference
from pipeline.evaluation.examples import EXAMPLES, examples_table
from pipeline.evaluation.gates import check_gates
from pipeline.evaluation.layers.table import LAYERS, conclude_layers
from pipeline.evaluation.rows import histogram_bins, worst_rows_in
from pipeline.evaluation.tasks.confusion import CLASSES, CONFUSION
from pipeline.results.store import Store
from pipeline.tally import Tally

if TYPE_CHECKING:
    from pipeline.evaluation.evaluation import Evaluation

TABLES = (LAYERS, CLASSES, CONFUSION, EXAMPLES)
_ODD_VALUES = ("nan_count", "inf_count")

Metrics = dict[str, float]


@dataclass(frozen=True)
class Conclusion:
    model_metrics: list[Metrics]
    """For each model."""
    stand_ins: list[dict[str, Any]]
    """Further entries of the summary's `models`, for saved outputs."""
    sections: dict[str, Any]
    """Further keys of `summary.json`, such as `comparisons`."""
    tables: dict[str, pa.Table]
    """Further files of the output folder, by name."""
    warnings: list[str]


def check_requirements(evaluation: "Evaluation") -> None:
    """Before any work: the metrics of no rows have the same names as those of all."""
    check_gates(evaluation.job.require, *_measured(evaluation, {}, None))


def conclude(evaluation: "Evaluation", tally: Tally, store: Store) -> Conclusion:
    job, task, contenders = evaluation.job, evaluation.task, evaluation.contenders
    models, comparisons = _measured(evaluation, tally, store)
    sections: dict[str, Any] = {
        "comparisons": comparisons,
        "requirements": check_gates(job.require, models, comparisons),
    }
    tables, warnings = dict[str, pa.Table](), list(_warnings(evaluation, models, comparisons))
    if task:
        own = {name: _task_tally(tally, name) for name in models}
        sections["task"] = {"name": task.name, "label": job.label, "output": task.output, **task.describe(own)}
        tables |= task.tables(own)
        warnings += task.warnings(own[contenders[0].name])
    if evaluation.studies:
        tables[LAYERS], sections["layers"] = conclude_layers(evaluation.studies, tally.get("layers", {}))
        warnings += [warning for study in evaluation.studies for warning in study.warnings()]
    if examples := list(_examples(evaluation, tally)):
        tables[EXAMPLES] = examples_table(examples, evaluation.dataset, evaluation.binding, job.keep)
    stand_ins = [
        {"name": each.name, "sha256": None, "metrics": models[each.name], "columns": dict(each.columns)}
        for each in contenders
        if each.columns
    ]
    return Conclusion(
        [models[each.name] for each in contenders if not each.columns], stand_ins, sections, tables, warnings
    )


def _measured(
    evaluation: "Evaluation", tally: Tally, store: Store | None
) -> tuple[dict[str, Metrics], list[dict[str, Any]]]:
    task, models = evaluation.task, {}
    for index, contender in enumerate(evaluation.contenders):
        name, odd = contender.name, tally.get("values", {}).get(contender.name, {}).values()
        metrics = {key: sum(counts[key] for counts in odd) for key in _ODD_VALUES}
        if task:
            metrics = task.metrics(_task_tally(tally, name)) | task.read_back(store, name if index else None) | metrics
        models[name] = _with_own(metrics, evaluation.user_metrics.metrics(tally.get("user", {}), name))
    return models, [_comparison(evaluation, difference, tally, models) for difference in evaluation.differences]


def _comparison(
    evaluation: "Evaluation", difference: Difference, tally: Tally, models: dict[str, Metrics]
) -> dict[str, Any]:
    task, output = evaluation.task, difference.output
    baseline, candidate = evaluation.contenders[0].name, evaluation.contenders[difference.contender].name
    own = _difference_tally(evaluation, difference, tally)
    metrics = difference.metrics(own)
    for side, name in (("baseline", baseline), ("candidate", candidate)):
        odd = tally.get("values", {}).get(name, {}).get(output, {})
        metrics |= {f"{side}_{key}": odd.get(key, 0) for key in _ODD_VALUES}
    verdict = "different"
    if task and task.output == output:
        paired = tally.get("task", {}).get(candidate, {}).get("paired", {})
        metrics |= task.contrast(models[baseline], models[candidate], paired)
        verdict = task.verdict(metrics)
    if output == (task.output if task else next(iter(evaluation.contenders[difference.contender].outputs))):
        metrics = _with_own(metrics, evaluation.user_metrics.contrast(tally.get("user", {}), candidate))
    if metrics["identical"] == 1 and verdict not in ("worse", "better"):
        verdict = "identical"
    return {
        "baseline": baseline,
        "candidate": candidate,
        "output": output,
        "verdict": verdict,
        "names_a_class": "flipped" in own,
        "metrics": metrics,
        "row_mae": histogram_bins(own.get("histogram", {})),
    }


def _with_own(metrics: Metrics, users: Metrics) -> Metrics:
    if clash := sorted(metrics.keys() & users.keys()):
        raise JobRefused(f"--metric: this job has a metric {clash[0]} already; give your function another name")
    return metrics | users


def _task_tally(tally: Tally, contender: str) -> Tally:
    return dict(tally.get("task", {}).get(contender, {}).get("own", {}))


def _difference_tally(evaluation: "Evaluation", difference: Difference, tally: Tally) -> Tally:
    candidate = evaluation.contenders[difference.contender].name
    return dict(tally.get("differences", {}).get(candidate, {}).get(difference.output, {}))


def _examples(evaluation: "Evaluation", tally: Tally) -> Iterator[dict[str, Any]]:
    if evaluation.task and not evaluation.differences:
        about = {"kind": "mistake", "model": evaluation.contenders[0].name, "output": evaluation.task.output}
        yield from (about | row for row in worst_rows_in(_task_tally(tally, about["model"]).get("worst")))
    for difference in evaluation.differences:
        about = {"model": evaluation.contenders[difference.contender].name, "output": difference.output}
        own = _difference_tally(evaluation, difference, tally)
        for kind in ("flipped", "worst"):
            yield from ({"kind": kind} | about | row for row in worst_rows_in(own.get(kind)))


def _warnings(evaluation: "Evaluation", models: dict[str, Metrics], comparisons: list[dict[str, Any]]) -> Iterator[str]:
    for name, metrics in models.items():
        if metrics["nan_count"] or metrics["inf_count"]:
            yield f"{name} gave {metrics['nan_count']:,} NaN and {metrics['inf_count']:,} infinite values"
    for each in evaluation.contenders[1:]:
        for output in (key for key in evaluation.contenders[0].outputs if key not in each.outputs):
            yield f"{each.name} has no output to compare with the baseline's {output!r}"
        for output in each.surplus:
            yield f"the baseline has no output to compare with {output!r} of {each.name}"
    for comparison in comparisons:
        if rows := comparison["metrics"]["shape_mismatches"]:
            yield (
                f"{comparison['output']!r} of {comparison['candidate']} has another shape than the baseline's in "
                f"{rows:,} rows, which the averaged differences leave out"
            )
