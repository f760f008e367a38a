"""Finds pairs of layers whose own error is known from the graphs alone, so that they need not run again.

In a transformer with integer weights, most layers are of this kind.
"""

from collections.abc import Mapping

import numpy as np

from interpreter.ir import Node, Value
from interpreter.ops.contract.registry import Trait, has_trait

_REORDERING = frozenset({"RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS"})
_DEEPEST = 4
"""Unpaired operators that are followed back from a layer."""


def encoded_alike(a: Value, b: Value) -> bool:
    return (a.type.dtype, a.type.quantization) == (b.type.dtype, b.type.quantization)


class Twins:
    """Throughout, `a` is the baseline's and `b` the candidate's."""

    def __init__(self, partner: Mapping[Value, Value], *, same_products: bool, same_target: bool) -> None:
        """`same_products` says whether both models treat weights alike, and `same_target` whether they round alike."""
        self._partner = partner
        self._same_products = same_products
        self._same_target = same_target

    def compute_alike(self, a: Value, b: Value, depth: int = _DEEPEST) -> bool:
        """Whether one operator gives both from the same operands, so that the layer has no error of its own."""
        ours, theirs = a.producer, b.producer
        if not (ours and theirs and depth and a.type == b.type and _same_operator(ours, theirs)):
            return False
        return (
            (self._same_products or not _has_weights(theirs))
            and (self._same_target or not any(v and v.type.is_quantized for v in (*theirs.inputs, *theirs.outputs)))
            and ours.outputs.index(a) == theirs.outputs.index(b)
            and all(self._same_operand(x, y, depth - 1) for x, y in zip(ours.inputs, theirs.inputs))
        )

    def reordered_from(self, a: Value, b: Value) -> Value | None:
        """The candidate's tensor in a pair that has just these values in another order, and so the same errors."""
        ours, theirs = a.producer, b.producer
        if not (ours and theirs and ours.op in _REORDERING and _same_operator(ours, theirs)):
            return None
        x, y = ours.inputs[0], theirs.inputs[0]
        if not (x and y and self._partner.get(y) is x and x.type.shape == y.type.shape):
            return None
        same_order = all(
            self._same_operand(*operands, _DEEPEST) for operands in zip(ours.inputs[1:], theirs.inputs[1:])
        )
        return y if same_order and encoded_alike(a, x) and encoded_alike(b, y) else None

    def _same_operand(self, a: Value | None, b: Value | None, depth: int) -> bool:
        if a is None or b is None:
            return a is b
        if a.type != b.type or a.is_variable or b.is_variable:
            return False
        if b in self._partner:
            return self._partner[b] is a
        if a.data is not None and b.data is not None:
            return np.array_equal(a.data, b.data)
        return self.compute_alike(a, b, depth)


def _same_operator(a: Node, b: Node) -> bool:
    def described(node: Node) -> object:
        return node.op, node.options, len(node.inputs), [value.type for value in node.intermediates]

    return described(a) == described(b)


def _has_weights(node: Node) -> bool:
    return has_trait(node, Trait.PRODUCT) or any(v and v.is_constant and v.type.is_quantized for v in node.inputs)
