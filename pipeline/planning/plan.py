"""The `Plan` of a job, which holds every choice that is made before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pipeline.choices import Choices
from pipeline.data.binding.binding import Binding, bind
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.execution.sweep import Sweep
from pipeline.job.plugins import Plugins
from pipeline.job.spec import Job
from pipeline.measuring.evaluation import Evaluation
from pipeline.measuring.outputs import OutputColumns
from pipeline.measuring.tally import MOST_GROUPS, TOO_MANY_GROUPS, Measures
from pipeline.metrics.accumulators import group_texts
from pipeline.metrics.metric import Figures
from pipeline.metrics.totals import MetricSet
from pipeline.planning import comparing
from pipeline.planning.input_scale import check_scale_of_inputs
from pipeline.planning.models import read_models_and_data
from pipeline.planning.participants import paired_participants, unpaired_participants
from pipeline.planning.task_choice import (
    advice_on_raw_outputs,
    given_task_keys,
    recognized_task,
    refuse_idle_keys,
    task_before_binding,
)
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.predictor import Participant
from pipeline.results.summary import TaskSummary
from pipeline.runners.outputs import require_output
from pipeline.storage.location import require_atomic_writes
from pipeline.tasks.catalog.raw import RAW
from pipeline.tasks.scorer import Scorer
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import Parts, Task
from pipeline.tasks.user_metrics import UserMetrics

_GROUP_ROWS_CHECKED = 1 << 18


@dataclass(frozen=True)
class Plan:
    job: Job
    plugins: Plugins
    sweep: Sweep
    """The work that the workers get. It has no destination yet."""
    evaluation: Evaluation
    """The sweep's consumer."""
    meanings: Mapping[str, OutputMeaning]
    """What each of the baseline's outputs means."""
    choices: Choices
    costs: Mapping[str, Figures] = field(default_factory=dict)
    """Each model's size, memory and time on the target, as far as a gate names them."""


def plan_job(job: Job, dataset: DataSet | None = None) -> Plan:
    """Refuses whatever can be refused from the job, its models and its first rows.

    `dataset` is the job's data, if that is open already.
    """
    for location in filter(None, (job.out, job.junit)):
        require_atomic_writes(location)
    plugins = job.plugins()
    plugins.load()
    choices = Choices()
    models, dataset = read_models_and_data(job, dataset, choices)
    if dataset.annotations and not job.label and (job.masks or (job.task not in (None, RAW.name) and len(models) == 1)):
        job = job.model_copy(update={"label": "label"})
        choices.add("labels", "the data's own", "the data is annotated, and --task or --masks is given")
    _check_groups(job.group_by, dataset)
    if job.unit:
        dataset.require(job.unit, "--unit")
        check_group_type(job.unit, dataset.schema.field(job.unit).type, "--unit")

    job_setup = JobSetup(job, job, models, dataset, choices)
    known = task_before_binding(job_setup)
    invokers = (known[0] if known else RAW).invokers(job_setup)
    for invoker in invokers:
        choices.add(f"calls of {invoker.name}", invoker.description, "the task, and the kind of rows")
    binding = bind(job, [invoker.request for invoker in invokers], dataset)
    choices.made += binding.choices()
    choices.notes[:0] = binding.notes()
    choices.open_questions += binding.open_questions
    for invoker in invokers:
        check_scale_of_inputs(invoker, binding, dataset, choices)

    participants = unpaired_participants(job, invokers, dataset, binding)
    task, setup, parts = _plan_task(job, participants, dataset, binding, known)
    choices.extend(setup.choices)
    for model in models:
        choices.notes += model.notes
    if dataset.annotations and not job.label:
        choices.notes.append("the data has labels; --label label scores the models against them")
    if not task.compares_predictions:
        choices.warnings += comparing.unpaired_output_warnings(setup.participants)

    meanings = comparing.meanings_of_outputs(setup, parts.predictor)
    evaluation = _evaluation(task, setup, parts, meanings)
    if evaluation.measures.has_labels:
        choices.open_questions += dataset.open_questions
    choices.warnings += dataset.warnings
    keep = [
        *job.keep,
        *dataset.row_ids,
        *(name for name in task.keeps if name in dataset.schema.names),
        *job.side_columns,
    ]
    stored = [
        spec
        for participant in setup.participants
        for spec in (*evaluation.outputs.stored(participant).values(), *participant.captured)
    ]
    sweep = Sweep(dataset, binding, setup.participants, parts.predictor, evaluation, list(dict.fromkeys(keep)), stored)
    return Plan(job, plugins, sweep, evaluation, meanings, choices)


