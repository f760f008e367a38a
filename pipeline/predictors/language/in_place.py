"""Drives a language model whose caches stay in place, and whose rows are single tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interpreter import RowError
from interpreter.decoding import HIDDEN, SHARED, SLOT
from interpreter.ir.types import Array
from pipeline.predictors.language.inputs import inputs_of
from pipeline.runners.language import LanguageModel
from pipeline.runners.runner import Runner

LOGIT_ROWS = 96
"""The logits of about so many tokens are held at a time."""
_TOKENS_AT_ONCE = 384


class Stretch(NamedTuple):
    """Consecutive tokens of one sequence. The places before `start` must be in its slot, or shared."""

    row: int
    """Its row in the batch, for error messages."""
    slot: int
    start: int
    tokens: Array
    wanted: int
    """How many of its last tokens need logits."""


def common_beginning(prompts: Sequence[Array]) -> int:
    """How many first tokens all have in common. A prompt's last token never counts, since its logits are needed."""
    most = min(map(len, prompts)) - 1
    is_common = np.all([prompt[:most] == prompts[0][:most] for prompt in prompts], axis=0)
    return int(np.append(is_common, False).argmin())


@dataclass(frozen=True)
class InPlaceDecoder:
    model: LanguageModel
    runners: Sequence[Runner]
    shared: int = 0
    """All sequences read so many first places from slot 0."""

    def advance(self, stretches: Sequence[Stretch]) -> Array:
        """Runs them in order, and returns the hidden state of each wanted token. Raises `RowError`."""
        sizes = [len(stretch.tokens) for stretch in stretches]
        tokens = np.concatenate([stretch.tokens for stretch in stretches])
        places = np.concatenate([stretch.start + np.arange(size) for stretch, size in zip(stretches, sizes)])
        rows = np.repeat([stretch.row for stretch in stretches], sizes)
        slots = np.repeat(np.array([stretch.slot for stretch in stretches], np.int32), sizes)
        is_wanted = places >= np.repeat([s.start + len(s.tokens) - s.wanted for s in stretches], sizes)
        hidden = []
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            some = slice(start, start + _TOKENS_AT_ONCE)
            assert self.model.in_place
            inputs = inputs_of(self.model.in_place.entry, tokens[some, None], places[some], 1)
            inputs[SLOT] = slots[some, None]
            inputs[SHARED] = np.full_like(slots[some, None], self.shared)
            try:
                hidden.append(np.asarray(self.runners[0].run(inputs)[HIDDEN])[is_wanted[some]])
            except RowError as error:
                raise error.renumbered(rows[some].tolist()) from error.__cause__
        return np.concatenate(hidden)

    def codes(self, hidden: Array) -> Array:
        """`(tokens, vocabulary)`: the logits, in the model's own type."""
        return np.asarray(self.runners[1].run({HIDDEN: hidden})[self.model.logits.name]).reshape(len(hidden), -1)
