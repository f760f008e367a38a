"""The LSTM cell with 8-bit activations and weights, and 16-bit gates and cell state.

Scales are combined in float32 or float64 just where LiteRT does so, since that decides a multiplier's last bits.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import NoIntegerKernel, Tensor
from interpreter.ops.contract.registry import I8, I16, I32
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
from interpreter.ops.families.recurrent.lstm_operands import CELL, Lstm, LstmGate, clip
from interpreter.ops.families.recurrent.real import row_scales
from interpreter.ops.numerics.fixedmath import inverse_sqrt
from interpreter.ops.numerics.fixedpoint import Multiplier, power_of_two, rounding_shift

_HIDDEN = 4
"""The intermediate for the output ahead of its projection. Those before it are for the gates ahead of their norms."""
_ONE = 32767


def check_integer_types(lstm: Lstm, intermediates: Iterable[int]) -> None:
    need_types(I8, [*lstm.inputs, *lstm.matrices, lstm.output_state, lstm.op.output])
    need_types(I16, [*lstm.gains, lstm.cell_state])
    need_types(I32, lstm.biases)
    signals = [*lstm.inputs, lstm.output_state, lstm.cell_state, lstm.op.output]
    need_scales([*signals, *lstm.gains, *(intermediate(lstm, index) for index in intermediates)], lstm.matrices)


def intermediate(lstm: Lstm, index: int) -> Tensor:
    """One of the LSTM's intermediate tensors. It has no values, and only states a quantization."""
    value = lstm.op.node.intermediates[index]
    return Tensor(value.name, value.type.dtype, value.type.quantization, None)


def code_limit(limit: float, tensor: Tensor) -> int:
    """A clipping limit in the tensor's steps. The reference truncates it, and pays no heed to a zero point."""
    return int(min(float(np.float32(limit) / tensor.scale), tensor.dtype.bounds[1]))


def next_cell(cell: Array, forget: Array, admit: Array | None, candidate: Array, exponent: int) -> Array:
    """The cell state, of scale 2**exponent, from gates without integer bits. No `admit` means coupled gates."""
    added = rounding_shift((_ONE - forget if admit is None else admit) * candidate, 30 + exponent)
    return saturate(rounding_shift(forget * cell, 15) + added.astype(np.int16), 16)


