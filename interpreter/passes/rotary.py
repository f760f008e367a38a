"""Recognizes rotary position embedding where exporters have written it as several nodes."""

import numpy as np

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import Shape
from interpreter.passes.patterns import Apply, Leaf, Match, constant, matches, replace_match
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule
from interpreter.passes.shapes import SLICES, SPLITS, moved_operand, split_axis, unit_box

_X, _LOW, _HIGH, _SIN, _COS = (Leaf() for _ in range(5))
_TURNED = Apply("CONCATENATION", Apply("NEG", _HIGH), _LOW)
_WHOLE = Apply("ADD", Apply("MUL", _X, _COS), Apply("MUL", _TURNED, _SIN))

_HALF_SIN, _HALF_COS = constant(), constant()
_BY_HALVES = Apply(
    "CONCATENATION",
    Apply("SUB", Apply("MUL", _LOW, _HALF_COS), Apply("MUL", _HIGH, _HALF_SIN)),
    Apply("ADD", Apply("MUL", _LOW, _HALF_SIN), Apply("MUL", _HIGH, _HALF_COS)),
)


@rule("ADD", "CONCATENATION", exact=False)
def recognize_rope(node: Node, edit: Rewriter) -> bool:
    """x * cos + concat(-high, low) * sin for the two halves of x's last axis, or the same half by half."""
    by_halves = node.op == "CONCATENATION"
    for match in matches(_BY_HALVES if by_halves else _WHOLE, node, edit):
        x = _halved(match, edit)
        shape = edit.facts.shape(node.outputs[0])
        if x is None or shape is None or len(shape) != 4 or shape != edit.facts.shape(x):
            continue
        if match.get(_X) not in (None, x) or (not by_halves and edit.facts.shape(match[_TURNED]) != shape):
            continue
        tables = [match[pattern] for pattern in ((_HALF_SIN, _HALF_COS) if by_halves else (_SIN, _COS))]
        if any((edit.facts.shape(table) or ())[-1:] != (shape[-1] // (1 + by_halves),) for table in tables):
            continue
        cuts = filter(None, (match[half].producer for half in (_LOW, _HIGH)))
        whole = Match(node, match.values, [*match.inner, *cuts])
        replace_match(whole, edit, "ROPE", [x, *(_table(table, edit, doubled=by_halves) for table in tables)])
        return True
    return False


def _table(table: Value, edit: Rewriter, *, doubled: bool) -> Value:
    if table.data is None:
        return table
    data = np.tile(table.data, 1 + doubled)
    return edit.constant(table, data.reshape((1,) * (4 - data.ndim) + data.shape))


def _halved(match: Match, edit: Rewriter) -> Value | None:
    """The tensor of whose last axis the match has the two halves."""
    low, high = (_cut(match[half], edit) for half in (_LOW, _HIGH))
    if low is None or high is None or low[0] is not high[0] or not (shape := edit.facts.shape(low[0])):
        return None
    half = (*shape[:-1], shape[-1] // 2)
    corner = (0,) * (len(shape) - 1)
    halves = shape[-1] % 2 == 0 and edit.facts.shape(match[_LOW]) == edit.facts.shape(match[_HIGH]) == half
    return low[0] if halves and (low[1], high[1]) == ((*corner, 0), (*corner, half[-1])) else None


def _cut(value: Value, edit: Rewriter) -> tuple[Value, Shape] | None:
    """The value that `value` is sliced from, and the start of the slice."""
    if (node := edit.producer(value, *SLICES, *SPLITS)) is None:
        return None
    if node.op in SLICES:
        box = unit_box(node, edit)
        return (moved_operand(node), box.start) if box else None
    if (axis := split_axis(node, edit)) is None:
        return None
    shapes = [edit.facts.shape(piece) or () for piece in node.outputs]
    start = sum(shape[axis] for shape in shapes[: node.outputs.index(value)])
    return moved_operand(node), tuple(start if at == axis else 0 for at in range(len(shapes[0])))
