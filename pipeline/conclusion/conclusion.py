"""`conclude`, which makes the summary of `run`, `compare`, `diff` and `quantize`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pipeline.conclusion import judging
from pipeline.conclusion.broken import mark_broken_models
from pipeline.conclusion.evidence import ONE_SIDED, figures_of, overrule_checks, require_evidence
from pipeline.conclusion.examples import RowDetails, examples_table
from pipeline.conclusion.gates import Gate, check_gates
from pipeline.conclusion.judging import Estimates, Judged, add_figures, estimate, judge
from pipeline.conclusion.stored import (
    SLICES_WITH_A_BOOTSTRAP,
    STRETCH_VALUES,
    AllStatistics,
    Mapper,
    Slice,
    StoredScores,
    read_statistics,
)
from pipeline.conclusion.units import read_dependence
from pipeline.conclusion.verdicts import name_lost_classes, settle_verdicts
from pipeline.layers import table as layers
from pipeline.layers.study import Study
from pipeline.measuring import differences
from pipeline.measuring.outputs import NOT_FINITE
from pipeline.measuring.tally import Measures, Tally
from pipeline.metrics.accumulators import NULL_GROUP
from pipeline.metrics.costs import COSTS
from pipeline.metrics.dependence import Dependence
from pipeline.metrics.intervals import SIGNIFICANCE
from pipeline.metrics.metric import Figures, Metric, glossary
from pipeline.results.layout import CLASSES, EXAMPLES, GROUPS, LAYERS
from pipeline.results.summary import HistogramSummary, StepStudy, Summary

_SIDES = ("baseline", "candidate")
COMMON_METRICS = (
    *differences.METRICS,
    *judging.METRICS,
    *COSTS,
    *layers.METRICS,
    *NOT_FINITE,
    *(
        replace(metric, key=f"{side}_{metric.key}", title=f"{metric.title} in the {side}")
        for metric in NOT_FINITE
        for side in _SIDES
    ),
)
_ROWS_OF_ONE_ANSWER = 20


@dataclass(frozen=True)
class Evidence:
    """All that was measured."""

    measures: Measures
    tally: Tally
    stored: StoredScores
    details: RowDetails
    studies: Sequence[Study] = ()
    followed_output: str | None = None
    """The one that was followed along the steps of sequences."""
    among_workers: Mapper = map
    costs: Mapping[str, Figures] = field(default_factory=dict)
    """The costs that a gate names, by model."""
    significance: float = SIGNIFICANCE
    """The rate at which an interval may miss. It is lower for rows that were looked at several times."""


class Conclusion(NamedTuple):
    summary: Summary
    tables: dict[str, pa.Table]
    """Further files of the output folder, by name."""


def conclude(outline: Summary, evidence: Evidence, require: Sequence[str]) -> Conclusion:
    """Completes the `outline`, which says what ran on what. Raises `JobRefused` for a gate on an unknown metric."""
    measures = evidence.measures
    tally = evidence.tally
    statistics, dependence = _read_back(evidence, outline.rows.total)
    estimates = estimate(measures, tally, statistics.get(None), dependence[None])
    judged = judge_all_rows(estimates, tally, evidence.costs, evidence.significance)

    summary = outline.model_copy(deep=True)
    for model in summary.models:
        model.metrics = judged.models[model.name]
    summary.comparisons = judged.comparisons
    summary.definitions = definitions_of(measures)
    summary.task = measures.task and measures.task.model_copy()
    tables = {}
    if not summary.rows.ok:
        summary.doubts = {measures.models[0]: "has no row that could be run"}
    elif measures.has_labels:
        tables = _add_task_findings(summary, measures, tally, statistics.get(None))
    mark_broken_models(summary, measures, tally)
    settle_verdicts(summary, as_one=measures.compares_predictions)
    metrics = glossary(summary.definitions)
    summary.requirements = check_gates(require, judged, metrics)
    if require:
        require_evidence(summary, metrics, judge(estimates, ONE_SIDED * evidence.significance / SIGNIFICANCE))
    overrule_checks(summary, metrics)
    summary.warnings += [f"{name} {failure}" for name, failure in summary.doubts.items()]
    summary.warnings += _warnings(measures, tally, judged)

    if measures.group_by:
        tables[GROUPS] = _groups_table(measures, tally, statistics, dependence)
    if evidence.studies:
        tables[LAYERS], summary.layers = layers.conclude_layers(evidence.studies, tally.layers)
        summary.warnings += [warning for study in evidence.studies for warning in study.warnings()]
    if output := evidence.followed_output:
        growths = {name: steps.growth() for name, steps in tally.steps.parts.items()}
        summary.steps = [
            StepStudy(candidate=name, output=output, growth=growth) for name, growth in growths.items() if growth
        ]
    if examples := examples_table(measures, tally, evidence.followed_output, evidence.details):
        tables[EXAMPLES] = examples
    return Conclusion(summary, tables)


def _read_back(evidence: Evidence, rows: int) -> tuple[dict[Slice, AllStatistics], Mapping[Slice, Dependence]]:
    """Reads the stored results for the metrics of the whole set, and for how far the rows depend on each other."""
    measures = evidence.measures
    stored = evidence.stored
    among_workers = evidence.among_workers
    statistics = {}
    if kind := measures.task_metrics.statistics:
        statistics = read_statistics(kind, stored, rows, measures.group_by, measures.unit, among_workers)
    (dependence,) = (among_workers if rows >= STRETCH_VALUES else map)(partial(read_dependence, measures), [stored])
    return statistics, dependence


def undecided_gates(evidence: Evidence, rows: int, require: Sequence[str]) -> list[str]:
    """The gates whose interval, on so many rows, does not lie on one side of their bound, or that have no interval."""
    statistics, dependence = _read_back(evidence, rows)
    estimates = estimate(evidence.measures, evidence.tally, statistics.get(None), dependence[None])
    judged = judge_all_rows(estimates, evidence.tally, evidence.costs, evidence.significance)
    metrics = glossary(definitions_of(evidence.measures))
    undecided = []
    for check in check_gates(require, judged, metrics):
        gate = Gate.parse(check.require)
        figures = figures_of(check, judged)
        low, high = (figures.get(end, math.nan) for end in metrics[check.metric].ends)
        is_one_sided = gate.relation != "==" and low <= high and gate.admits(low) == gate.admits(high)
        if not (is_one_sided or check.metric in evidence.costs.get(check.model, ())):
            undecided.append(check.require)
    return undecided


def check_requirements(measures: Measures, require: Sequence[str], costs: Mapping[str, Figures]) -> None:
    """Refuses a gate on an unknown metric before any work. The figures of no rows have the names of those of all."""
    empty = Tally(measures)
    judged = judge_all_rows(estimate(measures, empty), empty, costs)
    check_gates(require, judged, glossary(definitions_of(measures)))


def definitions_of(measures: Measures) -> list[Metric]:
    metrics = (*COMMON_METRICS, *measures.task_metrics.metrics, *measures.user_metrics.metrics)
    return list({metric.key: metric for metric in metrics}.values())


def judge_all_rows(
    estimates: Estimates, tally: Tally, costs: Mapping[str, Figures], significance: float = SIGNIFICANCE
) -> Judged:
    """Judges the whole data set, and adds the costs and the counts of values that are not finite."""
    judged = judge(estimates, significance)
    for name, figures in judged.models.items():
        add_figures(figures, costs.get(name, {}))
        outputs = tally.values[name].parts.values()
        add_figures(
            figures, {metric.key: sum(output.counts[metric.key] for output in outputs) for metric in NOT_FINITE}
        )
    for comparison in judged.comparisons:
        for side, name in zip(_SIDES, (comparison.baseline, comparison.candidate)):
            counts = tally.values[name][comparison.output].counts
            comparison.metrics |= {f"{side}_{metric.key}": counts[metric.key] for metric in NOT_FINITE}
    return judged


def _add_task_findings(
    summary: Summary, measures: Measures, tally: Tally, statistics: AllStatistics | None
) -> dict[str, pa.Table]:
    """Returns the task's tables, each with all models' rows."""
    assert summary.task
    pieces = defaultdict(list)
    histograms = {}
    for name in measures.models:
        totals = tally.task[name].totals
        if failure := totals.sanity_failure(summary.model_named(name).metrics):
            summary.doubts[name] = failure
        if histogram := totals.error_histogram():
            histograms[name] = HistogramSummary.of(histogram)
        for file, table in totals.tables(statistics.models[name] if statistics else None).items():
            pieces[file].append(table.add_column(0, "model", pa.repeat(name, table.num_rows)))
    summary.task.row_errors = histograms or None
    tables = {file: pa.concat_tables(parts) for file, parts in pieces.items()}
    if CLASSES in tables:
        name_lost_classes(summary, tables[CLASSES])
    return tables


def _groups_table(
    measures: Measures, tally: Tally, statistics: Mapping[Slice, AllStatistics], dependence: Mapping[Slice, Dependence]
) -> pa.Table:
    judged_output = measures.task.output if measures.task else None
    rows: list[dict[str, str | float | None]] = []
    count = sum(len(tally.groups[column].parts) for column in measures.group_by)
    for column in measures.group_by:
        slices = tally.groups[column].parts
        for value, counted in sorted(slices.items()):
            key = (column, value)
            draw = len(slices) <= SLICES_WITH_A_BOOTSTRAP
            judged = judge(estimate(measures, counted, statistics.get(key), dependence[key], draw=draw), slices=count)
            for name, figures in judged.models.items():
                compared = [comparison for comparison in judged.comparisons if comparison.candidate == name]
                first = min(compared, key=lambda comparison: comparison.output != judged_output, default=None)
                against = (
                    {name: figure for name, figure in first.metrics.items() if name not in figures} if first else {}
                )
                place = {"column": column, "value": None if value == NULL_GROUP else value, "model": name}
                verdict = first.verdict if first and measures.has_labels else None
                rows.append({**place, "rows": counted.rows.value, "verdict": verdict, **figures, **against})
    first_columns = {"column": pa.string(), "value": pa.string(), "model": pa.string(), "rows": pa.int64()}
    first_columns["verdict"] = pa.string()
    figure_columns = {key: pa.float64() for row in rows for key in row if key not in first_columns}
    return pa.Table.from_pylist(rows, pa.schema(first_columns | figure_columns))


def _warnings(measures: Measures, tally: Tally, judged: Judged) -> Iterator[str]:
    for name, figures in judged.models.items():
        if figures["nan_count"] or figures["inf_count"]:
            yield f"{name} gave {figures['nan_count']:,} NaN and {figures['inf_count']:,} infinite values"
    for comparison in judged.comparisons:
        if rows := comparison.metrics.get("shape_mismatches"):
            yield (
                f"{comparison.output!r} of {comparison.candidate} has another shape than the baseline's in "
                f"{rows:,} rows, which the averaged differences leave out"
            )
    if measures.has_labels and tally.rows.value:
        yield from tally.task[measures.models[0]].totals.warnings()
    for difference in () if measures.has_labels else measures.differences:
        counted = tally.of_difference(difference)
        answer = counted.baseline_classes.least.value
        if counted.baseline_classes.is_constant and counted.rows.value >= _ROWS_OF_ONE_ANSWER:
            yield (
                f"the largest value of {difference.output!r} of {measures.models[0]} is number {answer:.0f} in every "
                "row; if that is one answer to everything, check the preprocessing before you trust the agreement"
            )
