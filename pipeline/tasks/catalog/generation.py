"""Text generation: each prompt's greedy answer is compared with the label, or with the baseline's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Count
from pipeline.metrics.intervals import ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.language.generation import GENERATED, Answer, GenerationInvoker, Generations
from pipeline.predictors.language.prompted import MOST_SEQUENCES
from pipeline.predictors.predictor import Predicted
from pipeline.tasks.prompting import prompted_models
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_ROWS_FOR_A_SANITY_CHECK = 20
_METRICS = (
    Metric("exact_match", "exact match", "rate", interval="wilson", column="exact_match", headline=True),
    Metric("identical", "rows with the baseline's text", "rate", relative=True),
    Metric("tokens_before_parting", "tokens before a text parts from the baseline's", relative=True),
    Metric("token_agreement", "share of tokens before parting", "rate", agrees_in="token_agreement", relative=True),
)


class Truth(NamedTuple):
    accepted: list[list[str]] | None
    """The right answers to each prompt, if there are labels."""
    baseline: list[Answer]


@dataclass(frozen=True)
class AnswerScorer(Scorer[list[Answer], Truth]):
    predictor: Generations

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[Answer]]) -> Truth:
        return Truth(by_row(_accepted, records[self.label].to_pylist()) if self.label else None, baseline.prediction)

    def score(self, predicted: Predicted[list[Answer]], truth: Truth) -> Scores:
        answers = predicted.prediction
        pairs = list(zip(truth.baseline, answers))
        is_same = np.array([first.ids == second.ids or _have_one_text(first, second) for first, second in pairs])
        longest = np.array([max(len(first.ids), len(second.ids), 1) for first, second in pairs])
        shared = np.where(is_same, longest, [_shared_tokens(first.ids, second.ids) for first, second in pairs])
        stored = {"identical": is_same, "parts_at": pa.array(shared, mask=is_same)} if predicted.index else {}
        counts = {"is_same": is_same, "has_parted": ~is_same, "before_parting": shared * ~is_same}
        counts |= {"shared_tokens": shared, "longest_tokens": longest}
        if truth.accepted is None:
            return Scores(stored, counts, error=1 - shared / longest)
        is_right = np.array([(answer.text or "").strip() in right for answer, right in zip(answers, truth.accepted)])
        return Scores(stored | {"exact_match": is_right}, counts, error=1.0 - is_right)

    def draw(self, truth: Truth, models: Sequence[Predicted[list[Answer]]], position: int) -> Sequence[Sketch]:
        labels: list[Sketch] = [{"text": " | ".join(truth.accepted[position])}] if truth.accepted else []
        return [*labels, *(self.predictor.draw(model, position) for model in models)]


def _accepted(label: Any) -> list[str]:
    answers = label if isinstance(label, list) else [label]
    if not answers or None in answers:
        raise ValueError("its label is missing")
    return [str(answer).strip() for answer in answers]


def _have_one_text(first: Answer, second: Answer) -> bool:
    return first.text is not None and first.text == second.text


def _shared_tokens(first: list[int], second: list[int]) -> int:
    return next((at for at, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


class AnswerTotals(Totals):
    def __init__(self) -> None:
        self.same = Count("is_same")
        self.parted = Count("has_parted")
        self.before_parting = Count("before_parting")
        self.shared = Count("shared_tokens")
        self.longest = Count("longest_tokens")

    def figures(self) -> Figures:
        return {
            "identical": ratio(self.same.value, self.same.value + self.parted.value),
            "tokens_before_parting": ratio(self.before_parting.value, self.parted.value),
            "token_agreement": ratio(self.shared.value, self.longest.value),
        }

    def sanity_failure(self, figures: Figures) -> str | None:
        if figures.get("exact_match") == 0 and self.same.value + self.parted.value >= _ROWS_FOR_A_SANITY_CHECK:
            return "matches no label exactly; look at its texts, and check --stop, --max-new-tokens and --chat"
        return None


def _invokers(setup: JobSetup) -> list[GenerationInvoker]:
    options = setup.options
    invokers = []
    for prompted in prompted_models(setup, sequences=MOST_SEQUENCES):
        if prompted.prompter.tokenizer is None and (options.label or options.stop):
            raise JobRefused(f"--label and --stop are text, and {prompted.model.name} has no tokenizer; give one")
        stops = [*filter(None, options.stop), *prompted.prompter.stop_texts]
        invokers.append(GenerationInvoker(*prompted, options.max_new_tokens, stops))
    return invokers


def _plan(setup: TaskSetup) -> Parts:
    predictor = Generations(GENERATED)
    if setup.label:
        setup.try_labels(lambda labels: by_row(_accepted, labels[0].to_pylist()))
    return Parts(predictor, AnswerScorer(setup.label, predictor))


register(
    Task(
        "generation",
        _plan,
        MetricSet(_METRICS, AnswerTotals),
        keys=["label_output", "max_new_tokens", "stop"],
        invokers=_invokers,
        recognize_early=lambda setup: (
            "--max-new-tokens or --stop is given" if setup.options.given(["max_new_tokens", "stop"]) else None
        ),
        compares_predictions=True,
        presentation=Presentation(
            worst_rows=("Wrong answers", "error"),
            quoted=["identical", "tokens_before_parting"],
            row_score="exact_match",
        ),
    )
)
