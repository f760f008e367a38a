"""What is computed from the models' outputs: for each batch on a worker, and at the end on the driver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import Interpreter, TensorSpec
from interpreter.ir import Module
from interpreter.ir.types import Array
from pipeline.data.binding import Arrays, Binding
from pipeline.data.dataset import DataSet
from pipeline.data.tensor_columns import tensor_column
from pipeline.errors import JobRefused
from pipeline.evaluation.conclusion import TABLES, Conclusion, check_requirements, conclude
from pipeline.evaluation.contenders import Contender, line_up
from pipeline.evaluation.differences import Difference
from pipeline.evaluation.heads import Head, class_column
from pipeline.evaluation.layers.study import Study, plan_studies
from pipeline.evaluation.result_columns import ResultColumns
from pipeline.evaluation.rows import Rows, flat, moments, real_values, sample_shape
from pipeline.evaluation.tasks.base import Task
from pipeline.evaluation.tasks.choice import choose_task
from pipeline.evaluation.tasks.custom import UserMetrics
from pipeline.evaluation.tasks.masks import MaskGeometry
from pipeline.job.spec import Job
from pipeline.models import Model
from pipeline.results.store import Store
from pipeline.tally import Tally

__all__ = ["TABLES", "Conclusion", "Evaluation", "plan_evaluation"]


@dataclass(frozen=True)
class Evaluation:
    """Made by the driver, which refuses what cannot be measured, and pickled to the workers."""

    job: Job
    dataset: DataSet
    binding: Binding
    contenders: Sequence[Contender]
    captured: Sequence[Sequence[TensorSpec]]
    """For each model."""
    heads: Mapping[str, Head]
    """For the outputs that name a class, where that is not the task's business."""
    task: Task | None
    user_metrics: UserMetrics
    differences: Sequence[Difference]
    studies: Sequence[Study]

    @property
    def columns(self) -> list[str]:
        saved = [column for each in self.contenders for column in (each.columns or {}).values()]
        return saved + ([self.dataset.loaded(self.job.label)] if self.job.label else [])

    def captures(self, model: int) -> list[str]:
        """The inner tensors that the interpreter of that model must return."""
        return [spec.name for spec in self.captured[model]]

    def evaluate(
        self,
        batch: pa.RecordBatch,
        rows: Array,
        interpreters: Sequence[Interpreter],
        inputs: Sequence[Arrays],
        outputs: Sequence[Arrays],
    ) -> tuple[dict[str, pa.Array], Tally]:
        """Result columns and a tally for the data set's `rows`. Raises `RowError` for bad rows of the batch."""
        truth = self.task.truth(batch) if self.task else None
        codes = [contender.results(batch, outputs) for contender in self.contenders]
        columns = ResultColumns([each.name for each in self.contenders], list(self.contenders[0].outputs))
        with np.errstate(all="ignore"):
            real = [
                {key: real_values(output.spec, own[key]) for key, output in contender.outputs.items()}
                for contender, own in zip(self.contenders, codes)
            ]
            shown = codes if self.job.raw else real
            self._add_tensors(columns, shown, outputs)
            tally = {"values": {each.name: _odd_values(each, own) for each, own in zip(self.contenders, codes)}}
            classes = self._predict(columns, real)
            if self.task:
                tally["task"] = self._judge(self.task, columns, rows, real, truth, classes)
            if self.user_metrics.references:
                tally["user"] = self.user_metrics.measure(columns, self.contenders, real, batch, truth)
            tally["differences"] = self._compare(columns, rows, shown, classes, truth)
            tally["layers"] = {study.candidate.name: study.measure(inputs) for study in self.studies}
        return columns.by_name, tally

    def conclude(self, tally: Tally, store: Store) -> Conclusion:
        return conclude(self, tally, store)

    def _add_tensors(self, columns: ResultColumns, shown: Sequence[Arrays], outputs: Sequence[Arrays]) -> None:
        for index, (contender, own) in enumerate(zip(self.contenders, shown)):
            if contender.model is None and index:
                continue  # the data has them already
            for key, output in contender.outputs.items():
                columns.add({"output": tensor_column(output.spec, own[key])}, index, key)
            for spec in self.captured[contender.model] if contender.model is not None else []:
                codes = outputs[contender.model or 0][spec.name]
                values = codes if self.job.raw else real_values(spec, codes)
                columns.add({f"tensor_{spec.name}": tensor_column(spec, values)}, index)

    def _predict(self, columns: ResultColumns, real: Sequence[Arrays]) -> dict[tuple[int, str], Array]:
        classes = {}
        for index, own in enumerate(real):
            for key in filter(own.__contains__, self.heads):
                classes[index, key] = self.heads[key].predict(flat(np.asarray(own[key])))
                columns.add({"prediction": class_column(classes[index, key])}, index, key)
        return classes

    def _judge(
        self,
        task: Task,
        columns: ResultColumns,
        rows: Array,
        real: Sequence[Arrays],
        truth: Any,
        classes: dict[tuple[int, str], Array],
    ) -> Tally:
        columns.add(task.truth_columns(truth))
        judgements, tally = [task.judge(rows, own[task.output], truth) for own in real], {}
        for index, (contender, judgement) in enumerate(zip(self.contenders, judgements)):
            columns.add(judgement.columns, index)
            tally[contender.name] = {"own": judgement.tally}
            if judgement.classes is not None:
                classes[index, task.output] = judgement.classes
            if index:
                drops = judgements[0].merit - judgement.merit
                changed = {"lost": int(np.sum(drops > 0)), "gained": int(np.sum(drops < 0))}
                tally[contender.name]["paired"] = moments(drops[judgement.counted]) | changed
        return tally

    def _compare(
        self,
        columns: ResultColumns,
        rows: Array,
        shown: Sequence[Arrays],
        classes: Mapping[tuple[int, str], Array],
        truth: Any,
    ) -> Tally:
        tally: Tally = {}
        for difference in self.differences:
            index, key, facts = difference.contender, difference.output, {}
            if (index, key) in classes:
                facts = {"baseline_prediction": classes[0, key], "prediction": classes[index, key]}
                facts |= {"label": truth} if self.task and self.task.output == key else {}
            own, measured = difference.measure(rows, shown[0][key], shown[index][key], facts)
            columns.add(own, index, key)
            tally.setdefault(self.contenders[index].name, {})[key] = measured
        return tally


