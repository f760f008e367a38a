"""Removes reshapes, slices and splits that do nothing, and merges those that follow one another."""

import math

import numpy as np

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import Shape
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import is_pure
from interpreter.ops.families.slicing import Box
from interpreter.passes.operators import constant_ints, operand, optional, same_encoding
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

SLICES = ("SLICE", "STRIDED_SLICE")
SPLITS = ("SPLIT", "SPLIT_V")


def moved_operand(node: Node) -> Value:
    return operand(node, 1 if node.op == "SPLIT" else 0)


def plain_move(node: Node | None, edit: Rewriter) -> Op | None:
    """The node as its kernel sees it, if it only moves the codes of one operand, to places that are known."""
    if node is None or not is_pure(node) or (op := edit.facts.bound(node)) is None:
        return None
    x = moved_operand(node)
    fixed = all(value is None or value is x or value.is_constant for value in node.inputs)
    known = all(edit.facts.shape(value) is not None and same_encoding(x, value) for value in node.outputs)
    return op if fixed and known else None


def _keeps_order(node: Node, edit: Rewriter) -> bool:
    """Whether the node's one result is all of its input, element by element."""
    x = optional(node, 1 if node.op == "SPLIT" else 0)
    # What the file states proves nothing, but spares most models the inference of their shapes.
    if x is None or len(node.outputs) != 1 or not _in_order(node, x.type.shape, node.outputs[0].type.shape):
        return False
    if (op := plain_move(node, edit)) is None:
        return False
    forwards = node.op not in SLICES or min(Box.of(op).step, default=1) > 0
    return forwards and _in_order(node, edit.facts.shape(x) or (), edit.facts.shape(node.outputs[0]) or ())


def _in_order(node: Node, shape: Shape, result: Shape) -> bool:
    order = (constant_ints(optional(node, 1)) or []) if node.op == "TRANSPOSE" else []
    long_axes = [axis % len(order) for axis, dim in zip(order, result) if dim != 1]
    return math.prod(shape) == math.prod(result) and long_axes == sorted(long_axes)


_MAY_KEEP_ORDER = ("SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "PACK", "UNPACK", "BROADCAST_TO", "TILE", *SLICES, *SPLITS)


@rule("RESHAPE", "PAD", *_MAY_KEEP_ORDER, exact=True)
def remove_identity_moves(node: Node, edit: Rewriter) -> bool:
    """A reshape, slice, split, pad or tile whose result is its input."""
    stated = {value.type.shape for value in node.inputs if value is not None}
    if not any(value.type.shape in stated for value in node.outputs) or not _keeps_order(node, edit):
        return False
    x = moved_operand(node)
    result = node.outputs[0]
    return edit.facts.shape(x) == edit.facts.shape(result) and edit.bypass(result, x)


@rule(*_MAY_KEEP_ORDER, exact=True)
def use_reshape(node: Node, edit: Rewriter) -> bool:
    """A squeeze, expand-dims, transpose, pack or slice that only adds, drops or moves unit axes."""
    if not _keeps_order(node, edit):
        return False
    shape = edit.facts.shape(node.outputs[0])
    if not shape or not math.prod(shape):  # runtimes disagree on how to write these
        return False
    edit.replace(node, "RESHAPE", [moved_operand(node), edit.ints(node.outputs[0], shape)], {"new_shape": shape})
    return True


@rule("RESHAPE", exact=True)
def merge_reshapes(node: Node, edit: Rewriter) -> bool:
    """reshape(reshape(x)) is one reshape."""
    inner = edit.producer(optional(node, 0), "RESHAPE")
    if inner is None or not plain_move(inner, edit) or not plain_move(node, edit):
        return False
    if not edit.facts.size(node.outputs[0]):  # a -1 beside a 0 is read from the input's shape
        return False
    merged = edit.replace(node, "RESHAPE", [inner.inputs[0], *node.inputs[1:]], node.options)
    edit.credit(merged, [inner])
    return True


def unit_box(node: Node | None, edit: Rewriter) -> Box | None:
    """The box that a slice takes, if it keeps all axes and has a step of 1."""
    if (op := plain_move(node, edit)) is None:
        return None
    box = Box.of(op)
    return box if set(box.step) == {1} and box.size == box.shape and 0 not in box.size else None


@rule(*SLICES, exact=True)
def merge_slices(node: Node, edit: Rewriter) -> bool:
    """A slice of a slice is one slice."""
    inner = edit.sole_producer(optional(node, 0), *SLICES)
    if inner is None or not (first := unit_box(inner, edit)) or not (second := unit_box(node, edit)):
        return False
    bounds = [edit.ints(node.outputs[0], numbers) for numbers in (np.add(first.start, second.start), second.size)]
    edit.credit(edit.replace(node, "SLICE", [inner.inputs[0], *bounds]), [inner])
    return True


def split_axis(node: Node | None, edit: Rewriter) -> int | None:
    if node is None or not plain_move(node, edit):
        return None
    axis = constant_ints(node.inputs[0 if node.op == "SPLIT" else 2])
    rank = edit.facts.rank(node.outputs[0])
    return axis[0] % rank if axis and rank else None


@rule(*SPLITS, exact=True)
def merge_splits(node: Node, edit: Rewriter) -> bool:
    """A split of one piece of a split, along the same axis, is one split."""
    piece = optional(node, 1 if node.op == "SPLIT" else 0)
    inner = edit.sole_producer(piece, *SPLITS)
    if inner is None or (axis := split_axis(inner, edit)) is None or axis != split_axis(node, edit):
        return False
    pieces = [part for value in inner.outputs for part in (node.outputs if value is piece else (value,))]
    if any(map(edit.holds_state, pieces)):
        return False
    shapes = [edit.facts.shape(value) or () for value in pieces]
    results = [Value(value.name, value.type.with_shape(shape)) for value, shape in zip(pieces, shapes)]
    sizes = edit.ints(pieces[0], [shape[axis] for shape in shapes])
    inputs = [moved_operand(inner), sizes, edit.ints(pieces[0], axis)]
    edit.insert(inner, Node("SPLIT_V", inputs, results, {"num_splits": len(results)}), [inner, node])
    for value, result in zip(pieces, results):
        edit.facts.note_new(result, value)
        edit.bypass(value, result)
    return True


@rule("CONCATENATION", exact=True)
def cancel_split(node: Node, edit: Rewriter) -> bool:
    """Joining all the pieces of a split, in order and along its axis, gives its input."""
    inner = edit.producer(optional(node, 0), *SPLITS)
    if inner is None or node.inputs != inner.outputs or node.options["fused_activation_function"] != "NONE":
        return False
    axis = split_axis(inner, edit)
    result = node.outputs[0]
    if axis is None or not (rank := edit.facts.rank(result)) or node.options["axis"] % rank != axis:
        return False
    return same_encoding(result, moved_operand(inner)) and edit.bypass(result, moved_operand(inner))
