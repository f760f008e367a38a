"""Clamps: recognized in MINIMUM and MAXIMUM, and fused into the node that they follow."""

import math

from interpreter.ir.graph import Node, Value
from interpreter.ops.contract.registry import Trait, is_pure, operators_with
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.passes.operators import ACTIVATION, is_float, operand, optional, same_encoding, scalar
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_BOUNDS = {"NONE": (-math.inf, math.inf), "RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_NAMED = {bounds: name for name, bounds in _BOUNDS.items() if name != "NONE"}
CLAMPS = tuple(_NAMED.values())
_HOSTS = operators_with(Trait.CLAMPS)
_FLOAT_HOSTS = operators_with(Trait.CLAMPS_FLOATS)


def _named_overlap(a: tuple[float, float], b: tuple[float, float]) -> str | None:
    return _NAMED.get((max(a[0], b[0]), min(a[1], b[1])))


@rule(*CLAMPS, exact=True)
def fuse_activations(node: Node, edit: Rewriter) -> bool:
    """RELU, RELU6 or RELU_N1_TO_1 becomes an option of its producer, unless it also requantizes."""
    x = optional(node, 0)
    if x is None or (host := edit.sole_producer(x, *_HOSTS, *(_FLOAT_HOSTS if is_float(x) else ()))) is None:
        return False
    if not (is_float(x) or x.type.is_quantized) or host.options[ACTIVATION] not in _BOUNDS:
        return False
    if not same_encoding(x, node.outputs[0]) or edit.facts.rank(node.outputs[0]) is None:
        return False
    if (name := _named_overlap(_BOUNDS[host.options[ACTIVATION]], _BOUNDS[node.op])) is None:
        return False
    if x.type.is_quantized and not _clamps_alike(host, node, name, edit):
        return False
    edit.replace(node, host.op, host.inputs, host.options | {ACTIVATION: name}, fuses=[host])
    return True


def _clamps_alike(host: Node, clamp: Node, fused: str, edit: Rewriter) -> bool:
    """A target may round a bound to another code in the one than in the other."""
    before, after = (edit.facts.declared(node) for node in (host, clamp))
    inner, outer = Clamp.of(before), Clamp.of(after, clamp.op)
    return Clamp.of(before, fused) == Clamp(max(inner.low, outer.low), min(inner.high, outer.high))


def _as_clamp(node: Node | None, edit: Rewriter) -> tuple[Value, tuple[float, float]] | None:
    """The value that a node clamps, and the bounds."""
    if node is None or not is_pure(node) or (rank := edit.facts.rank(node.outputs[0])) is None:
        return None
    if node.op in CLAMPS:
        return operand(node, 0), _BOUNDS[node.op]
    for x, bound in (node.inputs, node.inputs[::-1]):
        if x is not None and (number := scalar(bound)) is not None and edit.facts.rank(x) == rank:
            return x, (number, math.inf) if node.op == "MAXIMUM" else (-math.inf, number)
    return None


@rule("MINIMUM", "MAXIMUM", *CLAMPS, exact=False)
def recognize_clamps(node: Node, edit: Rewriter) -> bool:
    """min(max(x, 0), 6), in any order and spelling, is RELU6; likewise RELU and RELU_N1_TO_1."""
    if (outer := _as_clamp(node, edit)) is None:
        return False
    x, bounds = outer
    inner_node = edit.sole_producer(x, "MINIMUM", "MAXIMUM", *CLAMPS)
    if inner_node and (inner := _as_clamp(inner_node, edit)) and (name := _named_overlap(bounds, inner[1])):
        edit.credit(edit.replace(node, name, [inner[0]]), [inner_node])
        return True
    host = edit.producer(x, *_HOSTS, *_FLOAT_HOSTS)
    name = _named_overlap(bounds, _BOUNDS.get(host.options[ACTIVATION] if host else "", _BOUNDS["NONE"]))
    if name is None or node.op in CLAMPS:
        return False
    edit.replace(node, name, [x])
    return True
