"""The operands of one LSTM layer, found among its node's inputs and checked against one another."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op, Tensor, require
from interpreter.ops.families.recurrent.sequence import Timeline, check_shape, matrix_shape

INPUT, FORGET, CELL, OUTPUT = range(4)
"""The gates, in the order of their operands and intermediates."""

_RECURRENT = 4
_BIASES = 11
_PROJECTION = 15
_PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}


@dataclass(frozen=True)
class Positions:
    """Where each run of a layer's operands starts."""

    weights: int = 1
    """Input weights, recurrent weights, peepholes, biases and the projection follow one another."""
    state: int = 18
    norms: int | None = 20
    auxiliary_weights: int | None = None
    inputs: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class LstmGate:
    index: int
    weights: tuple[Tensor, ...]
    """A matrix for each of the layer's inputs."""
    recurrent: Tensor
    peephole: Tensor | None
    norm: Tensor | None
    bias: Tensor

    @classmethod
    def of(cls, op: Op, at: Positions, index: int) -> Self:
        starts = [at.weights] if at.auxiliary_weights is None else [at.weights, at.auxiliary_weights]
        return cls(
            index,
            tuple(op.input(start + index) for start in starts),
            op.input(at.weights + _RECURRENT + index),
            op.optional(at.weights + _PEEPHOLES[index]) if index in _PEEPHOLES else None,
            None if at.norms is None else op.optional(at.norms + index),
            op.input(at.weights + _BIASES + index),
        )


@dataclass(frozen=True)
class Lstm:
    op: Op
    at: Positions
    timeline: Timeline
    gates: tuple[LstmGate, ...]
    """The gates. The input gate is missing if it is coupled to the forget gate."""
    projection: Tensor | None
    projection_bias: Tensor | None
    cells: int
    width: int

    @classmethod
    def of(cls, op: Op, timeline: Timeline, at: Positions) -> Self:
        coupled = op.optional(at.weights + INPUT) is None
        require(coupled == (op.optional(at.weights + _RECURRENT) is None), "its input gate has half of its weights")
        gates = tuple(LstmGate.of(op, at, index) for index in range(FORGET if coupled else INPUT, OUTPUT + 1))
        projection = op.optional(at.weights + _PROJECTION)
        bias = op.optional(at.weights + _PROJECTION + 1)
        cells, _ = matrix_shape(gates[-1].weights[0])
        width = matrix_shape(projection)[0] if projection else cells
        lstm = cls(op, at, timeline, gates, projection, bias, cells, width)
        lstm._check()
        return lstm

    def _check(self) -> None:
        cells = self.cells
        width = self.width
        options = self.op.options
        for gate in self.gates:
            for x, weights in zip(self.inputs, gate.weights, strict=True):
                check_shape(weights, cells, self.timeline.depth(x))
            diagonal = gate.recurrent.rank == 1 and cells == width
            check_shape(gate.recurrent, *((cells,) if diagonal else (cells, width)))
            for vector in (gate.peephole, gate.norm, gate.bias):
                check_shape(vector, cells)
        peepholes = {gate.peephole is None for gate in self.gates if gate.index != CELL}
        require(len(peepholes) == 1, "only some of its gates have peephole weights")
        require(len({gate.norm is None for gate in self.gates}) == 1, "only some of its gates are normalized")
        require(self.projection or not self.projection_bias, "it has a projection bias but no projection")
        check_shape(self.projection, width, cells)
        check_shape(self.projection_bias, width)
        self.timeline.check_state(self.output_state, width)
        self.timeline.check_state(self.cell_state, cells)
        require(options["cell_clip"] >= 0 and options["proj_clip"] >= 0, "its clipping limits must not be negative")

    @property
    def inputs(self) -> list[Tensor]:
        return [self.op.input(position) for position in self.at.inputs]

    @property
    def output_state(self) -> Tensor:
        return self.op.input(self.at.state)

    @property
    def cell_state(self) -> Tensor:
        return self.op.input(self.at.state + 1)

    @property
    def is_plain(self) -> bool:
        """Whether it has four gates, and no peepholes, norms or projection."""
        return not (self.coupled or self.projection or any(self.gains)) and all(w.rank == 2 for w in self.matrices)

    @property
    def coupled(self) -> bool:
        return self.gates[0].index != INPUT

    @property
    def normalized(self) -> bool:
        return self.gates[0].norm is not None

    @property
    def matrices(self) -> list[Tensor]:
        of_gates = [matrix for gate in self.gates for matrix in (*gate.weights, gate.recurrent)]
        return [*of_gates, self.projection] if self.projection else of_gates

    @property
    def biases(self) -> list[Tensor | None]:
        return [*(gate.bias for gate in self.gates), self.projection_bias]

    @property
    def gains(self) -> list[Tensor | None]:
        """The vectors that scale a gate's cells one by one."""
        return [vector for gate in self.gates for vector in (gate.peephole, gate.norm)]

    @property
    def early_biases(self) -> list[Tensor]:
        """The biases that are added to the input's product. A normalized gate adds its own afterwards."""
        return [] if self.normalized else [gate.bias for gate in self.gates]


def clip(owned: Array, limit: float) -> Array:
    """Apply `cell_clip` or `proj_clip` in place. Zero means no limit."""
    return np.maximum(np.minimum(owned, limit, out=owned), -limit, out=owned) if limit > 0 else owned
