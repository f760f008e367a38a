"""Language models side by side on a batch of documents. Only a few windows' logits exist at any time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import NamedTuple, Self

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.binding.binding import Arrays
from pipeline.data.binding.feed import plain_name
from pipeline.data.binding.tokens import FREE_LENGTH
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.evaluation.language.reduction import TOKEN, reduced
from pipeline.evaluation.language.windows import Window, inputs_of, logits_of, padded_size, windows_of
from pipeline.execution.inference import Clock, Computed, Inference
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models.language import LanguageModel, language_model
from pipeline.models.model import Model, Opened, limits_of
from pipeline.models.token_inputs import Role, TokenInputs, role_called

_LOGIT_BYTES = 64 << 20
_CACHE_BYTES = 256 << 20
_MOST_WINDOWS = 64
_REDUCED_VALUES = 1 << 16


class Scored(NamedTuple):
    ids: Array
    tokens: Array
    """A `TOKEN` for each of them but the first."""
    baseline: Array
    """The first model's."""


@dataclass(frozen=True)
class Documents(Inference):
    """Its models take a document's ids. Their output is the logits if those are kept, and else each token's loss."""

    languages: Sequence[LanguageModel]
    window: int
    stride: int
    keeps_logits: bool
    is_a_tasks_own = True

    @classmethod
    def of(cls, options: EvaluationOptions, models: Sequence[Model], dataset: DataSet) -> Self:
        """Raises `JobRefused`."""
        languages = [language_model(model, options.label_output, model.spec.max_tokens) for model in models]
        for model, own in zip(models, languages):
            if own.logits.shape[-1] != languages[0].logits.shape[-1]:
                sizes = f"{languages[0].logits.shape[-1]:,} and {own.logits.shape[-1]:,} tokens"
                raise JobRefused(f"{models[0].name} and {model.name} have vocabularies of {sizes}; run each by itself")
            if own.length and (model.spec.max_tokens or 0) > own.length:
                raise JobRefused(f"--max-tokens is {model.spec.max_tokens:,}, but {model.name} takes {own.length:,}")
            if options.layers and own.scoring.caches:
                raise JobRefused(f"--layers cannot follow {model.name} through its cache; export it without one")
        window = min(model.spec.max_tokens or own.length or FREE_LENGTH for model, own in zip(models, languages))
        if (stride := options.stride or max(window // 2, 1)) > window:
            raise JobRefused(f"--stride is {stride:,}, which would skip tokens between windows of {window:,}")
        keeps = bool(options.metric) or options.outputs not in ([], ["none"])
        seen = [_as_seen(own, dataset, window, keeps) for own in languages]
        notes = [f"documents are scored in windows of {window:,} tokens, {stride:,} apart"]
        return cls(seen, languages, window, stride, keeps, notes=notes)

    @property
    def vocabulary(self) -> int:
        return self.languages[0].logits.shape[-1]

    def entries(self, index: int) -> list[Model]:
        return [entry.model for entry in self.languages[index].entries]

    def warm_up(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays]) -> None:
        """None: a window outlasts what it would spare the timings."""

    def run(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays], clock: Clock) -> Computed:
        documents = self._documents(inputs)
        tokens = [np.zeros((len(opened), max(len(ids) - 1, 0)), TOKEN) for ids in documents]
        width = self.vocabulary * self.keeps_logits
        kept = [np.empty((*own.shape, width), np.float32) for own in tokens]
        for group in self._groups(documents):
            streams = [logits_of(*each, group, documents, self.window) for each in zip(self.languages, opened)]
            for place in range(group[0].known, group[0].size):
                with clock("interpret"):
                    codes = [next(stream) for stream in streams]
                with clock("evaluate"), np.errstate(all="ignore"):
                    self._take(codes, [(own.row, own.start + place) for own in group], documents, tokens, kept)
                del codes
        outputs = [
            {
                model.outputs[0].name: [own[at] for own in kept]
                if width
                else [own["loss"][at, :, None] for own in tokens]
            }
            for at, model in enumerate(self.models)
        ]
        scored = [[Scored(ids, own[at], own[0]) for ids, own in zip(documents, tokens)] for at in range(len(opened))]
        return Computed(self._first_windows(documents), outputs, scored)

    def _take(
        self,
        codes: Sequence[Array],
        places: Sequence[tuple[int, int]],
        documents: Sequence[Array],
        tokens: Sequence[Array],
        kept: Sequence[Array],
    ) -> None:
        """Each model's logits for one place of several windows, which is that place in that row's document."""
        step = max(1, _REDUCED_VALUES // self.vocabulary)
        for start in range(0, len(codes[0]), step):
            some = places[start : min(start + step, len(codes[0]))]
            logits = [
                np.asarray(own.logits.dequantize(values[start : start + step]), np.float32)
                for own, values in zip(self.languages, codes)
            ]
            found = reduced(logits, np.array([documents[row][at + 1] for row, at in some]))
            for position, (row, at) in enumerate(some):
                tokens[row][:, at] = found[:, position]
                if self.keeps_logits:
                    kept[row][:, at] = [own[position] for own in logits]

    def _documents(self, inputs: list[Arrays]) -> list[Array]:
        """Each row's ids without its padding."""
        each = [
            list(map(_unpadded, *(own[spec.name] for spec in model.inputs))) for model, own in zip(self.models, inputs)
        ]
        faults, limit = {}, limits_of(self.models[0].spec).max_tensor_bytes
        for row, (ids, *others) in enumerate(zip(*each)):
            if ids is None:
                faults[row] = "its ids and its mask differ in length"
            elif not all(other is not None and np.array_equal(ids, other) for other in others):
                faults[row] = "the models get different tokens, which cannot be compared; give them one tokenizer"
            elif (odd := ids[(ids < 0) | (ids >= self.vocabulary)]).size:
                faults[row] = f"it has the token {odd[0]:,}, and the model knows {self.vocabulary:,}"
            elif self.keeps_logits and (size := 4 * len(ids) * self.vocabulary) > limit:
                faults[row] = f"its logits take {size:,} bytes; give --outputs none, or raise --max-tensor-bytes"
        if faults:
            raise RowError(faults)
        return [ids for ids in each[0] if ids is not None]

    def _groups(self, documents: Sequence[Array]) -> Iterator[list[Window]]:
        """Windows that can go through the models together, the longest first."""
        is_free = any(own.scoring.size is None for own in self.languages)

        def kind(window: Window) -> tuple[int, int]:
            return window.known, padded_size(window.size, self.window) * is_free

        every = (
            own for row, ids in enumerate(documents) for own in windows_of(row, len(ids), self.window, self.stride)
        )
        most = min(_at_once(own, self.window) for own in self.languages)
        for _, alike in groupby(sorted(every, key=lambda window: (kind(window), -window.size)), kind):
            while group := list(islice(alike, most)):
                yield group

    def _first_windows(self, documents: Sequence[Array]) -> list[Arrays]:
        sizes = [own.scoring.size or padded_size(max(1, *map(len, documents)), self.window) for own in self.languages]
        return [
            inputs_of(own.scoring, [ids[: min(size, self.window)] for ids in documents], 0, size)
            for own, size in zip(self.languages, sizes)
        ]


def _unpadded(ids: Array, mask: Array | None = None) -> Array | None:
    if mask is None:
        return ids.ravel()
    return ids.ravel()[mask.ravel() != 0] if mask.size == ids.size else None


def _window_bytes(model: LanguageModel, window: int) -> tuple[int, int]:
    """Of the logits of one call, and of the caches."""
    caches = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in model.scoring.caches.values())
    return 4 * (model.scoring.size or window) * model.logits.shape[-1], caches


