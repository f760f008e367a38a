"""The integer LSTM cell as TFLite Micro composes it, of its ordinary dense, MUL, LOGISTIC and TANH kernels.

It has four gates and nothing else, and rounds and saturates after each of those kernels.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import NoIntegerKernel, Tensor
from interpreter.ops.families.recurrent.integer import EVERY_INT16, GATE_SCALE, IntegerProduct, integer_column, saturate
from interpreter.ops.families.recurrent.lstm_integer import check_integer_types, code_limit
from interpreter.ops.families.recurrent.lstm_operands import Lstm, clip
from interpreter.ops.families.recurrent.real import row_scales
from interpreter.ops.families.sigmoid import interpolated_logistic, interpolated_tanh
from interpreter.ops.numerics.fixedpoint import Multiplier, power_of_two


@cache
def activation_tables(cell_exponent: int) -> Array:
    """Three tables over `EVERY_INT16`: a gate's logistic function, a gate's tanh, and the tanh of the cell state."""
    gate = np.float32(GATE_SCALE)
    cell = np.float32(2.0**cell_exponent)
    tanhs = [interpolated_tanh(EVERY_INT16, scale) for scale in (gate, cell)]
    return np.stack([interpolated_logistic(EVERY_INT16, gate), *tanhs])


def _into_gates(source: Tensor, matrices: Sequence[Tensor], bias: Array | int) -> IntegerProduct:
    real = row_scales(matrices).astype(np.float64) * float(source.scale) / GATE_SCALE
    return IntegerProduct.of(matrices, source.zero_point, bias, real)


class ComposedLstm:
    @staticmethod
    def check(lstm: Lstm) -> None:
        check_integer_types(lstm, [])
        if power_of_two(lstm.cell_state.scale) is None:
            raise NoIntegerKernel

    def __init__(self, lstm: Lstm) -> None:
        (x,) = lstm.inputs
        state = lstm.output_state
        cell_scale = float(lstm.cell_state.scale)
        weights = [gate.weights[0] for gate in lstm.gates]
        recurrent = [gate.recurrent for gate in lstm.gates]
        bias = integer_column(*lstm.early_biases)
        self.input = _into_gates(x, weights, bias)
        self.recurrent = _into_gates(state, recurrent, 0)
        self.tables = activation_tables(power_of_two(cell_scale) or 0)
        self.to_kept = Multiplier.of(2.0**-15)
        self.to_added = Multiplier.of(2.0**-30 / cell_scale)
        self.to_hidden = Multiplier.of(2.0**-30 / float(state.scale))
        self.hidden_zero = state.zero_point
        self.cell_clip = code_limit(lstm.op.options["cell_clip"], lstm.cell_state)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return saturate(self.input(inputs[0]), 16)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        previous, cell = state
        sums = saturate(drive + saturate(self.recurrent(previous), 16), 16).reshape(4, *cell.shape)
        admit, forget, candidate, output = (
            self._activated(table, gate_sums) for table, gate_sums in zip((0, 0, 1, 0), sums)
        )
        kept = saturate(self.to_kept.round_twice(forget * cell), 16)
        added = saturate(self.to_added.round_twice(admit * candidate), 16)
        cell = clip(saturate(kept + added, 16), self.cell_clip)
        hidden = saturate(self.to_hidden.round_twice(output * self._activated(2, cell)) + self.hidden_zero, 8)
        return hidden, [hidden, cell]

    def _activated(self, table: int, x: Array) -> Array:
        return np.asarray(self.tables[table].take(np.add(x, 1 << 15, dtype=np.intp)), np.int64)
