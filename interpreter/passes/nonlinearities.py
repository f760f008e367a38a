"""GELU and PReLU, as exporters spell them out."""

import math

import numpy as np

from interpreter.ir.graph import Node
from interpreter.ir.types import DType
from interpreter.passes.patterns import Call, Either, Leaf, constant, matches, number, product, replace_match, square
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_X = Leaf()

_OVER_ROOT_2 = Either(Call("MUL", _X, number(math.sqrt(0.5))), Call("DIV", _X, number(math.sqrt(2))))
_ERF = Either(Call("Erf", _OVER_ROOT_2), Call("FlexErf", _OVER_ROOT_2))
_CUBE = Either(Call("POW", _X, number(3)), Call("MUL", _X, square(_X)))
_CUBIC = Call("ADD", _X, Either(Call("MUL", number(0.044715), _CUBE), product(number(0.044715), _X, square(_X))))
_TANH = Call("TANH", Call("MUL", number(math.sqrt(2 / math.pi)), _CUBIC))
_CURVE = Either(_ERF, _TANH)
_GELU = Either(
    product(_X, number(0.5), Call("ADD", number(1), _CURVE)),
    Call("MUL", _X, Call("ADD", number(0.5), Call("MUL", number(0.5), _CURVE))),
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
_MIRRORED = Call("MUL", _ALPHA, Call("RELU", Call("NEG", _X)))
_MIRRORED_ADDED = Call("ADD", Call("RELU", _X), _MIRRORED)
_NEGATIVE_PART = Either(
    Call("MUL", _ALPHA, Call("MINIMUM", _X, number(0))),
    product(_ALPHA, number(0.5), Call("SUB", _X, Call("ABS", _X))),
)
_PRELU = Either(
    _MIRRORED_ADDED, Call("SUB", Call("RELU", _X), _MIRRORED), Call("ADD", Call("RELU", _X), _NEGATIVE_PART)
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
