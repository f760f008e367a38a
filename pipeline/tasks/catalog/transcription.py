"""What was said in each clip, scored by the edits that lead from it to the label."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.errors import from_extra
from pipeline.metrics.accumulators import Columns, Count
from pipeline.metrics.intervals import ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import RatiosOfSums
from pipeline.predictors.predictor import Predicted
from pipeline.predictors.speech.transcripts import TOKEN_IDS, SpeechInvoker, Transcripts
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.speech_setup import speech_invokers
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_WORDS_FOR_A_SANITY_CHECK = 20
_HOPELESS_CER = 0.9
_SHARE_OF_WORDS_SPELLED_OTHERWISE = 0.5
_WER = Metric("wer", "word error rate", "rate", "lower", interval="bootstrap", headline=True)
_CER = Metric("cer", "character error rate", "rate", "lower", interval="bootstrap")
_METRICS = (_WER, _CER, _WER.agreement, Metric("identical", "rows with the baseline's text", "rate", relative=True))


def normalized(text: str) -> str:
    """The text in lower case, with spaces for punctuation. An apostrophe within a word stays."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    spaced = "".join(" " if unicodedata.category(char)[0] == "P" and char != "'" else char for char in text)
    return " ".join(filter(None, (word.strip("'") for word in spaced.split())))


def _words(text: str) -> list[str]:
    """Splits the text into words as jiwer does."""
    return [word for word in re.sub(r"\s\s+", " ", text).strip().split(" ") if word]


def _edits(wanted: Sequence[Sequence[str]], heard: Sequence[Sequence[str]]) -> Array:
    distance = from_extra("rapidfuzz.distance", "audio").Levenshtein.distance
    return np.array(list(map(distance, wanted, heard)))


@dataclass(frozen=True)
class EditScorer(Scorer[list[str], tuple[list[str], list[str]]]):
    """The truth is each row's label, or else the baseline's text; and the baseline's text."""

    normalizes: bool

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[str]]) -> tuple[list[str], list[str]]:
        labels = by_row(_text_of, records[self.label].to_pylist()) if self.label else baseline.prediction
        return labels, baseline.prediction

    def truth_columns(self, truth: tuple[list[str], list[str]]) -> Columns:
        return {"label": pa.array(truth[0], pa.string())} if self.label else {}

    def score(self, predicted: Predicted[list[str]], truth: tuple[list[str], list[str]]) -> Scores:
        labels, of_baseline = truth
        plain = [list(map(normalized, texts)) for texts in (labels, predicted.prediction)]
        wanted, heard = plain if self.normalizes else ([text.strip() for text in labels], predicted.prediction)
        word_errors = _edits(list(map(_words, wanted)), list(map(_words, heard)))
        stored = {
            "words": np.array([len(_words(text)) for text in wanted]),
            "word_errors": word_errors,
            "characters": np.array(list(map(len, wanted))),
            "character_errors": _edits(wanted, heard),
        }
        unstored = {
            "is_row": word_errors >= 0,
            "is_same": np.array([ours == theirs for ours, theirs in zip(predicted.prediction, of_baseline)]),
            "plain_errors": _edits(*([_words(text) for text in texts] for texts in plain)),
        }
        return Scores(stored, unstored, error=word_errors.astype(np.float64))

    def draw(
        self, truth: tuple[list[str], list[str]], models: Sequence[Predicted[list[str]]], position: int
    ) -> Sequence[Sketch]:
        texts = [truth[0]] * bool(self.label) + [model.prediction for model in models]
        return [{"text": of_rows[position]} for of_rows in texts]


def _text_of(label: object) -> str:
    if not isinstance(label, str):
        raise ValueError("its label is no text")
    return label


class ErrorRates(RatiosOfSums):
    columns = ("words", "word_errors", "characters", "character_errors")

    def of_sums(self, *sums: Array) -> dict[str, Array]:
        words, word_errors, characters, character_errors = sums
        return {"wer": word_errors / np.maximum(words, 1), "cer": character_errors / np.maximum(characters, 1)}


class EditTotals(Totals):
    def __init__(self, is_spelling_settled: bool = True) -> None:
        self.is_spelling_settled = is_spelling_settled
        self.rows = Count("is_row")
        self.same = Count("is_same")
        self.words = Count("words")
        self.errors = Count("word_errors")
        self.plain_errors = Count("plain_errors")

    def figures(self) -> Figures:
        return {"identical": ratio(self.same.value, self.rows.value)}

    def sanity_failure(self, figures: Figures) -> str | None:
        if not (words := self.words.value):
            return "is measured on labels that have no word"
        by_spelling = self.errors.value - self.plain_errors.value
        if not self.is_spelling_settled and by_spelling > _SHARE_OF_WORDS_SPELLED_OTHERWISE * words:
            return "differs from the labels in case or punctuation; add --normalize-text, or --no-normalize-text"
        if words >= _WORDS_FOR_A_SANITY_CHECK and figures["cer"] >= _HOPELESS_CER:
            return "gets next to no letter right; check --sample-rate and the vocabulary"
        return None


def _plan(setup: TaskSetup) -> Parts:
    _edits([], [])  # refuses the job if the extra is missing
    if setup.label:
        setup.try_labels(lambda labels: by_row(_text_of, labels[0].to_pylist()))
    invokers = [
        participant.invoker for participant in setup.participants if isinstance(participant.invoker, SpeechInvoker)
    ]
    normalizes = setup.options.normalize_text
    return Parts(
        Transcripts(TOKEN_IDS, invokers),
        EditScorer(setup.label, bool(normalizes)),
        MetricSet(_METRICS, partial(EditTotals, normalizes is not None), ErrorRates),
    )


register(
    Task(
        "transcription",
        _plan,
        MetricSet(_METRICS, statistics=ErrorRates),
        keys=["label_output", "labels_file", "normalize_text"],
        invokers=speech_invokers,
        compares_predictions=True,
        presentation=Presentation("words", ("Clips with the most errors", "words wrong"), quoted=["identical"]),
    )
)
