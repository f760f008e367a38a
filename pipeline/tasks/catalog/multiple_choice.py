"""The choice that a language model finds likeliest after each context."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import describe, is_list, is_struct_of, is_text
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.metric import Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet
from pipeline.predictors.language.choices import LIKELIHOODS, ChoiceInvoker, Choices, Question
from pipeline.predictors.predictor import Predicted
from pipeline.tasks.prompting import prompted_models
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_ACCURACY = Metric("accuracy", "accuracy", "rate", interval="wilson", column="correct", headline=True)
_METRICS = (
    _ACCURACY,
    Metric("accuracy_norm", "accuracy by likelihood per character", "rate", interval="wilson", column="correct_norm"),
    Metric("same_choice", "rows with the baseline's choice", "rate", column="same_choice", relative=True),
)


@dataclass(frozen=True)
class ChoiceScorer(Scorer[list[Question], tuple[Array, Array]]):
    """The truth is each row's right choice, and the baseline's."""

    predictor: Choices
    choice_column: str
    offset: int

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[Question]]) -> tuple[Array, Array]:
        chosen = np.array([question.best for question in baseline.prediction])
        if not self.label:
            return chosen, chosen
        cells = (records[name].to_pylist() for name in (self.label, self.choice_column))
        return np.array(by_row(self._index_of, *cells, baseline.prediction)), chosen

    def _index_of(self, label: Any, cell: Any, question: Question) -> int:
        """A label is a choice's own name, its text, its letter, or its number from 0."""
        count = len(question.choices)
        names = (cell.get("label") or []) if isinstance(cell, dict) else []
        if isinstance(label, str):
            for known in (names, [str(choice).strip() for choice in question.choices], list(ascii_uppercase[:count])):
                if label.strip() in known:
                    return known.index(label.strip())
        if label is None or not str(label).strip().isdecimal() or not 0 <= int(label) + self.offset < count:
            remedy = "if the data counts from 1, give --label-offset -1"
            raise ValueError(f"its label {label!r} is none of its {count} choices; {remedy}")
        return int(label) + self.offset

    def truth_columns(self, truth: tuple[Array, Array]) -> Columns:
        return {"label": truth[0]} if self.label else {}

    def score(self, predicted: Predicted[list[Question]], truth: tuple[Array, Array]) -> Scores:
        right, of_baseline = truth
        best = np.array([question.best for question in predicted.prediction])
        best_by_length = np.array([question.best_by_length for question in predicted.prediction])
        stored = {"correct": best == right, "correct_norm": best_by_length == right} if self.label else {}
        return Scores(stored, {"same_choice": best == of_baseline}, error=1.0 - (best == right))

    def draw(
        self, truth: tuple[Array, Array], models: Sequence[Predicted[list[Question]]], position: int
    ) -> Sequence[Sketch]:
        right = models[0].prediction[position].choices[truth[0][position]]
        labels: list[Sketch] = [{"text": str(right)}] if self.label else []
        return [*labels, *(self.predictor.draw(model, position) for model in models)]


def _invokers(setup: JobSetup) -> list[ChoiceInvoker]:
    columns = setup.options.choices or ["choices"]
    for name in columns:
        setup.dataset.require(name, "--choices")
        field = setup.dataset.schema.field(name)
        kind = field.type.field("text").type if is_struct_of(field.type, "text") else field.type
        is_list_of_choices = is_list(kind) and (is_text(kind.value_type) or is_list(kind.value_type))
        if not (is_text(kind) if len(columns) > 1 else is_list_of_choices):
            raise JobRefused(
                f"--choices: column {name!r} is {describe(field)}; give one column of lists of texts, "
                "or repeat the flag with a column of text for each choice"
            )
    return [ChoiceInvoker(*prompted, columns) for prompted in prompted_models(setup, sequences=0)]


def _plan(setup: TaskSetup) -> Parts:
    predictor = Choices(LIKELIHOODS)
    column = (setup.options.choices or ["choices"])[0]
    return Parts(predictor, ChoiceScorer(setup.label, predictor, column, setup.options.label_offset))


register(
    Task(
        "multiple-choice",
        _plan,
        MetricSet(_METRICS),
        keys=["label_output", "choices", "label_offset"],
        invokers=_invokers,
        recognize_early=lambda setup: "--choices is given" if setup.options.choices else None,
        compares_predictions=True,
        presentation=Presentation(worst_rows=("Wrong answers", "error"), quoted=["same_choice"], row_score="correct"),
    )
)
