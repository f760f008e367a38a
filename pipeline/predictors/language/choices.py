"""Computes how likely a language model finds each choice after a context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.invoker import Call, Invoked
from pipeline.predictors.language.in_place import LOGIT_ROWS, InPlaceDecoder, Stretch, common_beginning
from pipeline.predictors.language.prompted import PromptInvoker
from pipeline.predictors.language.reduction import reduced
from pipeline.predictors.language.windows import Window, logits_of, padded_size
from pipeline.predictors.predictor import ModelOutputs, Predicted, Predictor
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import by_row

LIKELIHOODS = "log_likelihoods"
_QUESTIONS = "\0questions"
"""The name of a tensor of `Question`s. No model's tensor has such a name."""
_QUESTIONS_AT_ONCE = 32


@dataclass
class Question:
    row: int
    prompt: str
    choices: Sequence[str | list[int]]
    """The choices as the data has them."""
    context: Array
    continuations: list[Array]
    """The token ids of each choice. `context` has those of the prompt."""
    likelihoods: Array
    is_greedy: Array
    """For each choice, whether greedy generation would give it."""

    @property
    def best(self) -> int:
        return int(self.likelihoods.argmax())

    @property
    def best_by_length(self) -> int:
        """The best choice by likelihood per character, which does not favour short choices."""
        return int((self.likelihoods / np.maximum(list(map(len, self.choices)), 1)).argmax())


class _Target(NamedTuple):
    """One token of one choice, whose likelihood is wanted."""

    question: Question
    choice: int
    token: int


