"""Recognizes instance and RMS normalization written as several nodes. `affine` folds a later scale or shift."""

import numpy as np

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType
from interpreter.passes.operators import constant_ints, scalar
from interpreter.passes.patterns import (
    Apply,
    Either,
    Leaf,
    Match,
    Pattern,
    constant,
    matches,
    number,
    product,
    replace_match,
    square,
)
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_X = Leaf()
_GAMMA = constant()
_BETA = constant()
_EPSILON = number()


def _normalized(x: Pattern, variance: Pattern) -> Pattern:
    padded = Apply("ADD", variance, _EPSILON)
    inverse = Either(Apply("RSQRT", padded), Apply("DIV", number(1), Apply("SQRT", padded)))
    return Either(Apply("MUL", x, inverse), product(x, inverse, _GAMMA), Apply("DIV", x, Apply("SQRT", padded)))


def _spatial_mean(x: Pattern) -> Pattern:
    axes = Leaf(lambda value: {axis % 4 for axis in constant_ints(value) or ()} == {1, 2})
    return Apply("MEAN", x, axes, keep_dims=True)


_MEAN = _spatial_mean(_X)
_CENTERED = Apply("SUB", _X, _MEAN)
_PLAIN_VARIANCE = _spatial_mean(Either(Apply("SQUARED_DIFFERENCE", _X, _MEAN), square(_CENTERED)))
# Keras corrects the variance by the mean of the centered values, which is zero but for rounding.
_CORRECTED = Apply("SUB", _PLAIN_VARIANCE, square(_spatial_mean(_CENTERED)), fused_activation_function="RELU")
_VARIANCE = Either(_PLAIN_VARIANCE, _CORRECTED)
_INVERSE = Apply("RSQRT", Apply("ADD", _VARIANCE, _EPSILON))
_SCALE = Either(Apply("MUL", _INVERSE, _GAMMA), _INVERSE)
_INSTANCE_NORM = Either(
    _normalized(_CENTERED, _VARIANCE),
    Apply("ADD", Apply("MUL", _X, _SCALE), Apply("SUB", _BETA, Apply("MUL", _MEAN, _SCALE))),
)

_AXES = Leaf(lambda value: len(constant_ints(value) or ()) == 1)
_RMS_NORM = _normalized(_X, Apply("MEAN", square(_X), _AXES, keep_dims=True))


@rule("ADD", "MUL", "DIV", exact=False)
def recognize_instance_norm(node: Node, edit: Rewriter) -> bool:
    """(x - mean) / sqrt(variance + epsilon) over the height and width of an NHWC tensor."""
    for match in matches(_INSTANCE_NORM, node, edit):
        if edit.facts.rank(match[_X]) == 4 and (vectors := _channel_vectors(match, edit, {_GAMMA: 1, _BETA: 0})):
            replace_match(match, edit, "INSTANCE_NORM", [match[_X], *vectors], epsilon=scalar(match[_EPSILON]))
            return True
    return False


@rule("MUL", "DIV", exact=False)
def recognize_rms_norm(node: Node, edit: Rewriter) -> bool:
    """x / sqrt(mean(x * x) + epsilon) over the last axis."""
    for match in matches(_RMS_NORM, node, edit):
        rank = edit.facts.rank(match[_X]) or 0
        # ONE's runtimes take no other ranks.
        over_last = rank in (3, 4) and constant_ints(match[_AXES]) in ([-1], [rank - 1])
        if over_last and (vectors := _channel_vectors(match, edit, {_GAMMA: 1})):
            replace_match(match, edit, "RMS_NORM", [match[_X], *vectors], epsilon=scalar(match[_EPSILON]))
            return True
    return False


def _channel_vectors(match: Match, edit: Rewriter, defaults: dict[Pattern, float]) -> list[Value] | None:
    """The matched parameters as vectors along the last axis; None if they vary along another, or widen the result."""
    result = match.root.outputs[0]
    signature = edit.facts.signature(result)
    if not signature or signature != edit.facts.signature(match[_X]):
        return None
    channels = max(signature[-1], 1)
    vectors = []
    for pattern, default in defaults.items():
        data = np.asarray(default if (value := match.get(pattern)) is None else value.data)
        if data.size not in (1, channels) or data.shape[-1:] not in ((), (data.size,)):
            return None
        vectors.append(edit.constant(result, np.broadcast_to(data.reshape(-1), channels), DType.FLOAT32))
    return vectors
