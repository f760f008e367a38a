"""SVDF: each filter remembers its latest features, weighs them over time, and adds up with the others of its unit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require
from interpreter.ops.contract.registry import F32, I8, I16, I32, Trait, operator
from interpreter.ops.families.recurrent.integer import IntegerProduct, integer_column, need_scales, need_types, saturate
from interpreter.ops.families.recurrent.real import (
    activation,
    check_real,
    product,
    real_column,
    real_values,
    row_scales,
)
from interpreter.ops.families.recurrent.sequence import Layer, Timeline, check_shape, matrix_shape, one_way
from interpreter.ops.numerics.fixedpoint import Multiplier

FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, STATE = range(1, 5)


def _remember(memory: Array, features: Array) -> Array:
    """Drop each filter's oldest value and append the newest."""
    filters, sequences = features.shape
    kept = memory.reshape(filters, len(memory) // filters, sequences)[:, 1:]
    return np.concatenate([kept, features[:, None].astype(memory.dtype)], axis=1).reshape(memory.shape)


def _weigh(time_weights: Array, memory: Array) -> Array:
    """Each unit's weighted sum, for weights of [units, 1, rank * memory size]."""
    units, _, length = time_weights.shape
    sums: Array = time_weights @ memory.reshape(units, length, memory.shape[1]).astype(time_weights.dtype, copy=False)
    return sums[:, 0]


class RealSvdf:
    def __init__(self, op: Op, units: int) -> None:
        self.features = product(op, op.input(FEATURE_WEIGHTS))
        self._time_weights = real_values(op, op.input(TIME_WEIGHTS)).reshape(units, 1, -1)
        self._bias = real_column(op, op.optional(BIAS))
        self._activation = activation(op)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return self.features(inputs[0])

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        memory = _remember(state[0], drive)
        sums = _weigh(self._time_weights, memory)
        return self._activation(sums if self._bias is None else sums + self._bias), [memory]


class IntegerSvdf:
    """The reference applies no activation: it asks for RELU, and counts on the output's range starting at zero."""

    def __init__(self, op: Op, units: int) -> None:
        x, features, time, state = map(op.input, (0, FEATURE_WEIGHTS, TIME_WEIGHTS, STATE))
        width = np.float32 if op.numerics.float32_scales else np.float64
        to_state = np.multiply(x.scale, row_scales([features]), dtype=width) / width(state.scale)
        self.features = IntegerProduct.of([features], x.zero_point, 0, to_state)
        self._time_weights = time.constant().astype(np.float64).reshape(units, 1, -1)
        self._bias = integer_column(op.optional(BIAS))
        self._zero_point = op.output.zero_point
        self.to_output = Multiplier.of(width(state.scale) * width(time.scale) / width(op.output.scale))

    def drive(self, inputs: Sequence[Array]) -> Array:
        return saturate(self.features(inputs[0]), 16)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        memory = _remember(state[0], drive)
        sums = (_weigh(self._time_weights, memory).astype(np.int64) + self._bias).astype(np.int32)
        return saturate(self.to_output.round_twice(sums) + self._zero_point, 8), [memory]


@operator("SVDF", dtypes=(F32, I8), updates=(STATE,), traits=Trait.WEIGHS)
def svdf(op: Op) -> Execute:
    x, features, time, state = map(op.input, (0, FEATURE_WEIGHTS, TIME_WEIGHTS, STATE))
    timeline = Timeline.single_step(x)
    bias = op.optional(BIAS)
    rank = op.options["rank"]
    filters, _ = matrix_shape(time)
    require(rank > 0 and filters % rank == 0, f"its {filters} filters do not make units of rank {rank}")
    units = filters // rank
    check_shape(features, filters, timeline.depth(x))
    check_shape(bias, units)
    timeline.check_state(state, time.size)
    if x.dtype is F32:
        check_real(op, [STATE], [features, time, bias])
    else:
        need_types(I8, [x, features, op.output])
        need_types(I16, [time, state])
        need_types(I32, [bias])
        need_scales([x, time, state, op.output], [features])
        if op.options["fused_activation_function"] not in ("RELU", "NONE"):
            raise NoIntegerKernel
    cell = partial(RealSvdf if x.dtype is F32 else IntegerSvdf, op, units)
    return one_way(op, timeline, Layer((0,), {STATE: time.size}, units, features.size + time.size, cell))
