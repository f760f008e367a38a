"""From the tally of all shards, and from the stored scores, to metrics, verdicts and tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.errors import JobRefused
from pipeline.evaluation import differences, judging
from pipeline.evaluation.comparisons import Comparison, settle_verdicts
from pipeline.evaluation.evaluation import Evaluation
from pipeline.evaluation.examples import examples_table, worst_rows
from pipeline.evaluation.gates import check_gates
from pipeline.evaluation.groups import groups_table
from pipeline.evaluation.judging import Figures, judge
from pipeline.evaluation.layers import table as layers
from pipeline.evaluation.outputs import ODD_VALUES
from pipeline.evaluation.stored import Pooled, StoredScores, pool_scores
from pipeline.evaluation.task import Task
from pipeline.measures.accumulators import Keyed
from pipeline.measures.metrics import Metric, glossary, headline_of
from pipeline.results.layout import CLASSES, EXAMPLES, GROUPS, LAYERS

_SIDES = ("baseline", "candidate")
COMMON_METRICS = (
    *differences.METRICS,
    *judging.METRICS,
    *layers.METRICS,
    *ODD_VALUES,
    *(
        replace(odd, key=f"{side}_{odd.key}", title=f"{odd.title} in the {side}")
        for odd in ODD_VALUES
        for side in _SIDES
    ),
)
NO_ROWS = "has no row that could be run"
_GROUPS_WITH_DRAWS = 100
_ROWS_OF_ONE_ANSWER = 20


@dataclass
class Conclusion:
    models: dict[str, Figures] = field(default_factory=dict)
    """For each model, and for saved outputs."""
    comparisons: list[Comparison] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)
    """By a model's name, why its figures say nothing."""
    sections: dict[str, Any] = field(default_factory=dict)
    """Further keys of `summary.json`."""
    tables: dict[str, pa.Table] = field(default_factory=dict)
    files: dict[str, Iterable[bytes]] = field(default_factory=dict)
    """These two are further files of the output folder, by name."""
    warnings: list[str] = field(default_factory=list)

    def settle(self, require: Sequence[str], declared: Sequence[Metric], judged: str | None, *, as_one: bool) -> None:
        """The verdicts and the gates. Raises `JobRefused` for a gate on a metric that there is not."""
        settle_verdicts(self.comparisons, judged, self.doubts, as_one=as_one)
        is_empty = NO_ROWS in self.doubts.values()
        checks = check_gates(require, self.models, self.comparisons, glossary(declared), self.doubts, is_empty=is_empty)
        definitions = list({metric.key: asdict(metric) for metric in declared}.values())
        self.sections |= {"requirements": checks, "doubts": self.doubts, "definitions": definitions}
        self.warnings[:0] = [f"{name} {doubt}" for name, doubt in self.doubts.items()]

    def name_lost_classes(self, task: Mapping[str, Any], headline: Metric) -> None:
        for each in self.comparisons if CLASSES in self.tables and task["class_rates"] else ():
            if each.output == task["output"]:
                sides, rate = (each.baseline, each.candidate), task["class_rates"][0]
                each.details["classes_lost"] = judging.classes_lost(
                    self.tables[CLASSES], rate, *sides, by_rows=bool(headline.column)
                )


def check_requirements(evaluation: Evaluation, empty: Keyed[Any]) -> None:
    """Before any work: the metrics of no rows have the same names as those of all."""
    _with_odd_values(_measured(evaluation, empty, None), empty).settle(
        evaluation.options.require, _declared(evaluation), None, as_one=False
    )


def conclusion_so_far(evaluation: Evaluation, tally: Keyed[Any]) -> Conclusion:
    """The figures that the tally alone gives, and their definitions."""
    so_far = _measured(evaluation, tally, None)
    so_far.sections["definitions"] = list(map(asdict, _declared(evaluation)))
    return so_far


