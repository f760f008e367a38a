"""Language models side by side on a batch of documents. Only a few windows' logits exist at any time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.blame import blaming
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.predictors.invoker import Call, Invoked
from pipeline.predictors.language.inputs import inputs_of
from pipeline.predictors.language.invoker import LanguageInvoker
from pipeline.predictors.language.reduction import TOKEN, reduced
from pipeline.predictors.language.windows import Window, logits_of, padded_size, windows_of
from pipeline.runners.model import limits_of
from pipeline.runners.outputs import Output
from pipeline.runners.token_inputs import Role, TokenInputs
from pipeline.tensors import Tensors

IDS = "\0ids"
TOKENS = "\0tokens"
"""The names of two tensors that a `WindowInvoker` gives beside its output. No model's tensor has such a name."""

_LOGIT_BYTES = 64 << 20
_CACHE_BYTES = 256 << 20
_MOST_WINDOWS = 64
_LEAST_CACHES_IN_A_SLOT = 3
_REDUCED_VALUES = 1 << 16


@dataclass(frozen=True)
class WindowInvoker(LanguageInvoker):
    """A row is a document's ids. Its output is the logits if those are kept, and otherwise each token's loss."""

    window: int
    stride: int
    repeats_start: bool
    """Whether each window begins with the first token of its document."""
    keeps_logits: bool
    mask_name: str | None
    """The name of the attention mask, if the data has one."""

    @property
    def description(self) -> str:
        return f"in windows of {self.window:,} tokens, {self.stride:,} apart"

    @property
    def vocabulary(self) -> int:
        return self.language.logits.shape[-1]

    @property
    def request(self) -> ModelInputs:
        names: dict[Role, str] = {"ids": self.language.scoring.sequences["ids"].name}
        if self.mask_name:
            names["mask"] = self.mask_name
        inputs = [TensorSpec(name, (1, 1), (1, -1), np.dtype(np.int64), None, ragged=True) for name in names.values()]
        return replace(super().request, inputs=inputs, outputs=[], tokens=TokenInputs(names, self.vocabulary))

    @property
    def outputs(self) -> Sequence[Output]:
        width = self.vocabulary if self.keeps_logits else 1
        name = self.language.logits.name
        return [Output(TensorSpec(name, (self.window, width), (-1, width), np.dtype(np.float32), None, ragged=True))]

    @property
    def working_bytes(self) -> int:
        logits, caches = self._window_bytes
        return self.model.activation_bytes + self.windows_at_once * (logits + 3 * caches)

    @property
    def windows_at_once(self) -> int:
        logits, caches = self._window_bytes
        return max(1, min(_MOST_WINDOWS, _LOGIT_BYTES // logits, _CACHE_BYTES // max(caches, 1)))

    @property
    def _window_bytes(self) -> tuple[int, int]:
        """The bytes of one call's logits, and the bytes of the caches."""
        scoring = self.language.scoring
        caches = self.language.cache_bytes
        if in_place := self.language.in_place:  # a window keeps its hidden states, which are far smaller than one slot
            caches = in_place.bytes_per_place * self.window // _LEAST_CACHES_IN_A_SLOT
        return 4 * (scoring.size or self.window) * self.vocabulary, caches

    def invoke(self, call: Call) -> Invoked:
        return invoke_side_by_side([self], [call])[0]

    def first_windows(self, documents: Sequence[Array]) -> Tensors:
        size = self.language.scoring.size or padded_size(max(1, *map(len, documents)), self.window)
        return inputs_of(self.language.scoring, [ids[: min(size, self.window)] for ids in documents], 0, size)


def invoke_side_by_side(invokers: Sequence[WindowInvoker], calls: Sequence[Call]) -> list[Invoked]:
    """Each token's logits are compared with the first model's at once, and are then dropped. Raises `RowError`."""
    first = invokers[0]
    clock = calls[0].clock
    scores = _Scores(invokers, _documents(invokers, calls))
    for windows in _groups(invokers, scores.documents):
        streams = [
            logits_of(invoker.language, call.runners, windows, scores.documents, first.window)
            for invoker, call in zip(invokers, calls)
        ]
        for place in range(windows[0].known, windows[0].size):
            with clock("interpret"):
                codes = []
                for invoker, stream in zip(invokers, streams):
                    with blaming(None if invoker is first else invoker.name):
                        codes.append(next(stream))
            with clock("evaluate"):
                scores.add(codes, [(window.row, window.start + place) for window in windows])
            del codes
    return [Invoked(scores.tensors(at), invoker.first_windows(scores.documents)) for at, invoker in enumerate(invokers)]


class _Scores:
    """The figures that are kept of all the models' logits for a batch."""

    def __init__(self, invokers: Sequence[WindowInvoker], documents: list[Array]) -> None:
        self._invokers = invokers
        self.documents = documents
        self._tokens = [np.zeros((len(invokers), max(len(ids) - 1, 0)), TOKEN) for ids in documents]
        width = invokers[0].vocabulary * invokers[0].keeps_logits
        self._logits = [np.empty((*tokens.shape, width), np.float32) for tokens in self._tokens]

    def add(self, codes: Sequence[Array], places: Sequence[tuple[int, int]]) -> None:
        """Takes each model's logits for one place of several windows.

        `places` has each window's row, and the place in that row.
        """
        step = max(1, _REDUCED_VALUES // self._invokers[0].vocabulary)
        for start in range(0, len(codes[0]), step):
            chunk = places[start : min(start + step, len(codes[0]))]
            logits = [
                np.asarray(invoker.language.logits.dequantize(values[start : start + step]), np.float32)
                for invoker, values in zip(self._invokers, codes)
            ]
            tokens = reduced(logits, np.array([self.documents[row][at + 1] for row, at in chunk]))
            for position, (row, at) in enumerate(chunk):
                self._tokens[row][:, at] = tokens[:, position]
                if self._invokers[0].keeps_logits:
                    self._logits[row][:, at] = [values[position] for values in logits]

    def tensors(self, model: int) -> Tensors:
        invoker = self._invokers[model]
        tokens = [row[model] for row in self._tokens]
        output = [row[model] for row in self._logits] if invoker.keeps_logits else [t["loss"][:, None] for t in tokens]
        return {invoker.language.logits.name: output, IDS: self.documents, TOKENS: tokens}


def _documents(invokers: Sequence[WindowInvoker], calls: Sequence[Call]) -> list[Array]:
    """Each row's ids without its padding."""
    first = invokers[0]
    by_model = [
        list(map(_unpadded, *(call.inputs[spec.name] for spec in invoker.request.inputs)))
        for invoker, call in zip(invokers, calls)
    ]
    faults = {}
    limit = limits_of(first.model.spec).max_tensor_bytes
    for row, (ids, *others) in enumerate(zip(*by_model)):
        if ids is None:
            faults[row] = "its ids and its mask differ in length"
        elif not all(other is not None and np.array_equal(ids, other) for other in others):
            faults[row] = "the models get different tokens, which cannot be compared; give them one tokenizer"
        elif (unknown := ids[(ids < 0) | (ids >= first.vocabulary)]).size:
            faults[row] = f"it has the token {unknown[0]:,}, and the model knows {first.vocabulary:,}"
        elif first.keeps_logits and (size := 4 * len(ids) * first.vocabulary) > limit:
            faults[row] = f"its logits take {size:,} bytes; give --outputs none, or raise --max-tensor-bytes"
    if faults:
        raise RowError(faults)
    return [ids for ids in by_model[0] if ids is not None]


def _unpadded(ids: Array, mask: Array | None = None) -> Array | None:
    if mask is None:
        return ids.ravel()
    return ids.ravel()[mask.ravel() != 0] if mask.size == ids.size else None


def _groups(invokers: Sequence[WindowInvoker], documents: Sequence[Array]) -> Iterator[list[Window]]:
    """Windows that can go through the models together, the longest first."""
    first = invokers[0]
    length = first.window
    has_free_length = any(invoker.language.scoring.size is None for invoker in invokers)

    def kind(window: Window) -> tuple[int, int]:
        return window.known, padded_size(window.size, length) * has_free_length

    windows = (
        window
        for row, ids in enumerate(documents)
        for window in windows_of(row, len(ids), length, first.stride, first.repeats_start)
    )
    most = min(invoker.windows_at_once for invoker in invokers)
    for _, alike in groupby(sorted(windows, key=lambda window: (kind(window), -window.size)), kind):
        while group := list(islice(alike, most)):
            yield group
