"""The integer LSTM cell whose products are cut to 8 bits: always coupled, normalized and projected.

The reference normalizes and activates in float32, and reads no peephole weights.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from interpreter.ir.types import Array, round_half_away
from interpreter.ops.contract.context import NoIntegerKernel, Tensor
from interpreter.ops.families.recurrent.integer import (
    EVERY_INT16,
    GATE_SCALE,
    IntegerProduct,
    integer_column,
    saturate,
    saturating_table,
)
from interpreter.ops.families.recurrent.lstm_integer import check_integer_types, code_limit, intermediate, next_cell
from interpreter.ops.families.recurrent.lstm_operands import CELL, FORGET, OUTPUT, Lstm, LstmGate, clip
from interpreter.ops.families.recurrent.real import row_scales
from interpreter.ops.numerics.fixedpoint import Multiplier, rounding_shift
from interpreter.ops.numerics.tables import c_math

_CELL_EXPONENT = -15


@cache
def _logistic() -> Callable[[Array], Array]:
    decay = c_math("exp")(-EVERY_INT16 * GATE_SCALE)
    return saturating_table(np.trunc(1 / (1 + decay) * (1 << 15)))


@cache
def _tanh(scale: float) -> Callable[[Array], Array]:
    return saturating_table(saturate(np.trunc(c_math("tanh")(EVERY_INT16 * scale) * (1 << 15)), 16))


class _Term:
    """One of a gate's two products: cut to 8 bits, then brought to the gate's scale."""

    def __init__(self, source: Tensor, weights: Tensor, narrow: Tensor, gate: Tensor) -> None:
        real = row_scales([weights]) * source.scale / narrow.scale
        self._product = IntegerProduct.of([weights], source.zero_point, 0, real)
        self._zero = narrow.zero_point
        self._to_gate = Multiplier.of(narrow.scale / gate.scale)

    def __call__(self, columns: Array) -> Array:
        return self._to_gate.round_twice(saturate(self._product(columns) + self._zero, 8) - self._zero)


class _LstmGate:
    def __init__(self, lstm: Lstm, gate: LstmGate) -> None:
        assert gate.norm is not None
        total, of_input, of_state = (intermediate(lstm, 3 * gate.index + part) for part in range(3))
        self.input = _Term(lstm.inputs[0], gate.weights[0], of_input, total)
        # The reference misreads the multiplier of the output gate's second term, which then always comes to zero.
        self._recurrent = None if gate.index == OUTPUT else _Term(lstm.output_state, gate.recurrent, of_state, total)
        self._weights = gate.norm.constant().astype(np.float32)[:, None]
        self._scale = gate.norm.scale
        self._bias = gate.bias.constant().astype(np.float32)[:, None] * (self._scale / 1024)
        self._activation = _tanh(GATE_SCALE) if gate.index == CELL else _logistic()

    def __call__(self, drive: Array, previous: Array) -> Array:
        x = saturate(drive + self._recurrent(previous) if self._recurrent else drive, 16).astype(np.float32)
        # cumsum adds in the reference's order, which sum need not.
        mean = x.cumsum(axis=0)[-1] / len(x)
        mean_square = (x * x).cumsum(axis=0)[-1] / len(x)
        variance = mean_square - mean * mean
        normal = (x - mean) * (1 / np.sqrt(np.where(variance == 0, 1e-8, variance)))
        codes = round_half_away((normal * self._weights * self._scale + self._bias) / GATE_SCALE)
        return self._activation(codes.astype(np.int32))


class NarrowLstm:
    INTERMEDIATES = 12

    @staticmethod
    def check(lstm: Lstm) -> None:
        check_integer_types(lstm, range(3 * FORGET, NarrowLstm.INTERMEDIATES))
        if not (lstm.coupled and lstm.normalized and lstm.projection and lstm.cell_state.scale == 2.0**_CELL_EXPONENT):
            raise NoIntegerKernel

    def __init__(self, lstm: Lstm) -> None:
        assert lstm.projection is not None
        op = lstm.op
        state = lstm.output_state
        self._gates = [_LstmGate(lstm, gate) for gate in lstm.gates]
        self._output_zero = state.zero_point
        real = row_scales([lstm.projection]) * 2.0**-15 / state.scale
        bias = integer_column(lstm.projection_bias)
        self._projection = IntegerProduct.of([lstm.projection], 0, bias, real, reach=1 << 15)
        self._cell_clip = code_limit(op.options["cell_clip"], lstm.cell_state) if op.options["cell_clip"] < 1 else 0
        self._projection_clip = code_limit(op.options["proj_clip"], op.output)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return np.stack([gate.input(inputs[0]) for gate in self._gates], axis=1)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        previous, cell = state
        forget, candidate, emit = (gate(gate_drive, previous) for gate, gate_drive in zip(self._gates, drive))
        cell = clip(next_cell(cell, forget, None, candidate, _CELL_EXPONENT), self._cell_clip)
        hidden = rounding_shift(emit * _tanh(2.0**_CELL_EXPONENT)(cell), 15)
        projected = self._projection.multiplier.round_short(self._projection.sums(hidden))
        output = clip(saturate(projected + self._output_zero, 8), self._projection_clip)
        return output, [output, cell]
