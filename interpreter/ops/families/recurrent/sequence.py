"""Runs a cell over time, in one direction or both.

Cells work on arrays of [features, sequences], with a sequence for each batch entry of each row. In that layout a gate
is a contiguous block of a product's result, and every numpy call covers all rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, Op, Tensor, require

_BLOCK_ELEMENTS = 1 << 13
"""The input's share is computed for as many steps at once as give this many outputs, so that it stays in cache."""


class Cell(Protocol):
    def drive(self, inputs: Sequence[Array]) -> Array:
        """The work that needs no state, from [steps, features, sequences] to a new array that `step` may overwrite."""

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        """The output and the next state."""


@dataclass(frozen=True)
class Timeline:
    """Where an operator's input and output keep time and batch."""

    steps: int
    batch: int
    leading: Shape
    time_major: bool

    @classmethod
    def of(cls, x: Tensor, time_major: bool) -> Self:
        require(x.rank == 3, f"its input must have rank 3, not {x.rank}")
        steps, batch = x.shape[:2] if time_major else x.shape[1::-1]
        return cls(steps, batch, x.shape[:2], time_major)

    @classmethod
    def single_step(cls, x: Tensor) -> Self:
        require(x.rank == 2, f"its input must have rank 2, not {x.rank}")
        return cls(1, x.shape[0], x.shape[:1], time_major=True)

    def depth(self, x: Tensor) -> int:
        """The number of features of an input, which must have this timeline's steps and batch."""
        require(x.shape[:-1] == self.leading, f"{x.name!r} has other steps or another batch than the first input")
        return x.shape[-1]

    def check_state(self, state: Tensor, width: int) -> None:
        require(state.size == self.batch * width, f"its state {state.name!r} does not hold {self.batch} x {width}")

    def to_columns(self, rows: Array) -> Array:
        """An input as [steps, features, sequences]."""
        by_batch = rows.swapaxes(1, -2) if self.time_major else rows
        return by_batch.reshape(len(rows) * self.batch, self.steps, rows.shape[-1]).transpose(1, 2, 0)

    def to_rows(self, columns: Array, count: int) -> Array:
        width = columns.shape[1]
        by_batch = columns.transpose(2, 0, 1).reshape(count, self.batch, self.steps, width)
        return (by_batch.swapaxes(1, 2) if self.time_major else by_batch).reshape(count, *self.leading, width)


@dataclass(frozen=True)
class Layer:
    """One direction of a node, checked but not yet packed."""

    inputs: tuple[int, ...]
    """The positions of the operands that have a value for each step."""
    state: dict[int, int]
    """The width of each state operand, by its position."""
    width: int
    macs: int
    """The multiply-adds for one step of one sequence."""
    cell: Callable[[], Cell]


def check_shape(tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None:
        require(tensor.shape == shape, f"{tensor.name!r} must be of {list(shape)}, not {list(tensor.shape)}")


def matrix_shape(weights: Tensor) -> Shape:
    require(weights.rank == 2 and weights.size, f"{weights.name!r} must be a matrix, not {list(weights.shape)}")
    return weights.shape


def unroll(op: Op, timeline: Timeline, layer: Layer, backwards: bool = False) -> Callable[..., tuple[Array, ...]]:
    """Pack a layer. The function takes all the node's operands, and gives every step's output, then the state."""
    cell = layer.cell()
    dtype = op.input(0).dtype.numpy
    order = slice(None, None, -1 if backwards else 1)

    def run(*operands: Array) -> tuple[Array, ...]:
        given = same_rows(*(operands[position] for position in (*layer.inputs, *layer.state)))
        count = len(given[0])
        first_state = given[len(layer.inputs) :]
        sequences = count * timeline.batch
        inputs = [timeline.to_columns(rows)[order] for rows in given[: len(layer.inputs)]]
        state: Sequence[Array] = [
            rows.reshape(sequences, width).T.copy() for rows, width in zip(first_state, layer.state.values())
        ]
        outputs = np.empty((timeline.steps, layer.width, sequences), dtype)
        in_order = outputs[order]
        block = max(1, _BLOCK_ELEMENTS // max(1, layer.width * sequences))
        for start in range(0, timeline.steps, block):
            for time, drive in enumerate(cell.drive([x[start : start + block] for x in inputs]), start):
                in_order[time], state = cell.step(drive, state)
        last_state = (new.T.astype(old.dtype, copy=False).reshape(old.shape) for new, old in zip(state, first_state))
        return timeline.to_rows(outputs, count), *last_state

    return run


def one_way(op: Op, timeline: Timeline, layer: Layer) -> Execute:
    """End the shape rule of an operator with one layer, and configure it."""
    op.returns((*timeline.leading, layer.width), macs=timeline.steps * timeline.batch * layer.macs)
    return unroll(op, timeline, layer)


def both_ways(op: Op, timeline: Timeline, forward: Layer, backward: Layer) -> Execute:
    """Builds the kernel of a bidirectional operator from its two layers."""
    merge = op.options["merge_outputs"]
    widths = [forward.width + backward.width] if merge else [forward.width, backward.width]
    require(len(op.outputs) == len(widths), f"it has {len(op.outputs)} results, but merge_outputs is {merge}")
    macs = timeline.steps * timeline.batch * (forward.macs + backward.macs)
    op.returns(*((*timeline.leading, width) for width in widths), macs=macs)
    run_forward = unroll(op, timeline, forward)
    run_backward = unroll(op, timeline, backward, backwards=True)

    def run(*operands: Array) -> tuple[Array, ...]:
        ahead, *state_ahead = run_forward(*operands)
        back, *state_back = run_backward(*operands)
        outputs = [np.concatenate(same_rows(ahead, back), axis=-1)] if merge else [ahead, back]
        return *outputs, *state_ahead, *state_back

    return run


def two_way_inputs(op: Op, auxiliary: int, weighted: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The inputs of each direction. An auxiliary input without weights of its own is the backward layer's input."""
    if weighted:
        return (0, auxiliary), (0, auxiliary)
    return (0,), (0 if op.optional(auxiliary) is None else auxiliary,)