def _at_once(model: LanguageModel, window: int) -> int:
    logits, caches = _window_bytes(model, window)
    return max(1, min(_MOST_WINDOWS, _LOGIT_BYTES // logits, _CACHE_BYTES // max(caches, 1)))


def _as_seen(language: LanguageModel, dataset: DataSet, window: int, keeps_logits: bool) -> Model:
    """The model as one that takes a document of any length, and its mask if the data has one."""
    model, sequences = language.scoring.model, language.scoring.sequences
    names: dict[Role, str] = {"ids": sequences["ids"].name}
    masks = [name for name in (*model.spec.input, *dataset.schema.names) if role_called(name) == "mask"]
    if masks and not (model.spec.tokenizer or model.spec.preprocess):
        is_own = "mask" in sequences and plain_name(sequences["mask"]) in masks
        names["mask"] = sequences["mask"].name if is_own else masks[0]
    inputs = [TensorSpec(name, (1, 1), (1, -1), np.dtype(np.int64), None, ragged=True) for name in names.values()]
    vocabulary = language.logits.shape[-1]
    width = vocabulary if keeps_logits else 1
    output = TensorSpec(language.logits.name, (window, width), (-1, width), np.dtype(np.float32), None, ragged=True)
    logits, caches = _window_bytes(language, window)
    held = model.activation_bytes + _at_once(language, window) * (logits + 3 * caches)
    return replace(model, inputs=inputs, outputs=[output], tokens=TokenInputs(names, vocabulary), activation_bytes=held)
