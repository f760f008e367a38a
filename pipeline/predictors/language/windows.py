"""Documents in windows, and a model's logits for several windows at once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.runners.language import Entry, LanguageModel
from pipeline.runners.runner import Runner
from pipeline.tensors import Tensors

_LENGTH_STEP = 32
"""A model of free length is planned for each length that it meets, so windows are padded to a few."""


class Window(NamedTuple):
    row: int
    start: int
    stop: int
    """The document's tokens that the model gets. Each predicts the one that follows it."""
    known: int
    """How many of them are only context, since an earlier window has made their predictions."""
    repeats_start: bool = False

    def tokens(self, document: Array) -> Array:
        own = document[self.start : self.stop]
        return np.append(document[:1], own[1:]) if self.repeats_start else own

    @property
    def size(self) -> int:
        return self.stop - self.start


def windows_of(row: int, tokens: int, length: int, stride: int, repeats_start: bool = False) -> Iterator[Window]:
    """Together they predict each token but the first once."""
    start = done = 0
    while done < tokens - 1:
        stop = min(start + length, tokens - 1)
        yield Window(row, start, stop, done - start, repeats_start)
        start, done = start + stride, stop


def padded_size(size: int, length: int) -> int:
    return min(length, math.ceil(size / _LENGTH_STEP) * _LENGTH_STEP)


def logits_of(
    model: LanguageModel, runners: Sequence[Runner], windows: Sequence[Window], ids: Sequence[Array], length: int
) -> Iterator[Array]:
    """For one place after another, from the first that is not `known`: `(windows that reach it, vocabulary)`.

    The windows have the same `known`, and the longest comes first. Raises `RowError` by their rows.
    """
    place, known, caches = 0, windows[0].known, Tensors()
    while place < windows[0].size:
        going = [window for window in windows if window.size > place]
        entry, runner = model.scoring, runners[0]
        # What a call writes beyond the context is masked until it is written again, unless the state is recurrent.
        reach = known if model.has_recurrent_state else model.length or 0
        if model.prefill and place + 1 < known and place + (model.prefill.size or 0) <= reach:
            entry, runner = model.prefill, runners[1]
        size = entry.size or padded_size(windows[0].size, length)
        # The last call of a cache that is no multiple of the entry's size takes some tokens again.
        first = min(place, (model.length or size) - size)
        tokens = [window.tokens(ids[window.row])[first : first + size] for window in going]
        try:
            outputs = runner.run(
                inputs_of(entry, tokens, first, size) | {k: v[: len(going)] for k, v in caches.items()}
            )
        except RowError as error:
            raise error.renumbered([window.row for window in going]) from error.__cause__
        caches = {spec.name: outputs[name] for name, spec in entry.caches.items()}
        if entry.logits is None:
            place = min(first + size, known)
            continue
        logits = np.asarray(outputs.pop(entry.logits.name)).reshape(len(going), size, -1)
        for at in range(max(place, known), min(first + size, windows[0].size)):
            yield logits[: sum(window.size > at for window in going), at - first]
        place = first + size
        del logits


def inputs_of(entry: Entry, tokens: Sequence[Array], first: int, size: int) -> Tensors:
    """For rows of up to `size` tokens from the place `first` on, with empty caches. No token looks at the padding."""
    ids, places = np.zeros((len(tokens), size), np.int64), first + np.arange(size)
    for padded, own in zip(ids, tokens):
        padded[: len(own)] = own
    is_token = np.arange(size) < np.array([max(len(own), 1) for own in tokens])[:, None]
    values: dict[str, Array | int] = {"ids": ids, "mask": is_token, "segments": 0, "positions": places}
    inputs: Tensors = {
        spec.name: np.broadcast_to(values[role], ids.shape).astype(spec.dtype).reshape(len(ids), *spec.shape[:-1], size)
        for role, spec in entry.sequences.items()
    }
    constant = {spec.name: _encoded(np.zeros(1), spec).reshape(()) for spec in entry.caches.values()}
    for spec in entry.caches.values():
        inputs[spec.name] = np.broadcast_to(constant[spec.name], (len(ids), *spec.shape))
    if spec_of_mask := entry.attention:
        width = spec_of_mask.shape[-1] if spec_of_mask.shape_signature[-1] > 0 else size
        is_seen = np.arange(width) <= places[:, None]
        is_additive = spec_of_mask.dtype.kind == "f" or spec_of_mask.quantization
        mask = _encoded(np.where(is_seen, 0, -np.inf) if is_additive else is_seen, spec_of_mask)
        inputs[spec_of_mask.name] = np.broadcast_to(mask, (len(ids), *spec_of_mask.shape[:-2], size, width))
    return inputs


def _encoded(real: Array, spec: TensorSpec) -> Array:
    return spec.quantize(real.astype(np.float32))[0] if spec.quantization else real.astype(spec.dtype)
