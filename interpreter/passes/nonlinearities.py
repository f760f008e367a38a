"""Recognizes GELU and PReLU where exporters have written them as several nodes."""

import math

import numpy as np

from interpreter.ir.graph import Node
from interpreter.ir.types import DType
from interpreter.passes.patterns import Apply, Either, Leaf, constant, matches, number, product, replace_match, square
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_X = Leaf()

_OVER_ROOT_2 = Either(Apply("MUL", _X, number(math.sqrt(0.5))), Apply("DIV", _X, number(math.sqrt(2))))
_ERF = Either(Apply("Erf", _OVER_ROOT_2), Apply("FlexErf", _OVER_ROOT_2))
_CUBE = Either(Apply("POW", _X, number(3)), Apply("MUL", _X, square(_X)))
_CUBIC = Apply("ADD", _X, Either(Apply("MUL", number(0.044715), _CUBE), product(number(0.044715), _X, square(_X))))
_TANH = Apply("TANH", Apply("MUL", number(math.sqrt(2 / math.pi)), _CUBIC))
_CURVE = Either(_ERF, _TANH)
_GELU = Either(
    product(_X, number(0.5), Apply("ADD", number(1), _CURVE)),
    Apply("MUL", _X, Apply("ADD", number(0.5), Apply("MUL", number(0.5), _CURVE))),
)


@rule("MUL", exact=False)
def recognize_gelu(node: Node, edit: Rewriter) -> bool:
    """x/2 * (1 + erf(x/sqrt 2)), and its approximation by tanh."""
    for match in matches(_GELU, node, edit):
        ranks = [len(value.type.shape) for value in match.values.values() if value.is_constant]
        if max(ranks) <= (edit.facts.rank(match[_X]) or 0):
            replace_match(match, edit, "GELU", [match[_X]], approximate=match.get(_TANH) is not None)
            edit.shapes_revealed |= match.get(_ERF) is not None
            return True
    return False


_ALPHA = constant()
_MIRRORED = Apply("MUL", _ALPHA, Apply("RELU", Apply("NEG", _X)))
_MIRRORED_ADDED = Apply("ADD", Apply("RELU", _X), _MIRRORED)
_NEGATIVE_PART = Either(
    Apply("MUL", _ALPHA, Apply("MINIMUM", _X, number(0))),
    product(_ALPHA, number(0.5), Apply("SUB", _X, Apply("ABS", _X))),
)
_PRELU = Either(
    _MIRRORED_ADDED, Apply("SUB", Apply("RELU", _X), _MIRRORED), Apply("ADD", Apply("RELU", _X), _NEGATIVE_PART)
)


@rule("ADD", "SUB", exact=False)
def recognize_prelu(node: Node, edit: Rewriter) -> bool:
    """relu(x) plus alpha times the negative part of x."""
    for match in matches(_PRELU, node, edit):
        x, alpha = match[_X], match[_ALPHA]
        signature = edit.facts.signature(x)
        if signature is not None and signature == edit.facts.signature(node.outputs[0]):
            if match.get(_MIRRORED_ADDED) is not None:
                alpha = edit.constant(alpha, np.negative(np.asarray(alpha.data)), DType.FLOAT32)
            replace_match(match, edit, "PRELU", [x, alpha])
            return True
    return False
