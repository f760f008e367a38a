"""A tag for each word, as in the recognition of named entities."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from interpreter.trace.rows import compact
from pipeline.data.arrow.schemas import is_text
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.tokens import token_limit, token_values
from pipeline.data.transforms.tokenizers import Encoded, Tokenizer
from pipeline.data.transforms.vocabularies import open_tokenizer
from pipeline.errors import JobRefused
from pipeline.labels.class_names import ClassNames, name_classes
from pipeline.metrics.accumulators import Columns, Count
from pipeline.metrics.intervals import ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import RatiosOfSums
from pipeline.predictors.invoker import Call, Invoked, Invoker
from pipeline.predictors.predictor import ModelOutputs, Participant, Predicted, Predictor
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output
from pipeline.runners.token_inputs import Role
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import Tensors, by_row, real_values

_USUAL_COLUMNS = ("tokens", "words")
_WINDOWS_AT_ONCE = 64
_ENTITIES_FOR_A_SANITY_CHECK = 20
_ENTITY = pa.struct({"name": pa.string(), "start": pa.int32(), "stop": pa.int32(), "text": pa.string()})
_F1 = Metric("entity_f1", "entity F1", "rate", interval="bootstrap", headline=True)
_METRICS = (
    _F1,
    Metric("entity_precision", "entity precision", "rate", interval="bootstrap"),
    Metric("entity_recall", "entity recall", "rate", interval="bootstrap"),
    Metric("word_accuracy", "words tagged rightly", "rate"),
    _F1.agreement,
)


class Entity(NamedTuple):
    name: str
    start: int
    stop: int


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """Reads IO, IOB1, IOB2 and IOBES as the CoNLL script does: a tag that cannot continue an entity begins one."""
    entities: list[Entity] = []
    open_name = None
    for at, tag in enumerate(tags):
        prefix, name = (tag[0], tag[2:]) if tag[1:2] in ("", "-") and tag[:1] in "BIESLUO" else ("I", tag)
        if prefix in "IEL" and name == open_name:
            entities[-1] = entities[-1]._replace(stop=at + 1)
        elif prefix != "O":
            entities.append(Entity(name, at, at + 1))
        open_name = name if prefix in "BI" else None
    return entities


def _items(cell: str | list[str | int | None] | None, what: str) -> list[str | int]:
    """A row's words or its tags: a list, or a text with spaces between them."""
    items = cell.split() if isinstance(cell, str) else cell
    if items is None or None in items:
        raise ValueError(f"it has null for {what}")
    return [item for item in items if item is not None]


class _Window(NamedTuple):
    row: int
    ids: list[int]
    starts: list[int]
    """Where each word's first token is."""


