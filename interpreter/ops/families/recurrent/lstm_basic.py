"""LSTM's basic kernel: one matrix for all gates, and the new state and two temporaries as results."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require
from interpreter.ops.contract.registry import F32, I16, I32, U8
from interpreter.ops.families.recurrent.integer import (
    GATE_SCALE,
    IntegerProduct,
    integer_column,
    logistic16,
    need_scales,
    need_types,
    round_twice_up,
    saturate,
    tanh16,
)
from interpreter.ops.families.recurrent.real import Affine, check_real
from interpreter.ops.families.recurrent.sequence import Timeline, check_shape, matrix_shape
from interpreter.ops.families.sigmoid import logistic
from interpreter.ops.numerics.fixedmath import multiply
from interpreter.ops.numerics.fixedpoint import power_of_two, rounding_shift

_PREVIOUS, _WEIGHTS, _BIAS, _CELL = range(1, 5)
BASIC_STATE = (_PREVIOUS, _CELL)

# The quantized cell fixes its activations' zero point, and the integer bits of its cell state.
_ZERO = 128
_CELL_BITS = 4

_Step: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]
"""Takes the input joined with the previous output, and the cell state.

Returns the output, the cell state and the gates' sums.
"""


def _real_step(op: Op) -> _Step:
    gates = Affine.of(op, [op.input(_WEIGHTS)], op.input(_BIAS))

    def step(joined: Array, cell: Array) -> tuple[Array, Array, Array]:
        sums = gates([joined])
        admit, candidate, forget, emit = np.split(sums, 4)
        cell = logistic(admit) * np.tanh(candidate) + logistic(forget) * cell
        return logistic(emit) * np.tanh(cell), cell, sums

    return step


def _integer_step(op: Op) -> _Step:
    bias = op.input(_BIAS)
    sigmoid = logistic16()
    tanh = tanh16()
    gates = IntegerProduct.of([op.input(_WEIGHTS)], _ZERO, integer_column(bias), bias.scale / GATE_SCALE)

    def step(joined: Array, cell: Array) -> tuple[Array, Array, Array]:
        sums = saturate(round_twice_up(gates.multiplier, gates.sums(joined)), 16)
        admit, candidate, forget, emit = np.split(sums, 4)
        added = rounding_shift(multiply(sigmoid(admit), tanh(candidate), 16), _CELL_BITS)
        cell = saturate(added + multiply(sigmoid(forget), cell, 16), 16)
        output = multiply(sigmoid(emit), tanh(cell << (_CELL_BITS - 3)), 16)
        return saturate(rounding_shift(output, 8), 8) + _ZERO, cell, sums

    return step


def basic_lstm(op: Op) -> Execute:
    require(len(op.operands) == 5 and len(op.outputs) == 4, "its basic kernel takes 5 inputs and gives 4 results")
    x, previous, weights, bias, cell = op.inputs
    batch = Timeline.single_step(x).batch
    _, cells = matrix_shape(previous)
    depth = x.shape[1] + cells
    check_shape(previous, batch, cells)
    check_shape(weights, 4 * cells, depth)
    check_shape(bias, 4 * cells)
    check_shape(cell, batch, cells)
    if x.dtype is F32:
        check_real(op, BASIC_STATE, [weights, bias])
    else:
        need_types(U8, [x, previous, weights, op.output])
        need_types(I16, [cell, op.outputs[1]])
        need_types(I32, [bias])
        need_scales([bias, op.outputs[1]], [weights])
        if power_of_two(op.outputs[1].scale) != _CELL_BITS - 15:
            raise NoIntegerKernel
    shapes = [(batch, width) for width in (cells, cells, depth, 4 * cells)]
    dtypes = (x.dtype, cell.dtype) * 2
    op.returns(*shapes, dtype=dtypes, macs=batch * weights.size)
    step = _real_step(op) if x.dtype is F32 else _integer_step(op)

    def execute(*operands: Array) -> tuple[Array, ...]:
        *halves, state = same_rows(operands[0], operands[_PREVIOUS], operands[_CELL])
        joined = np.concatenate(halves, axis=-1).reshape(-1, depth).T
        output, new_state, sums = step(joined, state.reshape(-1, cells).T)
        results = [
            columns.T.astype(dtype.numpy, copy=False).reshape(len(state), *shape)
            for columns, shape, dtype in zip((output, new_state, joined, sums), shapes, dtypes)
        ]
        return *results, *results[:2]

    return execute
