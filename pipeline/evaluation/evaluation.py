"""What a job measures: the consumers of its sweep, and what it takes to conclude from their tallies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from interpreter import TensorSpec
from pipeline.data.binding.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.evaluation.choice import choose_task
from pipeline.evaluation.differences import Comparing, Difference
from pipeline.evaluation.embeddings import is_embedding
from pipeline.evaluation.groups import Slicing, check_groups
from pipeline.evaluation.heads import Head
from pipeline.evaluation.layers.study import Probing, plan_studies
from pipeline.evaluation.outputs import Outputs, wanted_outputs
from pipeline.evaluation.predictors import Lineup, line_up, paired
from pipeline.evaluation.rows import sample_shape
from pipeline.evaluation.scoring import Scoring
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.streams.following import Following
from pipeline.evaluation.streams.planning import on_lost_state, takes_whole_sequences
from pipeline.evaluation.task import Task
from pipeline.evaluation.user_metrics import UserMetrics
from pipeline.execution.inference import Inference
from pipeline.execution.sweep import Consumer
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models.language import has_cache, predicts_tokens, scores_tokens
from pipeline.models.model import Model


@dataclass(frozen=True)
class Evaluation:
    options: EvaluationOptions
    dataset: DataSet
    lineup: Lineup
    outputs: Outputs
    task: Task | None
    user_metrics: UserMetrics | None
    comparing: Comparing
    probing: Probing
    following: Following | None
    differences_of_baseline: Mapping[str, Difference]
    """How each of its outputs would be compared."""
    notes: Sequence[str]
    warnings: Sequence[str]
    corrections: Sequence[str]

    @property
    def consumers(self) -> dict[str, Consumer]:
        scorers = {
            name: Scoring(task, self.lineup)
            for name, task in (("task", self.task), ("user", self.user_metrics))
            if task
        }
        by_row: dict[str, Consumer] = {**scorers, "differences": self.comparing}
        groups = {"groups": Slicing(self.options.group_by, by_row)} if self.options.group_by else {}
        steps = {"steps": self.following} if self.following else {}
        return {"values": self.outputs, **by_row, **groups, **steps, "layers": self.probing}


def plan_evaluation(
    options: EvaluationOptions,
    models: Sequence[Model],
    dataset: DataSet,
    binding: Binding,
    inference: Inference | None = None,
    *,
    as_format_1: bool = False,
) -> Evaluation:
    """Refuses what cannot be measured."""
    check_groups(options.group_by, dataset)
    predictors = line_up(options, models, dataset)
    setup = TaskSetup(
        options, paired(options, predictors, keep_all=True), dataset, binding, models, inference, as_format_1
    )
    kind = choose_task(setup)
    if not (kind and kind.decodes):
        setup = replace(setup, predictors=paired(options, predictors, keep_all=False))
    task, lineup = kind.plan(setup) if kind else None, Lineup(setup.predictors, binding, options.raw)
    differences = [
        _difference(setup, index, key, task)
        for index, each in enumerate(lineup.predictors)
        for key in (() if setup.is_reduced else each.compared)
    ]
    inference = inference or Inference(models)
    setup.notes[:0] = inference.notes
    stored = wanted_outputs(options.outputs, lineup) if options.outputs or not setup.is_reduced else []
    if not task and not as_format_1 and (predicts_tokens(models[0]) or has_cache(models[0])):
        setup.notes.append(f"{models[0].name} predicts tokens; --task language-model gives its perplexity, and KL")
    for model in models if dataset.rows > 1 or any(model.stepped for model in models) else ():
        if model.has_state and not model.spec.stream:
            (setup.notes if takes_whole_sequences(model) else setup.warnings).append(on_lost_state(model))
    return Evaluation(
        options,
        dataset,
        lineup,
        Outputs(lineup, _captured(options.capture, models, binding, inference), stored),
        task,
        UserMetrics.of(setup, task),
        Comparing(lineup, differences, task.output if task else None),
        Probing(plan_studies(options, inference, lineup.predictors)),
        _following(setup, lineup, task, inference),
        {key: _difference(setup, 0, key, task) for key in lineup.predictors[0].outputs if not setup.is_reduced},
        setup.notes,
        setup.warnings,
        setup.corrections,
    )


def _following(setup: TaskSetup, lineup: Lineup, task: Task | None, inference: Inference) -> Following | None:
    key = task.output if task else next(iter(lineup.predictors[0].outputs))
    specs = {
        index: spec
        for index, each in enumerate(lineup.predictors)
        if each.model is not None and setup.models[each.model].stepped and key in each.outputs
        for spec in inference.entries(each.model)[0].outputs
        if spec.name == each.outputs[key].spec.name and each.outputs[key].is_numeric
    }
    is_worth = 0 in specs and (len(specs) > 1 or (task and len(lineup.names) == 1))
    return Following(lineup, key, specs, bool(task and task.scores_audio)) if is_worth else None


def _difference(setup: TaskSetup, index: int, key: str, task: Task | None) -> Difference:
    output = setup.predictors[0].outputs[key]
    is_index = output.is_decision and output.spec.dtype.kind != "b"
    has_amounts = not is_index and (task is None or task.compares_values(key))
    return Difference(
        index,
        key,
        not output.spec.dtype.hasobject,
        _fewest_values(output.spec) >= 5,
        _head(setup, key, task),
        has_amounts,
        scores_tokens(setup.model_of(0), output.spec) and len(sample_shape(output.spec)) > 1 and not task,
    )


def _head(setup: TaskSetup, key: str, task: Task | None) -> Head | None:
    if task and (task.output == key or task.finds_objects):
        return task.class_head
    output = setup.predictors[0].outputs[key]
    if is_embedding(output, setup.model_of(0)) and not setup.keeps_format_1:
        return None
    head, specs = (
        output.head(setup.options.threshold),
        [p.outputs[key].spec for p in setup.predictors if key in p.outputs],
    )
    is_doubtful = head and head.kind == "index" and not output.is_decision  # it may as well be a count or a length
    return None if is_doubtful or any(-1 in sample_shape(spec) for spec in specs) else head


def _captured(
    wanted: Sequence[str], models: Sequence[Model], binding: Binding, inference: Inference
) -> dict[str, list[TensorSpec]]:
    """Each tensor comes from those of the models that have it."""
    captured = {model.name: [spec for spec in model.outputs if spec.name in wanted] for model in models}
    for index, model in enumerate(models if wanted else ()):
        names = {value.name for value in model.module().entry_point(model.spec.signature).graph.values()}
        if inner := [name for name in wanted if name in names and not model.spec.is_hosted]:
            specs = model.open(inner, "numpy").captured
            captured[model.name] += [binding.result_spec(index, inference.seen(index, spec)) for spec in specs]
    for name in wanted:
        if all(spec.name != name for specs in captured.values() for spec in specs):
            raise JobRefused(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    return captured


def _fewest_values(spec: TensorSpec) -> int:
    return 0 if spec.ragged else math.prod(map(abs, sample_shape(spec)))