@dataclass(frozen=True)
class WordInvoker(Invoker):
    """Gives the scores at each word's first token. A row that is too long for the model is cut between words."""

    column: str
    tokenizer: Tokenizer
    limit: int
    scores: Output

    @property
    def description(self) -> str:
        return f"on the words in {self.column!r}, up to {self.limit:,} tokens at once"

    @property
    def request(self) -> ModelInputs:
        """Nothing, as it reads the words by itself."""
        return replace(super().request, spec=self.model.spec.without(["tokenizer"]), inputs=[], tokens=None)

    @property
    def columns(self) -> Sequence[str]:
        return [self.column]

    @property
    def settings(self) -> Mapping[str, str]:
        return {"tokenizer": self.tokenizer.identity}

    @property
    def outputs(self) -> Sequence[Output]:
        classes = self.scores.spec.shape[-1]
        spec = TensorSpec(self.scores.name, (1, classes), (-1, classes), np.dtype(np.float32), None, ragged=True)
        return [replace(self.scores, spec=spec)]

    def words(self, records: pa.RecordBatch) -> list[list[str]]:
        return by_row(lambda cell: list(map(str, _items(cell, "a word"))), records[self.column].to_pylist())

    def invoke(self, call: Call) -> Invoked:
        windows = [window for row, words in enumerate(self.words(call.records)) for window in self._windows(row, words)]
        found = [[np.empty((0, self.scores.spec.shape[-1]), np.float32)] for _ in range(call.records.num_rows)]
        for at in range(0, len(windows), _WINDOWS_AT_ONCE):
            some = windows[at : at + _WINDOWS_AT_ONCE]
            try:
                with call.clock("interpret"):
                    codes = call.runners[0].run(self._inputs(some))[self.scores.name]
            except RowError as error:
                raise RowError({some[place].row: why for place, why in error.reasons.items()}) from None
            for window, scores in zip(some, real_values(self.scores.spec, codes)):
                by_token = scores.reshape(-1, scores.shape[-1]).astype(np.float32)
                padding = (len(by_token) - len(window.ids)) * self.tokenizer.pads_left
                found[window.row].append(by_token[np.add(window.starts, padding)])
        return Invoked({self.scores.name: list(map(np.concatenate, found))}, {})

    def warm_up(self, call: Call) -> None:
        call.runners[0].run(self._inputs(list(self._windows(0, ["a"]))))

    def _tokens_of(self, word: str) -> list[int]:
        """A word's tokens. A word without any, such as a control character, is read as a full stop."""
        return self.tokenizer.encode_bare(f" {word}") or self.tokenizer.encode_bare(" .") or [self.tokenizer.pad_id]

    def _windows(self, row: int, words: Sequence[str]) -> Iterator[_Window]:
        before, after = self.tokenizer.marks
        ids = list(before)
        starts = list[int]()
        for word in words:
            tokens = self._tokens_of(word)[: self.limit - len(before) - len(after)]
            if len(ids) + len(tokens) + len(after) > self.limit:
                yield _Window(row, ids + after, starts)
                ids = list(before)
                starts = []
            starts.append(len(ids))
            ids += tokens
        if starts:
            yield _Window(row, ids + after, starts)

    def _inputs(self, windows: Sequence[_Window]) -> Tensors:
        texts = [Encoded(window.ids, [0] * len(window.ids)) for window in windows]
        return {
            spec.name: compact([token_values(text, role, spec, self.tokenizer) for text in texts])
            for role, spec in _token_specs(self.model).items()
        }


def _token_specs(model: Model) -> dict[Role, TensorSpec]:
    names = model.tokens.names if model.tokens else {}
    return {role: spec for role, name in names.items() for spec in model.inputs if spec.name == name}


class Tagged(NamedTuple):
    """One row's prediction."""

    words: list[str]
    classes: list[int]
    tags: list[str]

    def caption(self) -> str:
        found = (f"{' '.join(self.words[start:stop])} ({name})" for name, start, stop in entities_in(self.tags))
        return ", ".join(found) or "no entity"


@dataclass(frozen=True)
class Tags(Predictor[list[Tagged]]):
    invoker: WordInvoker
    names: ClassNames

    counted = "words"

    def decode(self, outputs: ModelOutputs) -> list[Tagged]:
        return by_row(self._tagged, self.invoker.words(outputs.batch.records), outputs.values[self.output])

    def _tagged(self, words: list[str], scores: Array) -> Tagged:
        if np.isnan(scores).any():
            raise ValueError("the model gives NaN for a word")
        classes = scores.argmax(axis=1).tolist()
        return Tagged(words, classes, [self.names.by_index[index] for index in classes])

    def columns(self, prediction: list[Tagged]) -> Columns:
        entities = [
            [(*entity, " ".join(row.words[entity.start : entity.stop])) for entity in entities_in(row.tags)]
            for row in prediction
        ]
        return {
            "prediction": pa.array([row.classes for row in prediction], pa.list_(pa.int64())),
            "prediction_name": pa.array([row.tags for row in prediction], pa.list_(pa.string())),
            "entities": pa.array(entities, pa.list_(_ENTITY)),
        }

    def count_classes(self, prediction: list[Tagged]) -> Mapping[int, int]:
        return Counter(index for row in prediction for index in row.classes)

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return self.names.by_index

    def draw(self, predicted: Predicted[list[Tagged]], position: int) -> Sketch:
        return {"caption": predicted.prediction[position].caption()}


