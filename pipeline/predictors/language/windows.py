"""Documents in windows, and a model's logits for several windows at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.predictors.language.in_place import LOGIT_ROWS, InPlaceDecoder, Stretch
from pipeline.predictors.language.inputs import inputs_of
from pipeline.runners.language import LanguageModel
from pipeline.runners.runner import Runner
from pipeline.tensors import Tensors

_LENGTH_STEP = 32
"""A model of free length is planned for each length that it meets, so windows are padded to a few."""
Documents: TypeAlias = Sequence[Array] | Mapping[int, Array]
"""Token ids by row."""


class Window(NamedTuple):
    row: int
    start: int
    stop: int
    """The document's tokens that the model gets. Each predicts the one that follows it."""
    known: int
    """How many of them are only context, since an earlier window has made their predictions."""
    repeats_start: bool = False

    def tokens(self, document: Array) -> Array:
        ids = document[self.start : self.stop]
        return np.append(document[:1], ids[1:]) if self.repeats_start else ids

    @property
    def size(self) -> int:
        return self.stop - self.start


def windows_of(row: int, tokens: int, length: int, stride: int, repeats_start: bool = False) -> Iterator[Window]:
    """Together they predict each token but the first once."""
    start = done = 0
    while done < tokens - 1:
        stop = min(start + length, tokens - 1)
        yield Window(row, start, stop, done - start, repeats_start)
        start = start + stride
        done = stop


def padded_size(size: int, length: int) -> int:
    return min(length, math.ceil(size / _LENGTH_STEP) * _LENGTH_STEP)


def logits_of(
    model: LanguageModel, runners: Sequence[Runner], windows: Sequence[Window], ids: Documents, length: int
) -> Iterator[Array]:
    """Yields the logits for one position after another, starting after the `known` ones.

    Each array is `(windows that reach the position, vocabulary)`. All windows must have the same `known`, and the
    longest must come first. A `RowError` names the windows' rows.
    """
    if model.in_place:
        yield from _logits_in_place(model, runners, windows, ids)
        return
    place = 0
    known = windows[0].known
    caches = Tensors()
    while place < windows[0].size:
        going = [window for window in windows if window.size > place]
        entry = model.scoring
        runner = runners[0]
        # What a call writes beyond the context is masked until it is written again, unless the state is recurrent.
        reach = known if model.has_recurrent_state else model.length or 0
        if model.prefill and place + 1 < known and place + (model.prefill.size or 0) <= reach:
            entry = model.prefill
            runner = runners[1]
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


def _logits_in_place(
    model: LanguageModel, runners: Sequence[Runner], windows: Sequence[Window], ids: Documents
) -> Iterator[Array]:
    """The windows take turns in one slot."""
    decoder = InPlaceDecoder(model, runners)
    known = windows[0].known
    stretches = [Stretch(window.row, 0, 0, window.tokens(ids[window.row]), window.size - known) for window in windows]
    places = np.concatenate([np.arange(stretch.wanted) for stretch in stretches])
    hidden = decoder.advance(stretches)[np.argsort(places, kind="stable")]
    ends = np.append(0, np.bincount(places).cumsum())
    step = max(1, LOGIT_ROWS // len(windows))
    for first in range(0, len(ends) - 1, step):
        bounds = ends[first : first + step + 1]
        yield from np.split(decoder.codes(hidden[bounds[0] : bounds[-1]]), bounds[1:-1] - bounds[0])