def _plan_task(
    job: Job, participants: Sequence[Participant], dataset: DataSet, binding: Binding, known: tuple[Task, str] | None
) -> tuple[Task, TaskSetup, Parts]:
    def setup_for(*, keep_all: bool) -> TaskSetup:
        choices = Choices()
        return TaskSetup(
            job, paired_participants(job, participants, choices, keep_all=keep_all), dataset, binding, choices
        )

    def planned(task: Task, reason: str) -> tuple[Task, TaskSetup, Parts]:
        setup = setup_for(keep_all=task.compares_predictions)
        refuse_idle_keys(task, setup)
        is_news = not known and not job.label
        if task is RAW and is_news and (advice := advice_on_raw_outputs(setup)):
            setup.choices.add("outputs", "stored raw", f"{reason}; {advice}", announce=True)
        else:
            setup.choices.add("task", task.name, reason, announce=is_news and task is not RAW)
        return task, setup, task.plan(setup)

    task, reason = known or recognized_task(setup_for(keep_all=True))
    try:
        return planned(task, reason)
    except JobRefused as refusal:
        is_asked_for = (
            known
            or job.label
            or given_task_keys(job)
            or any(participant.model.spec.decoder for participant in participants)
        )
        if is_asked_for or task is RAW:
            raise
        return planned(RAW, f"they look like those of {task.name}, but {refusal}")


def _evaluation(task: Task, setup: TaskSetup, parts: Parts, meanings: dict[str, OutputMeaning]) -> Evaluation:
    options = setup.options
    metrics = _measurable(parts.metrics or task.metrics, parts.scorer, setup)
    scorer = parts.scorer if metrics.metrics else None
    users = UserMetrics.of(setup, parts.read_classes)
    measures = Measures(
        [participant.name for participant in setup.participants],
        None if task is RAW else _task_summary(task, parts, options.label),
        metrics,
        users.metrics,
        list(comparing.plan_differences(setup, meanings)),
        options.group_by,
        task.compares_predictions,
        options.unit,
    )
    # An output that cannot be compared is one that its predictor has reduced, and is stored only on request.
    wanted = _wanted_outputs(options.outputs, setup.participants) if options.outputs else None if meanings else []
    loudness = task.presentation.plots_loudness
    return Evaluation(
        measures,
        parts.predictor,
        OutputColumns(wanted, options.raw, are_several=len(setup.outputs) > 1),
        scorer,
        users if users.functions else None,
        comparing.plan_follower(setup, parts.predictor.output, is_scored=scorer is not None, plots_loudness=loudness),
        comparing.plan_studies(setup),
    )


def _measurable(metric_set: MetricSet, scorer: Scorer[Any, Any] | None, setup: TaskSetup) -> MetricSet:
    """A model's own metrics need labels, and relative ones a candidate. Agreement stands in for missing labels."""
    if scorer is None:
        return MetricSet([])
    has_truth = bool(setup.label) or not scorer.needs_labels
    has_candidates = len(setup.participants) > 1
    metrics = [
        metric
        for metric in metric_set.metrics
        if (has_candidates and not (metric.agrees_in and has_truth) if metric.relative else has_truth)
    ]
    return replace(metric_set, metrics=metrics) if metrics else MetricSet([])


def _task_summary(task: Task, parts: Parts, label: str | None) -> TaskSummary:
    shown = task.presentation
    return TaskSummary(
        name=task.name,
        label=label,
        output=parts.predictor.output,
        counts=shown.counts,
        worst_rows=shown.worst_rows,
        class_rates=list(shown.class_rates),
        quoted=list(shown.quoted),
    ).model_copy(update=parts.settings)


def _wanted_outputs(given: Sequence[str], participants: Sequence[Participant]) -> list[str] | None:
    """None for all."""
    known = list(dict.fromkeys(output.name for participant in participants for output in participant.outputs.values()))
    names = [name for entry in given for name in ([entry] if entry in known else map(str.strip, entry.split(",")))]
    if names == ["all"]:
        return None
    return (
        []
        if names == ["none"] and "none" not in known
        else [require_output(name, known, "--outputs") for name in names]
    )


def _check_groups(group_by: Sequence[str], dataset: DataSet) -> None:
    for column in group_by:
        dataset.require(column, "--group-by")
        check_group_type(column, dataset.schema.field(column).type)
        values = set()
        for batch in dataset.read(0, min(dataset.rows, _GROUP_ROWS_CHECKED), [column], 1 << 14):
            values.update(group_texts(batch[column]).unique().to_pylist())
            if len(values) > MOST_GROUPS:
                raise JobRefused(f"--group-by: column {column!r} {TOO_MANY_GROUPS}")


def check_group_type(column: str, kind: pa.DataType, flag: str = "--group-by") -> None:
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        raise JobRefused(f"{flag}: column {column!r} holds {kind}; give one of single numbers or names")
