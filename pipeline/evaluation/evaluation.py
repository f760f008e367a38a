"""What a job measures: the consumers of its sweep, and what it takes to conclude from their tallies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from interpreter import TensorSpec
from pipeline.data.binding.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.evaluation.choice import choose_task
from pipeline.evaluation.differences import Comparing, Difference
from pipeline.evaluation.heads import Head
from pipeline.evaluation.layers.study import Probing, plan_studies
from pipeline.evaluation.outputs import Outputs
from pipeline.evaluation.predictors import Lineup, line_up
from pipeline.evaluation.rows import sample_shape
from pipeline.evaluation.scoring import Scoring
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Task
from pipeline.evaluation.user_metrics import UserMetrics
from pipeline.execution.sweep import Consumer
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models import Model


@dataclass(frozen=True)
class Evaluation:
    options: EvaluationOptions
    dataset: DataSet
    lineup: Lineup
    captured: Mapping[str, Sequence[TensorSpec]]
    task: Task | None
    user_metrics: UserMetrics | None
    comparing: Comparing
    probing: Probing

    @property
    def consumers(self) -> dict[str, Consumer]:
        scorers = {"task": self.task, "user": self.user_metrics}
        return {
            "values": Outputs(self.lineup, self.captured),
            **{name: Scoring(task, self.lineup) for name, task in scorers.items() if task},
            "differences": self.comparing,
            "layers": self.probing,
        }


def plan_evaluation(
    options: EvaluationOptions, models: Sequence[Model], dataset: DataSet, binding: Binding
) -> Evaluation:
    """Refuses what cannot be measured."""
    lineup = Lineup(line_up(options, models, dataset), binding, options.raw)
    setup = TaskSetup(options, lineup.predictors, dataset, binding)
    task, baseline = choose_task(setup), lineup.predictors[0]
    differences = [
        Difference(index, key, not spec.dtype.hasobject, _fewest_values(spec) >= 5, _head(setup, key, task))
        for index, predictor in enumerate(lineup.predictors[1:], 1)
        for key, spec in ((key, baseline.outputs[key].spec) for key in predictor.outputs)
    ]
    return Evaluation(
        options,
        dataset,
        lineup,
        _captured(options.capture, models, binding),
        task,
        UserMetrics.of(setup, task),
        Comparing(lineup, differences, task.output if task else None),
        Probing(plan_studies(options, models, lineup.predictors)),
    )


def _head(setup: TaskSetup, key: str, task: Task | None) -> Head | None:
    if task and task.output == key:
        return task.class_head
    output = setup.predictors[0].outputs[key]
    head, specs = (
        output.head(setup.options.threshold),
        [p.outputs[key].spec for p in setup.predictors if key in p.outputs],
    )
    is_doubtful = head and head.kind == "index" and not output.is_decision  # it may as well be a count or a length
    return None if is_doubtful or any(-1 in sample_shape(spec) for spec in specs) else head


def _captured(wanted: Sequence[str], models: Sequence[Model], binding: Binding) -> dict[str, list[TensorSpec]]:
    """Each tensor comes from those of the models that have it."""
    captured = {model.name: [spec for spec in model.outputs if spec.name in wanted] for model in models}
    for index, model in enumerate(models if wanted else ()):
        names = {value.name for value in model.module().entry_point(model.spec.signature).graph.values()}
        if inner := [name for name in wanted if name in names]:
            captured[model.name] += [binding.result_spec(index, spec) for spec in model.open(inner, "numpy").captured]
    for name in wanted:
        if all(spec.name != name for specs in captured.values() for spec in specs):
            raise JobRefused(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    return captured


def _fewest_values(spec: TensorSpec) -> int:
    return 0 if spec.ragged else math.prod(map(abs, sample_shape(spec)))