@dataclass(frozen=True)
class ChoiceInvoker(PromptInvoker):
    choice_columns: Sequence[str]

    @property
    def description(self) -> str:
        return f"on each choice after the context in {self.column!r}"

    @property
    def columns(self) -> Sequence[str]:
        return [self.column, *self.choice_columns]

    @property
    def outputs(self) -> Sequence[Output]:
        return [Output(TensorSpec(LIKELIHOODS, (1,), (-1,), np.dtype(np.float64), None, ragged=True))]

    def invoke(self, call: Call) -> Invoked:
        with call.clock("bind"):
            cells = (call.records[name].to_pylist() for name in self.columns)
            questions = by_row(self._question, range(call.records.num_rows), *cells)
        predict = self._in_place if self.language.in_place else self._in_windows
        with call.clock("interpret"):
            for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
                for codes, targets in predict(call.runners, questions[start : start + _QUESTIONS_AT_ONCE]):
                    self._add(codes, targets)
        if failed := [question.row for question in questions if np.isnan(question.likelihoods).any()]:
            raise RowError(dict.fromkeys(failed, "the model gives logits that are NaN"))
        likelihoods = [question.likelihoods for question in questions]
        return Invoked({LIKELIHOODS: likelihoods, _QUESTIONS: np.array(questions, object)}, {})

    def _question(self, row: int, prompt: Any, *cells: Any) -> Question:
        choices = list(cells) if len(cells) > 1 else cells[0]
        choices = choices.get("text") if isinstance(choices, dict) else choices
        if prompt is None or not choices or None in choices:
            raise ValueError("its context or one of its choices is missing")
        if isinstance(choices[0], list):
            context = self.prompter.ids(prompt)
            continuations = list(map(self.prompter.checked, choices))
        else:
            context, continuations = self._tokenized(self.prompter.text(prompt), choices)
        if not len(context):
            context = self.prompter.checked(self.prompter.start_ids or sorted(self.prompter.stop_ids)[:1])
        if not len(context) or not all(map(len, continuations)):
            raise ValueError("its context or one of its choices has no token")
        if (size := len(context) + max(map(len, continuations))) > self.window + 1:
            raise ValueError(f"with a choice it has {size:,} tokens, and {self.name} takes {self.window:,}; shorten it")
        count = len(choices)
        return Question(row, str(prompt), choices, context, continuations, np.zeros(count), np.ones(count, bool))

    def _tokenized(self, context: str, choices: Sequence[str]) -> tuple[Array, list[Array]]:
        """A space joins a choice to its context, and belongs to the choice's first token."""
        is_apart = not context or context[-1].isspace()
        context_ids = self.prompter.encode(context.rstrip())
        wholes = (context + choice if is_apart or choice[:1].isspace() else f"{context} {choice}" for choice in choices)
        return context_ids, [self.prompter.encode(whole)[len(context_ids) :] for whole in wholes]

    def _in_place(self, runners: Sequence[Runner], questions: list[Question]) -> Iterator[tuple[Array, list[_Target]]]:
        """A context runs once, from where it differs from the one before. Its choices take the places after it."""
        stretches = []
        targets = []
        predictors = []  # for each target, which of the hidden states predicts it
        wanted = 0
        for previous, question in zip([None, *questions], questions):
            start = common_beginning([previous.context, question.context]) if previous else 0
            stretches.append(Stretch(question.row, 0, start, question.context[start:], 1))
            of_context = wanted
            wanted += 1
            for choice, ids in enumerate(question.continuations):
                stretches.append(Stretch(question.row, 0, len(question.context), ids[:-1], len(ids) - 1))
                targets += [_Target(question, choice, token) for token in ids.tolist()]
                predictors += [of_context, *range(wanted, wanted + len(ids) - 1)]
                wanted += len(ids) - 1
        decoder = InPlaceDecoder(self.language, runners)
        hidden = decoder.advance(stretches)[predictors]
        for start in range(0, len(targets), LOGIT_ROWS):
            yield decoder.codes(hidden[start : start + LOGIT_ROWS]), targets[start : start + LOGIT_ROWS]

    def _in_windows(
        self, runners: Sequence[Runner], questions: list[Question]
    ) -> Iterator[tuple[Array, list[_Target]]]:
        """Runs each choice together with its context."""
        pairs = [(question, choice) for question in questions for choice in range(len(question.choices))]
        ids = [np.append(question.context, question.continuations[choice]) for question, choice in pairs]
        windows = [Window(at, 0, len(ids[at]) - 1, len(pair[0].context) - 1) for at, pair in enumerate(pairs)]

        def kind(window: Window) -> tuple[int, int]:
            return window.known, padded_size(window.size, self.window)

        for _, alike in groupby(sorted(windows, key=lambda window: (kind(window), -window.size)), kind):
            while group := list(islice(alike, self.sequences_at_once(self.window))):
                try:
                    for place, codes in enumerate(logits_of(self.language, runners, group, ids, self.window)):
                        reached = group[: len(codes)]
                        yield codes, [_Target(*pairs[w.row], ids[w.row][w.known + place + 1]) for w in reached]
                except RowError as error:
                    raise error.renumbered([question.row for question, _ in pairs]) from error.__cause__

    def _add(self, codes: Array, targets: Sequence[_Target]) -> None:
        for row, (question, choice, token) in zip(codes, targets):
            logits = np.asarray(self.language.logits.dequantize(row[None]), np.float32)
            [[scored]] = reduced([logits], np.array([token]))
            question.likelihoods[choice] -= scored["loss"]
            question.is_greedy[choice] &= scored["top"] == token


@dataclass(frozen=True)
class Choices(Predictor[list[Question]]):
    def decode(self, outputs: ModelOutputs) -> list[Question]:
        return list(np.asarray(outputs.invoked.tensors[_QUESTIONS]).tolist())

    def columns(self, prediction: list[Question]) -> Columns:
        chosen = [question.choices[question.best] for question in prediction]
        return {
            "prediction": pa.array([question.best for question in prediction], pa.int64()),
            "prediction_name": pa.array([text if isinstance(text, str) else None for text in chosen], pa.string()),
            LIKELIHOODS: pa.array([question.likelihoods for question in prediction], pa.list_(pa.float64())),
            "is_greedy": pa.array([question.is_greedy for question in prediction], pa.list_(pa.bool_())),
        }

    def draw(self, predicted: Predicted[list[Question]], position: int) -> Sketch:
        question = predicted.prediction[position]
        return {"prompt": question.prompt, "text": str(question.choices[question.best])}