def conclude(evaluation: Evaluation, tally: Keyed[Any], stored: StoredScores, rows: int) -> Conclusion:
    """`rows` is the number of good ones."""
    options, task, names = evaluation.options, evaluation.task, evaluation.lineup.names
    pooled, pooled_groups = None, dict[tuple[str, str], Pooled]()
    if task and task.pool and (task.column or len(names) > 1):
        pooled, pooled_groups = pool_scores(task.pool, stored, names, evaluation.dataset.rows, options.group_by)
    conclusion = _with_odd_values(_measured(evaluation, tally, pooled), tally)
    conclusion.warnings += _warnings(evaluation, conclusion, tally)
    if task:
        _conclude_task(conclusion, evaluation, task, tally, pooled)
        for at, name in enumerate(names):
            conclusion.files |= task.files(name if at else None, partial(stored.parts, name if at else None))
    if not rows:
        conclusion.doubts = {names[0]: NO_ROWS}
    conclusion.settle(
        options.require,
        _declared(evaluation),
        task.output if task and rows else None,
        as_one=bool(task and task.decodes),
    )
    if options.group_by:
        conclusion.tables[GROUPS] = groups_table(list(_group_rows(evaluation, tally, pooled_groups)))
    if studies := evaluation.probing.studies:
        conclusion.tables[LAYERS], conclusion.sections["layers"] = layers.conclude_layers(studies, tally["layers"])
        conclusion.warnings += [warning for study in studies for warning in study.warnings()]
    if evaluation.following:
        conclusion.sections["steps"] = [
            {"candidate": name, "output": evaluation.following.output, "growth": growth}
            for name, own in tally["steps"].parts.items()
            if (growth := own.growth())
        ]
    if examples := list(worst_rows(evaluation, tally)):
        conclusion.tables[EXAMPLES] = examples_table(
            examples, evaluation.dataset, evaluation.lineup.binding, stored.keep
        )
    return conclusion


def _declared(evaluation: Evaluation) -> list[Metric]:
    task, users = evaluation.task, evaluation.user_metrics
    own = () if not task else task.metrics if task.column else list(task.agreement_metrics().values())
    return [*COMMON_METRICS, *own, *(task.compared if task else ()), *(users.metrics if users else ())]


def _measured(evaluation: Evaluation, tally: Keyed[Any], pooled: Pooled | None, *, draw: bool = True) -> Conclusion:
    """The figures of all rows, or of a group's."""
    task, users, (baseline, *candidates) = evaluation.task, evaluation.user_metrics, evaluation.lineup.names
    models: dict[str, Figures] = {name: {} for name in evaluation.lineup.names}
    comparisons = {
        (name, task.output): Comparison(baseline, name, task.output) for name in candidates if task and task.decodes
    }
    for each in evaluation.comparing.differences:
        key = candidates[each.predictor - 1], each.output
        comparisons.setdefault(key, Comparison(baseline, *key)).take_difference(
            each, tally["differences"][key[0]][key[1]]
        )
    if task:
        tallies = {name: tally["task"][name] for name in models}
        measured = {name: task.measure(each.own) for name, each in tallies.items()}
        own, changes = judge(task.metrics, tallies, measured, pooled, draw=draw and bool(task.column))
        models |= own if task.column else {}
        for name in candidates:
            judged = comparisons.setdefault((name, task.output), Comparison(baseline, name, task.output))
            agreement = {metric.key: own[name][key] for key, metric in task.agreement_metrics().items()}
            judged.figures |= changes[name] if task.column else agreement
            found = task.against_baseline(tallies[name].own)
            found |= pooled.pools[name].against(pooled.pools[baseline]) if pooled and pooled.pools else {}
            judged.figures |= {metric.key: found.get(metric.key, math.nan) for metric in task.compared}
            judged.verdict = judging.verdict_on(task.metrics, judged.figures) if task.column else judged.verdict
    if users:
        own, changes = judge(users.metrics, {name: tally["user"][name] for name in models}, {}, None)
        for name, figures in models.items():
            _join(figures, own[name])
        for name in candidates:
            first = next(
                each
                for each in comparisons.values()
                if each.candidate == name and (not task or each.output == task.output)
            )
            _join(first.figures, changes[name])
    return Conclusion(models, sorted(comparisons.values(), key=lambda each: candidates.index(each.candidate)))


