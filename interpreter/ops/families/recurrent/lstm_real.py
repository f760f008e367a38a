"""The LSTM cell with float activations."""

from collections.abc import Sequence

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op
from interpreter.ops.families.recurrent.lstm_operands import CELL, Lstm, LstmGate, clip
from interpreter.ops.families.recurrent.real import Affine, activation, product, real_column
from interpreter.ops.families.sigmoid import logistic

_VARIANCE_FLOOR = 1e-8


class _LstmGate:
    def __init__(self, op: Op, gate: LstmGate) -> None:
        self._peephole, self._norm, self._bias = (real_column(op, v) for v in (gate.peephole, gate.norm, gate.bias))
        self._activation = activation(op) if gate.index == CELL else logistic

    def __call__(self, sums: Array, cell: Array) -> Array:
        if self._peephole is not None:
            sums += self._peephole * cell
        if self._norm is not None:
            sums -= sums.mean(axis=0)
            sums *= 1 / np.sqrt(np.square(sums).mean(axis=0) + _VARIANCE_FLOOR)
            sums *= self._norm
            sums += self._bias
        return self._activation(sums)


class RealLstm:
    def __init__(self, lstm: Lstm) -> None:
        op = lstm.op
        gates = lstm.gates
        for_each_input = zip(*(gate.weights for gate in gates))
        self._inputs = Affine([product(op, *stack) for stack in for_each_input], real_column(op, *lstm.early_biases))
        self._recurrent = product(op, *(gate.recurrent for gate in gates))
        self._gates = [_LstmGate(op, gate) for gate in gates]
        self._coupled = lstm.coupled
        self._projection = lstm.projection and Affine.of(op, [lstm.projection], lstm.projection_bias)
        self._activation = activation(op)
        self._cell_clip = op.options["cell_clip"]
        self._projection_clip = op.options["proj_clip"]

    def drive(self, inputs: Sequence[Array]) -> Array:
        return self._inputs(inputs)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        previous, cell = state
        drive += self._recurrent(previous)
        sums = drive.reshape(len(self._gates), *cell.shape)
        *admit, forget, candidate = (gate(gate_sums, cell) for gate, gate_sums in zip(self._gates[:-1], sums))
        candidate *= 1 - forget if self._coupled else admit[0]
        cell = clip(np.add(forget * cell, candidate, out=candidate), self._cell_clip)
        hidden = self._activation(cell.copy())
        hidden *= self._gates[-1](sums[-1], cell)
        if self._projection:
            hidden = clip(self._projection([hidden]), self._projection_clip)
        return hidden, [hidden, cell]
