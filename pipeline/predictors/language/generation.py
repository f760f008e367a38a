"""Greedy text for many prompts at once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.heads import OutputMeaning
from pipeline.predictors.invoker import Call, Invoked
from pipeline.predictors.language.in_place import InPlaceDecoder, Stretch, common_beginning
from pipeline.predictors.language.inputs import inputs_of
from pipeline.predictors.language.prompted import PromptInvoker
from pipeline.predictors.language.windows import Window, logits_of, padded_size
from pipeline.predictors.predictor import ModelOutputs, Predicted, Predictor
from pipeline.runners.outputs import Output
from pipeline.runners.runner import Runner
from pipeline.tensors import by_row

GENERATED = "generated_ids"
_ANSWERS = "\0answers"
"""The name of a tensor of `Answer`s. No model's tensor has such a name."""
_CONTEXT_TOKENS = 4
"""Some tokenizers drop the space before a text's first word, so new tokens are decoded after a few of the prompt's."""


@dataclass
class Answer:
    row: int
    asked: str
    """The prompt as the data has it."""
    prompt: Array
    ids: list[int] = field(default_factory=list)
    """The generated tokens, without a stop token."""
    text: str | None = None
    stop_reason: Literal["stop", "length", "context"] | None = None
    has_nan: bool = False

    @property
    def tokens(self) -> Array:
        return np.append(self.prompt, self.ids).astype(np.int64)