def _with_odd_values(conclusion: Conclusion, tally: Keyed[Any]) -> Conclusion:
    for name, figures in conclusion.models.items():
        _join(
            figures,
            {odd.key: sum(own.counts[odd.key] for own in tally["values"][name].parts.values()) for odd in ODD_VALUES},
        )
    for each in conclusion.comparisons:
        for side, name in zip(_SIDES, (each.baseline, each.candidate)):
            each.figures |= {
                f"{side}_{odd.key}": tally["values"][name][each.output].counts[odd.key] for odd in ODD_VALUES
            }
    return conclusion


def _join(figures: Figures, more: Figures) -> None:
    if clash := sorted(figures.keys() & more.keys()):
        raise JobRefused(f"--metric: this job has a metric {clash[0]} already; give your function another name")
    figures |= more


def _conclude_task(
    conclusion: Conclusion, evaluation: Evaluation, task: Task, tally: Keyed[Any], pooled: Pooled | None
) -> None:
    own = {name: tally["task"][name].own for name in conclusion.models}
    section = {
        "name": task.name,
        "label": evaluation.options.label,
        "output": task.output,
        **task.wording(),
        **task.describe(own),
    }
    conclusion.sections["task"] = section
    if task.column:
        conclusion.tables |= task.tables(own, pooled.pools if pooled else {})
        conclusion.warnings += task.warnings(next(iter(own.values())))
        conclusion.doubts = {name: doubt for name in own if (doubt := task.doubt(own[name], conclusion.models[name]))}
        conclusion.name_lost_classes(section, headline_of(task.metrics))


def _group_rows(
    evaluation: Evaluation, tally: Keyed[Any], pooled: Mapping[tuple[str, str], Pooled]
) -> Iterator[dict[str, Any]]:
    for column in evaluation.options.group_by:
        groups = tally["groups"][column].parts
        for value, own in sorted(groups.items()):
            found = _measured(evaluation, own, pooled.get((column, value)), draw=len(groups) <= _GROUPS_WITH_DRAWS)
            for name, figures in found.models.items():
                compared = [each for each in found.comparisons if each.candidate == name]
                compared.sort(key=lambda each: bool(evaluation.task and each.output != evaluation.task.output))
                against = {key: x for each in compared[:1] for key, x in each.figures.items() if key not in figures}
                yield {"column": column, "value": value, "model": name, "rows": own["rows"].value, **figures, **against}


def _warnings(evaluation: Evaluation, conclusion: Conclusion, tally: Keyed[Any]) -> Iterator[str]:
    for name, metrics in conclusion.models.items():
        if metrics["nan_count"] or metrics["inf_count"]:
            yield f"{name} gave {metrics['nan_count']:,} NaN and {metrics['inf_count']:,} infinite values"
    baseline, *candidates = evaluation.lineup.predictors
    for each in () if evaluation.task and evaluation.task.decodes else candidates:
        for output in (key for key in baseline.outputs if key not in each.outputs):
            yield f"{each.name} has no output to compare with the baseline's {output!r}"
        for output in each.surplus:
            yield f"the baseline has no output to compare with {output!r} of {each.name}"
    for comparison in conclusion.comparisons:
        if rows := comparison.figures.get("shape_mismatches"):
            yield (
                f"{comparison.output!r} of {comparison.candidate} has another shape than the baseline's in "
                f"{rows:,} rows, which the averaged differences leave out"
            )
    for difference in evaluation.comparing.differences if not evaluation.task else ():
        own = tally["differences"][candidates[difference.predictor - 1].name][difference.output]
        if (
            difference.head
            and own.rows.value >= _ROWS_OF_ONE_ANSWER
            and None is not own.least_class.value == own.most_class.value
        ):
            yield (
                f"the largest value of {difference.output!r} of {baseline.name} is number "
                f"{own.least_class.value:.0f} in every row; if that is one answer to everything, check the "
                "preprocessing before you trust the agreement"
            )