@dataclass(frozen=True)
class EntityScorer(Scorer[list[Tagged], list[list[str]]]):
    tag_of: Mapping[int, str]
    """The tag that each number stands for, if the labels are numbers."""

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[Tagged]]) -> list[list[str]]:
        if not self.label:
            return [row.tags for row in baseline.prediction]
        return by_row(self._tags, records[self.label].to_pylist(), baseline.prediction)

    def _tags(self, cell: str | list[str | int | None] | None, row: Tagged) -> list[str]:
        items = _items(cell, "a tag")
        if len(items) != len(row.words):
            raise ValueError(f"it has {len(row.words):,} words and {len(items):,} tags")
        numbers = {item: int(item) for item in items if isinstance(item, int) or item.isdecimal()}
        if unknown := set(numbers.values()) - self.tag_of.keys():
            raise ValueError(f"the tag {min(unknown)} has no name; check --labels-file and --label-offset")
        return [self.tag_of[numbers[item]] if item in numbers else str(item).strip() for item in items]

    def score(self, predicted: Predicted[list[Tagged]], truth: list[list[str]]) -> Scores:
        rows = [_counts(row.tags, tags) for row, tags in zip(predicted.prediction, truth)]
        counts = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        stored = {name: counts.pop(name) for name in EntityStatistics.columns}
        mistakes = stored["entities_labelled"] + stored["entities_found"] - 2 * stored["entities_right"]
        return Scores(stored, counts, error=mistakes)

    def draw(
        self, truth: list[list[str]], models: Sequence[Predicted[list[Tagged]]], position: int
    ) -> Sequence[Sketch]:
        rows = [model.prediction[position] for model in models]
        return [{"caption": row.caption()} for row in (rows[0]._replace(tags=truth[position]), *rows)]


