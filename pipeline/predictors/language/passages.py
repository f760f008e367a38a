"""The stretches of a document that the report shows, token by token."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.transforms.tokenizers import Tokenizer
from pipeline.metrics.sketch import Sketch

_TOKENS = 64
_MOST_PASSAGES = 6
_TOKENS_FOR_EACH = 2048
_LARGEST = 1e4


class Passage(NamedTuple):
    start: int
    stop: int
    mean: float


def worst_passages(values: Array, count: int) -> list[Passage]:
    """The passages with the largest sums, none overlapping another. A shorter document counts as padded with zeros."""
    size = min(_TOKENS, len(values))
    sums = np.append(0, _finite(values).cumsum(dtype=np.float64))
    totals = sums[size:] - sums[:-size]
    found = list[Passage]()
    while len(found) < count and (best := totals[at := int(totals.argmax())]) >= 0:
        found.append(Passage(at, at + size, float(best) / _TOKENS))
        totals[max(0, at - size + 1) : at + size] = -1
    return found


def draw_passages(ids: Array, models: Sequence[Array], tokenizer: Tokenizer | None) -> Sketch:
    """Describes each token for the report: its text, its KL or loss, and each model's probability and likeliest token.

    `models` has the `TOKEN` records of one model, or those of the baseline and then those of a candidate.
    """

    def pieces(ids: Array) -> list[str]:
        return tokenizer.pieces(ids.tolist()) if tokenizer else [f" {id_}" for id_ in ids]

    def guesses(side: Array, at: int) -> list[Any]:
        loss, top = side[["loss", "top"]][at].tolist()
        return [round(float(np.exp(-_finite(np.array(loss)))), 4), pieces(np.array([ids[at], top]))[1]]

    passages: list[Any] = []
    values = _finite(models[-1]["kl" if len(models) > 1 else "loss"])
    for start, stop, _ in worst_passages(values, min(_MOST_PASSAGES, 1 + len(values) // _TOKENS_FOR_EACH)):
        opening, *texts = pieces(ids[start : stop + 1])
        tokens = [
            [text, float(f"{values[at]:.3g}"), [guesses(side, at) for side in models]]
            for at, text in enumerate(texts, start)
        ]
        passages.append({"start": start, "opening": opening, "tokens": tokens})
    return {"passages": passages}


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, nan=_LARGEST, posinf=_LARGEST)
