"""The values by which attention hides a position. They are marks, and their size means nothing."""

from interpreter.ir import Graph, Value
from interpreter.ops.contract.registry import Trait, has_trait

MARK = -1e30
"""In any tensor, a value up to this is a mask's: minus infinity, or about the lowest float."""
MARK_IN_SCORES = -5e3
"""The same on the way to a softmax, where older models add -10,000."""
HIDDEN = -16.0
"""A candidate keeps a position hidden with any value up to this, to which a softmax gives next to no weight."""

_PASSING = ("SELECT", "SELECT_V2", "QUANTIZE", "DEQUANTIZE", "CAST")


def scores_in(graph: Graph) -> set[Value]:
    """The tensors between a softmax and the products before it."""
    scores: set[Value] = set()
    for node in reversed(list(graph)):
        passes_on = node.op in _PASSING or any(has_trait(node, t) for t in (Trait.BINARY, Trait.MOVES, Trait.JOINS))
        if node.op == "SOFTMAX" or (passes_on and not scores.isdisjoint(node.outputs)):
            scores.update(filter(None, node.inputs))
    return scores
