"""From the tally of all shards to metrics, verdicts and tables."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.errors import JobRefused
from pipeline.evaluation import differences, scoring
from pipeline.evaluation.differences import Difference
from pipeline.evaluation.evaluation import Evaluation
from pipeline.evaluation.examples import examples_table
from pipeline.evaluation.gates import check_gates
from pipeline.evaluation.layers import table as layers
from pipeline.evaluation.outputs import ODD_VALUES
from pipeline.measures.accumulators import Columns, Keyed
from pipeline.measures.metrics import glossary, headline_of
from pipeline.results.columns import column_name
from pipeline.results.layout import EXAMPLES, LAYERS
from pipeline.storage.store import Store

Figures = dict[str, float]

_SIDES = ("baseline", "candidate")
COMMON_METRICS = (
    *differences.METRICS,
    *scoring.METRICS,
    *layers.METRICS,
    *ODD_VALUES,
    *(
        replace(odd, key=f"{side}_{odd.key}", title=f"{odd.title} in the {side}")
        for odd in ODD_VALUES
        for side in _SIDES
    ),
)


@dataclass
class Conclusion:
    models: dict[str, Figures] = field(default_factory=dict)
    """For each model, and for saved outputs."""
    sections: dict[str, Any] = field(default_factory=lambda: {"comparisons": []})
    """Further keys of `summary.json`."""
    tables: dict[str, pa.Table] = field(default_factory=dict)
    """Further files of the output folder, by name."""
    warnings: list[str] = field(default_factory=list)


def measure(evaluation: Evaluation, tally: Keyed[Any], store: Store | None) -> Conclusion:
    """The metrics and the gates. Those of no rows have the same names as those of all, so this can refuse early."""
    scorers = {"task": evaluation.task, "user": evaluation.user_metrics}
    declared = [*COMMON_METRICS, *(metric for task in scorers.values() if task for metric in task.metrics)]
    models = {name: _own(evaluation, tally, store, index) for index, name in enumerate(evaluation.lineup.names)}
    comparisons = [_comparison(evaluation, each, tally, models) for each in evaluation.comparing.differences]
    sections = {
        "comparisons": comparisons,
        "requirements": check_gates(evaluation.options.require, models, comparisons, glossary(declared)),
        "definitions": list({metric.key: asdict(metric) for metric in declared}.values()),
    }
    return Conclusion(models, sections)


def conclude(evaluation: Evaluation, tally: Keyed[Any], store: Store) -> Conclusion:
    conclusion, task, names = measure(evaluation, tally, store), evaluation.task, evaluation.lineup.names
    sections, tables, warnings = conclusion.sections, conclusion.tables, conclusion.warnings
    warnings += _warnings(evaluation, conclusion)
    if task:
        own = {name: tally["task"][name].own for name in names}
        sections["task"] = {"name": task.name, "label": evaluation.options.label, "output": task.output}
        sections["task"] |= {"counts": task.counts, "worst_rows": task.worst_rows, **task.describe(own)}
        tables |= task.tables(own)
        warnings += task.warnings(own[names[0]])
    if studies := evaluation.probing.studies:
        tables[LAYERS], sections["layers"] = layers.conclude_layers(studies, tally["layers"])
        warnings += [warning for study in studies for warning in study.warnings()]
    if examples := list(_examples(evaluation, tally)):
        tables[EXAMPLES] = examples_table(
            examples, evaluation.dataset, evaluation.lineup.binding, evaluation.options.keep
        )
    return conclusion


def _own(evaluation: Evaluation, tally: Keyed[Any], store: Store | None, index: int) -> Figures:
    name, task, users = evaluation.lineup.names[index], evaluation.task, evaluation.user_metrics
    odd = tally["values"][name].parts.values()
    figures = {metric.key: sum(each.counts[metric.key] for each in odd) for metric in ODD_VALUES}
    if task:
        measured = task.measure(tally["task"][name].own) | task.read_back(
            partial(_stored, store, name if index else None)
        )
        figures = scoring.own_figures(task.metrics, tally["task"][name], measured) | figures
    return _joined(figures, scoring.own_figures(users.metrics, tally["user"][name], {}) if users else {})


def _stored(store: Store | None, candidate: str | None, *stems: str) -> Iterator[Columns]:
    names = {stem: column_name(stem, None, None if stem == "label" else candidate) for stem in stems}
    for part in store.parts("results") if store else ():
        table = store.read_table(part, list(names.values())) if store else {}
        yield {stem: table[name].combine_chunks() for stem, name in names.items()}


def _comparison(
    evaluation: Evaluation, difference: Difference, tally: Keyed[Any], models: dict[str, Figures]
) -> dict[str, Any]:
    task, users, output = evaluation.task, evaluation.user_metrics, difference.output
    baseline, candidate = evaluation.lineup.names[0], evaluation.lineup.names[difference.predictor]
    own = tally["differences"][candidate][output]
    figures, verdict = difference.figures(own), "different"
    for side, name in zip(_SIDES, (baseline, candidate)):
        figures |= {f"{side}_{odd.key}": tally["values"][name][output].counts[odd.key] for odd in ODD_VALUES}
    if task and task.output == output:
        figures |= scoring.changes(task.metrics, models[baseline], models[candidate], tally["task"][candidate])
        verdict = scoring.verdict_on(headline_of(task.metrics), figures)
    if users and output == (
        task.output if task else next(iter(evaluation.lineup.predictors[difference.predictor].outputs))
    ):
        figures = _joined(
            figures, scoring.changes(users.metrics, models[baseline], models[candidate], tally["user"][candidate])
        )
    return {
        "baseline": baseline,
        "candidate": candidate,
        "output": output,
        "verdict": "identical" if figures["identical"] == 1 and verdict not in ("worse", "better") else verdict,
        "names_a_class": difference.head is not None,
        "metrics": figures,
        "row_mae": own.histogram.bins(),
    }


def _joined(figures: Figures, users: Figures) -> Figures:
    if clash := sorted(figures.keys() & users.keys()):
        raise JobRefused(f"--metric: this job has a metric {clash[0]} already; give your function another name")
    return figures | users


def _examples(evaluation: Evaluation, tally: Keyed[Any]) -> Iterator[dict[str, Any]]:
    names, task, compared = evaluation.lineup.names, evaluation.task, evaluation.comparing.differences
    if task and not compared and (worst := getattr(tally["task"][names[0]].own, "worst", None)):
        yield from ({"kind": "mistake", "model": names[0], "output": task.output} | row for row in worst.rows())
    for difference in compared:
        about = {"model": names[difference.predictor], "output": difference.output}
        own = tally["differences"][about["model"]][difference.output]
        for kind, worst in (("flipped", own.flipped), ("worst", own.worst)):
            yield from ({"kind": kind} | about | row for row in worst.rows())


def _warnings(evaluation: Evaluation, conclusion: Conclusion) -> Iterator[str]:
    for name, metrics in conclusion.models.items():
        if metrics["nan_count"] or metrics["inf_count"]:
            yield f"{name} gave {metrics['nan_count']:,} NaN and {metrics['inf_count']:,} infinite values"
    baseline, *candidates = evaluation.lineup.predictors
    for each in candidates:
        for output in (key for key in baseline.outputs if key not in each.outputs):
            yield f"{each.name} has no output to compare with the baseline's {output!r}"
        for output in each.surplus:
            yield f"the baseline has no output to compare with {output!r} of {each.name}"
    for comparison in conclusion.sections["comparisons"]:
        if rows := comparison["metrics"]["shape_mismatches"]:
            yield (
                f"{comparison['output']!r} of {comparison['candidate']} has another shape than the baseline's in "
                f"{rows:,} rows, which the averaged differences leave out"
            )
