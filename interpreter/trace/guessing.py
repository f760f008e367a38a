"""Guesses shapes that depend on run-time values. The guesses only serve to tell ranks, and which are ragged."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from interpreter.errors import ModelError
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Tensor
from interpreter.trace.calls import Call

_MAX_MADE_UP = 64


def guess_shapes(call: Call, size: int) -> None:
    """Take a shape that the converter vouches for. Where it states not even the rank, give each dimension `size`."""
    for position, (output, value) in enumerate(zip(call.outputs, call.node.outputs)):
        kind = value.type
        if kind.has_rank and kind.shape_signature is None:
            output.known_shape = kind.shape
        elif not kind.shape and (ranks := _tried_ranks(call)):
            output.known_shape = (size,) * ranks[position]


def _tried_ranks(call: Call) -> list[int]:
    """By the rule, with distinct axes, or else with sizes that any tensor can be reshaped to, as the small integers."""
    if any(operand.known_shape is None for operand in call.inputs):
        return []
    for as_axes in (True, False):
        operands = [operand and _made_up(operand, as_axes) for operand in call.op.operands]
        with suppress(ModelError, NeedsValue):
            return [len(shape) for shape in infer(replace(call.op, operands=operands)).shapes]
    return []


def _made_up(operand: Tensor, as_axes: bool) -> Tensor:
    if operand.is_constant or not operand.dtype.is_integer or operand.size > _MAX_MADE_UP:
        return operand
    numbers = np.arange(operand.size) if as_axes else np.where(np.arange(operand.size), 1, -1)
    return operand.specialized(operand.shape, numbers.astype(operand.dtype.numpy).reshape(operand.shape))