@dataclass(frozen=True)
class GenerationInvoker(PromptInvoker):
    max_new_tokens: int
    stop_texts: Sequence[str]

    @property
    def description(self) -> str:
        how = "with its caches in place" if self.language.in_place else "as it was exported"
        return f"on the prompts in {self.column!r}, for up to {self.max_new_tokens:,} tokens, {how}"

    @property
    def outputs(self) -> Sequence[Output]:
        return [Output(TensorSpec(GENERATED, (1,), (-1,), np.dtype(np.int64), None, ragged=True))]

    def invoke(self, call: Call) -> Invoked:
        cells = call.records[self.column].to_pylist()
        with call.clock("bind"):
            prompts = by_row(self._prompt, cells)
        answers = [Answer(row, str(cells[row]), prompt) for row, prompt in enumerate(prompts)]
        at_once = self.sequences_at_once(max(map(self._most_places, answers)))
        with call.clock("interpret"):
            if self.language.in_place:
                self._answer_in_place(call.runners, answers, at_once)
            else:
                answer = self._answer_with_caches if self.language.scoring.size == 1 else self._answer_afresh
                by_length = sorted(answers, key=lambda answer: -len(answer.prompt))
                for start in range(0, len(answers), at_once):
                    answer(call.runners, by_length[start : start + at_once])
        if failed := [answer.row for answer in answers if answer.has_nan]:
            raise RowError(dict.fromkeys(failed, "the model gives logits that are NaN"))
        ids = [np.array(answer.ids, np.int64) for answer in answers]
        return Invoked({GENERATED: ids, _ANSWERS: np.array(answers, object)}, {})

    def _prompt(self, cell: str | None) -> Array:
        ids = self.prompter.ids(cell)
        if not len(ids):
            raise ValueError("its prompt is empty")
        if len(ids) > self.window:
            raise ValueError(f"its prompt has {len(ids):,} tokens, and {self.name} takes {self.window:,}; shorten it")
        return ids

    def _most_places(self, answer: Answer) -> int:
        """The last token is not fed."""
        return min(len(answer.prompt) + self.max_new_tokens - 1, self.window)

    def _answer_in_place(self, runners: Sequence[Runner], answers: list[Answer], slots: int) -> None:
        """A prompt goes in with the same call as the others' next tokens, as soon as a slot is free."""
        decoder = InPlaceDecoder(self.language, runners, common_beginning([answer.prompt for answer in answers]))
        waiting = deque(answers)
        active: dict[int, Answer] = {}
        while waiting or active:
            stretches = [
                Stretch(answer.row, slot, len(answer.prompt) + len(answer.ids) - 1, np.array(answer.ids[-1:]), 1)
                for slot, answer in sorted(active.items())
            ]
            for slot in range(slots):
                if slot not in active and waiting:
                    active[slot] = answer = waiting.popleft()
                    start = 0 if answer is answers[0] else decoder.shared
                    stretches.append(Stretch(answer.row, slot, start, answer.prompt[start:], 1))
            for stretch, logits in zip(stretches, decoder.codes(decoder.advance(stretches))):
                self._extend(active[stretch.slot], logits)
            active = {slot: answer for slot, answer in active.items() if not answer.stop_reason}

    def _answer_with_caches(self, runners: Sequence[Runner], answers: list[Answer]) -> None:
        """All rows go place by place. `logits_of` reads each token only when its place has come."""
        known = min(len(answer.prompt) for answer in answers) - 1
        windows = [Window(answer.row, 0, self._most_places(answer), known) for answer in answers]
        ids = {answer.row: np.pad(answer.prompt, (0, self.max_new_tokens)) for answer in answers}
        for place, of_rows in enumerate(logits_of(self.language, runners, windows, ids, self.window), known):
            for answer, logits in zip(answers, of_rows):
                if place + 1 >= len(answer.prompt) and not answer.stop_reason:
                    self._extend(answer, logits)
                    ids[answer.row][place + 1] = answer.tokens[-1]
            if all(answer.stop_reason for answer in answers):
                return

    def _answer_afresh(self, runners: Sequence[Runner], answers: list[Answer]) -> None:
        """Without a cache, the model reads the whole text again for each token."""
        entry = self.language.scoring
        while going := [answer for answer in answers if not answer.stop_reason]:
            # A row's padding follows from its own length, so that its neighbours cannot change its sums.
            sizes = [entry.size or padded_size(len(answer.tokens), self.window) for answer in going]
            going = [answer for answer, size in zip(going, sizes) if size == min(sizes)]
            try:
                outputs = runners[0].run(inputs_of(entry, [answer.tokens for answer in going], 0, min(sizes)))
            except RowError as error:
                raise error.renumbered([answer.row for answer in going]) from error.__cause__
            for answer, logits in zip(going, outputs[self.language.logits.name]):
                self._extend(answer, logits.reshape(min(sizes), -1)[len(answer.tokens) - 1])

    def _extend(self, answer: Answer, logits: Array) -> None:
        token = int(logits.argmax())
        answer.has_nan = bool(np.isnan(logits[token]))
        if answer.has_nan or token in self.prompter.stop_ids:
            answer.stop_reason = "stop"
        else:
            answer.ids.append(token)
            if len(answer.ids) == self.max_new_tokens:
                answer.stop_reason = "length"
            elif len(answer.prompt) + len(answer.ids) > self.window:
                answer.stop_reason = "context"
        if self.prompter.tokenizer and (answer.stop_reason or self.stop_texts):
            answer.text = text = self._text_of(answer)
            if ends := [text.index(stop) for stop in self.stop_texts if stop in text]:
                answer.text = text[: min(ends)]
                answer.stop_reason = "stop"

    def _text_of(self, answer: Answer) -> str:
        context = answer.prompt[-_CONTEXT_TOKENS:].tolist()
        before, after = (self.prompter.decode(ids) or "" for ids in (context, context + answer.ids))
        return after[len(before) :] if after.startswith(before) else self.prompter.decode(answer.ids) or ""


@dataclass(frozen=True)
class Generations(Predictor[list[Answer]]):
    def decode(self, outputs: ModelOutputs) -> list[Answer]:
        return list(np.asarray(outputs.invoked.tensors[_ANSWERS]).tolist())

    def columns(self, prediction: list[Answer]) -> Columns:
        return {
            "text": pa.array([answer.text for answer in prediction], pa.string()),
            GENERATED: pa.array([answer.ids for answer in prediction], pa.list_(pa.int64())),
            "stop_reason": pa.array([answer.stop_reason for answer in prediction], pa.string()),
        }

    def meaning(self, output: str, guessed: OutputMeaning) -> None:
        """Ids are no amounts, so the scorer compares them."""

    def draw(self, predicted: Predicted[list[Answer]], position: int) -> Sketch:
        answer = predicted.prediction[position]
        return {"prompt": answer.asked, "text": str(answer.ids) if answer.text is None else answer.text}
