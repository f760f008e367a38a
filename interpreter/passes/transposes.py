"""Removes transposes that the next node can absorb."""

from interpreter.ir.graph import Node
from interpreter.ir.types import Shape
from interpreter.ops.contract.registry import is_pure
from interpreter.passes.facts import Facts
from interpreter.passes.operators import constant_ints, operand, optional, same_encoding
from interpreter.passes.rewriter import Rewriter, reshaped
from interpreter.passes.rule import rule


def transpose_order(node: Node | None, facts: Facts) -> Shape | None:
    """The permutation of a sound TRANSPOSE."""
    if node is None or node.op != "TRANSPOSE" or (given := constant_ints(optional(node, 1))) is None:
        return None
    if not is_pure(node) or facts.rank(node.outputs[0]) is None or not same_encoding(operand(node, 0), node.outputs[0]):
        return None
    return tuple(axis % len(given) for axis in given)


def permuted(items: Shape, order: Shape) -> Shape:
    return tuple(items[axis] for axis in order)


def inverse(order: Shape) -> Shape:
    return tuple(order.index(axis) for axis in range(len(order)))


@rule("TRANSPOSE", exact=True)
def merge_transposes(node: Node, edit: Rewriter) -> bool:
    """Two transposes are one, and one that leaves every axis in place is none."""
    if (order := transpose_order(node, edit.facts)) is None:
        return False
    x = operand(node, 0)
    result = node.outputs[0]
    if order == tuple(range(len(order))):
        return edit.bypass(result, x)
    if (inner := x.producer) is None or (first := transpose_order(inner, edit.facts)) is None:
        return False
    merged = edit.replace(node, "TRANSPOSE", [inner.inputs[0], edit.ints(result, permuted(first, order))])
    edit.credit(merged, [inner])
    return True


@rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", exact=False)
def reduce_before_transpose(node: Node, edit: Rewriter) -> bool:
    """A reduction of a transposed tensor reads the tensor itself, where that leaves nothing to transpose."""
    inner = edit.sole_producer(optional(node, 0), "TRANSPOSE")
    axes = constant_ints(optional(node, 1))
    if inner is None or not axes or not (order := transpose_order(inner, edit.facts)):
        return False
    result = node.outputs[0]
    if (signature := edit.facts.signature(result)) is None:
        return False
    reduced = sorted({order[axis] for axis in axes})
    remaining = [axis for axis in order if axis not in reduced]
    if remaining != sorted(remaining):
        return False
    inputs = [inner.inputs[0], edit.ints(result, reduced)]
    if node.options["keep_dims"]:
        kind = reshaped(result, permuted(signature, inverse(order)))
        early = edit.emit(node, node.op, inputs, kind, node.options)
        edit.replace(node, "TRANSPOSE", [early, inner.inputs[1]], fuses=[inner])
    else:
        edit.credit(edit.replace(node, node.op, inputs, node.options), [inner])
    return True