def _counts(given: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    found, labelled = (set(entities_in(tags)) for tags in (given, wanted))
    return {
        "entities_labelled": len(labelled),
        "entities_found": len(found),
        "entities_right": len(found & labelled),
        "spans_right": len({entity[1:] for entity in found} & {entity[1:] for entity in labelled}),
        "words": len(wanted),
        "words_right": sum(a == b for a, b in zip(given, wanted)),
    }


class EntityStatistics(RatiosOfSums):
    columns = ("entities_labelled", "entities_found", "entities_right")

    def of_sums(self, *sums: Array) -> dict[str, Array]:
        labelled, found, right = sums
        return {
            "entity_f1": 2 * right / np.maximum(labelled + found, 1),
            "entity_precision": right / np.maximum(found, 1),
            "entity_recall": right / np.maximum(labelled, 1),
        }


class TagTotals(Totals):
    def __init__(self) -> None:
        self.words = Count("words")
        self.words_right = Count("words_right")
        self.labelled = Count("entities_labelled")
        self.right = Count("entities_right")
        self.spans_right = Count("spans_right")

    def figures(self) -> Figures:
        return {"word_accuracy": ratio(self.words_right.value, self.words.value)}

    def sanity_failure(self, figures: Figures) -> str | None:
        if not self.labelled.value:
            return "is measured on rows that have no entity"
        if self.labelled.value >= _ENTITIES_FOR_A_SANITY_CHECK and 2 * self.right.value <= self.spans_right.value:
            return "gives few entities their right kind; check the tokenizer, and the order of tags in --labels-file"
        return None


def _scores_of_tokens(model: Model) -> list[Output]:
    """The outputs that have a score for each token and class."""
    if not (ids := _token_specs(model).get("ids")):
        return []
    lengths = (ids.shape_signature[-1], -1)
    vectors = (output for output in model.outputs if len(output.spec.shape) > 1 and output.spec.shape_signature[-1] > 1)
    return [output for output in vectors if output.is_numeric and output.spec.shape_signature[-2] in lengths]


def _lists_of_words(setup: JobSetup) -> list[str]:
    lists = [field for field in setup.dataset.schema if hasattr(field.type, "value_type") and field.type.num_fields]
    names = [field.name for field in lists if is_text(field.type.value_type) and field.name != setup.options.label]
    return [name for name in names if name in (setup.text.text or _USUAL_COLUMNS)] or names * (not setup.text.text)


def _recognize_early(setup: JobSetup) -> str | None:
    first = setup.models[0]
    is_meant = first.spec.tokenizer and _scores_of_tokens(first) and len(_lists_of_words(setup)) == 1
    has_text = any(is_text(field.type) and field.name in ("text", "sentence") for field in setup.dataset.schema)
    is_clear = is_meant and (setup.text.text or not has_text)
    return "the rows are lists of words, and the model scores each token" if is_clear else None


def _invokers(setup: JobSetup) -> list[WordInvoker]:
    if setup.options.layers or setup.options.capture:
        raise JobRefused("--layers and --capture cannot follow words; give the model texts, without --task tagging")
    texts = [field.name for field in setup.dataset.schema if is_text(field.type) and field.name in _USUAL_COLUMNS]
    if len(columns := setup.text.text or _lists_of_words(setup) or texts) != 1:
        raise JobRefused("say which column has the words, with one --text")
    setup.dataset.require(columns[0], "--text")
    return [_invoker(model, columns[0], setup.options.label_output) for model in setup.models]


def _invoker(model: Model, column: str, output_name: str | None) -> WordInvoker:
    outputs = _scores_of_tokens(model)
    outputs = [output for output in outputs if output.name == output_name] or outputs
    if len(outputs) != 1:
        remedy = "say which with --label-output" if outputs else "export it with its head for token classification"
        raise JobRefused(f"tagging needs one output of {model.name} with scores for each token; {remedy}")
    if not model.spec.tokenizer:
        raise JobRefused("tagging needs the model's --tokenizer")
    if len(specs := _token_specs(model)) < len(model.inputs):
        raise JobRefused(f"{model.name} has inputs that take no tokens, which tagging cannot feed")
    tokenizer = open_tokenizer(model.spec.tokenizer)
    limit = token_limit(model.spec, specs["ids"], tokenizer, texts=1)
    return WordInvoker(model, column, tokenizer, limit, outputs[0])


def _plan(setup: TaskSetup) -> Parts:
    options = setup.options
    invoker = next(
        participant.invoker for participant in setup.participants if isinstance(participant.invoker, WordInvoker)
    )
    output = setup.choose_output("has the tags")
    setup.require_of_all(output)
    count = output.shape[-1]
    names = name_classes(options, setup.dataset, count, output.metadata.labels, setup.choices).names
    if sorted(names.by_index) != list(range(count)):
        raise JobRefused(f"give the model's {count} tags with --labels-file, such as its config.json")
    stated = setup.dataset.categories(options.label) if options.label else {}
    tag_of = stated or {index - options.label_offset: tag for index, tag in names.by_index.items()}
    return Parts(Tags(output.name, invoker, names), EntityScorer(setup.label, tag_of), settings={"classes": count})


register(
    Task(
        "tagging",
        _plan,
        MetricSet(_METRICS, TagTotals, EntityStatistics),
        keys=["label_output", "labels_file", "label_offset"],
        suits=lambda setup: bool(_scores_of_tokens(setup.baseline.model)),
        invokers=_invokers,
        recognize_early=_recognize_early,
        compares_predictions=True,
        presentation=Presentation("entities", ("Rows with the most mistakes", "entities wrong")),
    )
)
