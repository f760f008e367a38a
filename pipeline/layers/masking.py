"""Recognizes the huge negative values that hide a position from a softmax, so that they do not count as error."""

from typing import NamedTuple

import numpy as np

from interpreter.ir import Graph, Value
from interpreter.ops.contract.registry import Trait, has_trait

_MARK = -1e30
"""Minus infinity and about the lowest float lie below it."""
_MARK_IN_SCORES = -5e3
"""Older models add -10,000."""
_HIDDEN = -16.0
"""A softmax gives it next to no weight."""
_PASSING = ("SELECT", "SELECT_V2", "QUANTIZE", "DEQUANTIZE", "CAST")


class Masking(NamedTuple):
    mark: float
    """The baseline's values up to this are a mask's."""
    hidden: float
    """The candidate keeps such a position hidden with any value up to this."""


def masking_of(candidate: Value, *, is_score: bool) -> Masking:
    if is_score:
        return Masking(_MARK_IN_SCORES, _HIDDEN)
    kind = candidate.type
    if not (kind.quantization and kind.is_quantized):
        return Masking(_MARK, _HIDDEN)
    # The lowest code is all that the padding before a maximum needs.
    lowest = (kind.dtype.bounds[0] - kind.quantization.zero_point) * kind.quantization.scale
    return Masking(_MARK, max(_HIDDEN, float(np.max(lowest))))


def scores_in(graph: Graph) -> set[Value]:
    """The tensors between a softmax and the products before it."""
    scores: set[Value] = set()
    for node in reversed(list(graph)):
        passes_on = node.op in _PASSING or any(has_trait(node, t) for t in (Trait.BINARY, Trait.MOVES, Trait.JOINS))
        if node.op == "SOFTMAX" or (passes_on and not scores.isdisjoint(node.outputs)):
            scores.update(filter(None, node.inputs))
    return scores