class _Norm:
    """Layer normalization, with 10 fraction bits for the mean and the normalized values."""

    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        self._weights = integer_column(weights)
        self._bias = integer_column(bias)
        self._to_gate = Multiplier.of(float(weights.scale) / GATE_SCALE)
        self._least_variance = max(1, int(10000 * weights.scale))

    def __call__(self, x: Array) -> Array:
        total = x.sum(axis=0) << 10
        mean = np.sign(total) * (np.abs(total) // len(x))
        variance = (np.square(x).sum(axis=0) * ((1 << 20) // len(x)) - mean * mean) >> 20
        normal = inverse_sqrt(np.where(variance < 1, self._least_variance, variance)).round_twice((x << 10) - mean)
        weighted = (normal * self._weights + self._bias).astype(np.int32)
        return self._to_gate.round_twice(rounding_shift(weighted.astype(np.int64), 10))


class _Peephole:
    """The peephole term, with a quirk of LiteRT's reference kernel.

    That kernel walks the cells of a step's whole batch as if each entry had as many cells as outputs. So with a
    projection it misses the last cells. Its vector code takes 16 cells at a time, and rounds differently.
    """

    def __init__(self, lstm: Lstm, weights: Tensor, real: np.float32) -> None:
        self._together = max(1, lstm.timeline.batch) if lstm.timeline.time_major else 1
        width = min(lstm.width, lstm.cells)  # with more outputs than cells it would leave its buffers

        def as_walked(values: Array) -> Array:
            walked = np.pad(np.tile(values, self._together), (0, self._together * (lstm.cells - width)))
            return walked.reshape(self._together, 1, lstm.cells).T

        self._weights = as_walked(weights.constant()[:width].astype(np.int64))
        self._in_vectors = as_walked(np.arange(width) < width // 16 * 16)
        self._to_gate = Multiplier.of(real)

    def __call__(self, cell: Array) -> Array:
        products = cell.reshape(len(cell), -1, self._together) * self._weights
        up = round_twice_up(self._to_gate, products)
        away = self._to_gate.round_twice(products)
        return np.where(self._in_vectors, up, away).reshape(cell.shape)


class _LstmGate:
    def __init__(self, lstm: Lstm, gate: LstmGate, cell_exponent: int) -> None:
        self.scale = intermediate(lstm, gate.index).scale if gate.norm else np.float32(GATE_SCALE)
        self._peephole = None
        if gate.peephole:
            real = np.float32(2.0**cell_exponent * float(gate.peephole.scale) / float(self.scale))
            self._peephole = _Peephole(lstm, gate.peephole, real)
        self._norm = gate.norm and _Norm(gate.norm, gate.bias)
        self._activation = tanh16() if gate.index == CELL else logistic16()

    def __call__(self, sums: Array, cell: Array) -> Array:
        if self._peephole:
            sums = saturate(sums, 16) + self._peephole(cell)
        return self._activation(self._norm(saturate(sums, 16)) if self._norm else sums)


class IntegerLstm:
    INTERMEDIATES = 5

    @staticmethod
    def check(lstm: Lstm) -> None:
        check_integer_types(lstm, [*(gate.index for gate in lstm.gates if gate.norm), _HIDDEN])
        exponent = power_of_two(lstm.cell_state.scale)
        if exponent is None or not -30 <= exponent <= -9 or (exponent < -15 and lstm.coupled):
            raise NoIntegerKernel

    def __init__(self, lstm: Lstm) -> None:
        op = lstm.op
        (x,) = lstm.inputs
        state = lstm.output_state
        hidden = intermediate(lstm, _HIDDEN)
        self.exponent = power_of_two(lstm.cell_state.scale) or 0
        self._gates = [_LstmGate(lstm, gate, self.exponent) for gate in lstm.gates]
        gate_scales = np.repeat([gate.scale for gate in self._gates], lstm.cells)[:, None]

        def into_gates(source: Tensor, matrices: list[Tensor], bias: Array | int) -> IntegerProduct:
            real = row_scales(matrices) * source.scale / gate_scales
            return IntegerProduct.of(matrices, source.zero_point, bias, real)

        self.input = into_gates(x, [gate.weights[0] for gate in lstm.gates], integer_column(*lstm.early_biases))
        self.recurrent = into_gates(state, [gate.recurrent for gate in lstm.gates], 0)
        self.to_hidden = Multiplier.of(np.float32(2.0**-30 / float(hidden.scale)))
        self.hidden_zero = hidden.zero_point
        self._output_zero = state.zero_point
        self._projection = None
        if lstm.projection:
            self.hidden_zero = -hidden.zero_point  # ahead of a projection, the reference reads it with this sign
            real = row_scales([lstm.projection]) * hidden.scale / state.scale
            bias = integer_column(lstm.projection_bias)
            self._projection = IntegerProduct.of([lstm.projection], self.hidden_zero, bias, real)
        self.cell_clip = code_limit(op.options["cell_clip"], lstm.cell_state)
        self._projection_clip = code_limit(op.options["proj_clip"], op.output)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return saturate(self.input(inputs[0]), 16)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        previous, cell = state
        drive += self.recurrent(previous)
        sums = drive.reshape(len(self._gates), *cell.shape)
        *admit, forget, candidate = (gate(gate_sums, cell) for gate, gate_sums in zip(self._gates[:-1], sums))
        cell = clip(next_cell(cell, forget, admit[0] if admit else None, candidate, self.exponent), self.cell_clip)
        # The reference has no tanh for a cell range under 1. It goes on with what its buffer held: the input gate.
        squashed = tanh16(15 + self.exponent)(cell) if self.exponent >= -15 else admit[0]
        hidden = self.to_hidden.round_twice(self._gates[-1](sums[-1], cell) * squashed)
        hidden = saturate(hidden + self.hidden_zero, 8)
        if self._projection:
            hidden = clip(saturate(self._projection(hidden) + self._output_zero, 8), self._projection_clip)
        return hidden, [hidden, cell]