def plan_evaluation(job: Job, models: Sequence[Model], dataset: DataSet, binding: Binding) -> Evaluation:
    modules = [model.module() for model in models]
    contenders = line_up(job, models, modules, dataset)
    baseline, task = contenders[0], choose_task(job, contenders, dataset, MaskGeometry.of(binding))
    differences = [
        Difference(index, key, not spec.dtype.hasobject, _fewest_values(spec) >= 5)
        for index, contender in enumerate(contenders[1:], 1)
        for key, spec in ((key, baseline.outputs[key].spec) for key in contender.outputs)
    ]
    evaluation = Evaluation(
        job,
        dataset,
        binding,
        contenders,
        _captured(job, models, modules, binding),
        _heads(job, contenders, task) if differences else {},
        task,
        UserMetrics.of(job, dataset),
        differences,
        plan_studies(job, models, contenders),
    )
    check_requirements(evaluation)
    return evaluation


def _heads(job: Job, contenders: Sequence[Contender], task: Task | None) -> dict[str, Head]:
    heads = {}
    for key, output in contenders[0].outputs.items():
        head, specs = output.head(job.threshold), [each.outputs[key].spec for each in contenders if key in each.outputs]
        # An integer may as well be a count or a length.
        if (
            head
            and (head.kind != "index" or output.is_decision)
            and all(-1 not in sample_shape(spec) for spec in specs)
        ):
            heads[key] = head
    return {key: head for key, head in heads.items() if not task or key != task.output}


def _captured(job: Job, models: Sequence[Model], modules: Sequence[Module], binding: Binding) -> list[list[TensorSpec]]:
    """Each tensor comes from those of the models that have it."""
    captured, missing = [], dict.fromkeys(job.capture)
    for index, (model, module) in enumerate(zip(models, modules)):
        names = {value.name for value in module.entry_point(model.spec.signature).graph.values()}
        specs = [spec for spec in model.outputs if spec.name in job.capture]
        if inner := [name for name in job.capture if name in names]:
            specs += [binding.result_spec(index, spec) for spec in model.describe(inner)]
        captured.append(specs)
        missing = {name: None for name in missing if all(spec.name != name for spec in specs)}
    for name in missing:
        raise JobRefused(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    return captured


def _fewest_values(spec: TensorSpec) -> int:
    return 0 if spec.ragged else math.prod(map(abs, sample_shape(spec)))


def _odd_values(contender: Contender, results: Mapping[str, Rows]) -> Tally:
    """How many values of each output are NaN or infinite."""
    tally = {}
    for key, rows in results.items():
        if contender.outputs[key].spec.dtype.kind in "fc":
            values = np.concatenate(rows, axis=None) if isinstance(rows, list) else rows
            if not np.isfinite(values).all():
                tally[key] = {"nan_count": int(np.isnan(values).sum()), "inf_count": int(np.isinf(values).sum())}
    return tally
