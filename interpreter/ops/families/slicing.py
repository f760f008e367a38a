"""Operators that read or overwrite a box within a tensor. Where the box starts may differ from row to row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter.errors import ModelError
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import ANY, Trait, operator


@dataclass(frozen=True)
class Box:
    """What a SLICE or STRIDED_SLICE takes: along each input axis, `size` elements from `start`, `step` apart."""

    start: Shape
    step: Shape
    size: Shape
    shape: Shape
    """The result's: `size` with unit axes added or dropped."""

    @classmethod
    def of(cls, op: Op) -> Self:
        """Asks for the value of `begin`."""
        box = _MovableBox.of(op)
        start = box.starts(op.input(1).constant()[None])
        if box.sticks_out(start).any():
            raise ModelError(box.problem(start[0]))
        return cls(tuple(start[0].tolist()), box.step, box.size, box.shape)


@dataclass(frozen=True)
class _MovableBox:
    within: Shape
    step: Shape
    size: Shape
    shape: Shape
    starts: Callable[[Array], Array]
    """Turns rows of `begin` into rows with the first index along each axis."""

    @staticmethod
    def of(op: Op) -> "_MovableBox":
        bounds = op.inputs[1:]
        alike = all(bound.rank == 1 and bound.shape == bounds[0].shape and bound.dtype.is_integer for bound in bounds)
        require(alike, "its bounds must be integer vectors of one length")
        return _plain_box(op) if op.node.op == "SLICE" else _strided_box(op)

    def sticks_out(self, starts: Array) -> Array:
        size = np.array(self.size, np.int64)
        within = np.array(self.within, np.int64)
        lasts = starts + (size - 1) * np.array(self.step, np.int64)
        outside = (np.minimum(starts, lasts) < 0) | (np.maximum(starts, lasts) >= within)
        return np.where(size > 0, outside, (starts < 0) | (starts > within))

    def problem(self, start: Array) -> str:
        return f"a slice of size {list(self.size)} at {start.tolist()} does not fit into {list(self.within)}"


def _plain_box(op: Op) -> _MovableBox:
    x, begin = op.input(0), op.input(1)
    require(begin.size == x.rank, f"it has {begin.size} bounds for {x.rank} axes")
    size = op.input(2).ints()
    if -1 in size:
        size = tuple(dim - start if wanted == -1 else wanted for dim, start, wanted in zip(x.shape, begin.ints(), size))
    fits = all(0 <= wanted <= dim for wanted, dim in zip(size, x.shape))
    require(fits, f"a slice of size {list(size)} does not fit into {list(x.shape)}")
    return _MovableBox(x.shape, (1,) * x.rank, size, size, lambda begins: begins.astype(np.int64))


class _Axis(NamedTuple):
    """How STRIDED_SLICE treats one axis of its input."""

    size: int
    step: int = 1
    entry: int | None = None
    """Where in `begin` its start is; None if it is taken from its very beginning."""


def _strided_box(op: Op) -> _MovableBox:
    within = op.input(0).shape
    strides = op.input(3).ints()
    ellipsis, new = (
        [entry for entry in range(len(strides)) if op.options[mask] >> entry & 1]
        for mask in ("ellipsis_mask", "new_axis_mask")
    )
    unnamed = len(within) - (len(strides) - len({*ellipsis, *new}))
    require(len(ellipsis) <= 1, "it has more than one ellipsis")
    require(unnamed >= 0, f"it has more bounds than its input {list(within)} has axes")
    axes: list[_Axis] = []
    shape: list[int] = []
    for entry in range(len(strides) + (not ellipsis)):
        if entry in ellipsis or entry == len(strides):
            whole = within[len(axes) : len(axes) + unnamed]
            axes += map(_Axis, whole)
            shape += whole
        elif entry in new:
            shape.append(1)
        else:
            axes.append(_strided_axis(op, entry, within[len(axes)], strides[entry]))
            if not op.options["shrink_axis_mask"] >> entry & 1:
                shape.append(axes[-1].size)

    def starts(begins: Array) -> Array:
        found = np.zeros((len(begins), len(axes)), np.int64)
        for at, (axis, dim) in enumerate(zip(axes, within)):
            if axis.size and axis.entry is not None:
                found[:, at] = _clamped(begins[:, axis.entry].astype(np.int64), dim, axis.step)
            elif axis.size and axis.step < 0:
                found[:, at] = dim - 1
        return found

    step = tuple(axis.step for axis in axes)
    size = tuple(axis.size for axis in axes)
    return _MovableBox(within, step, size, tuple(shape), starts)


def _strided_axis(op: Op, entry: int, dim: int, step: int) -> _Axis:
    """Asks for `begin` and `end` only if the size depends on them."""
    require(step != 0, "one of its strides is 0")
    from_first, to_last, shrunk = (op.options[f"{mask}_mask"] >> entry & 1 for mask in ("begin", "end", "shrink_axis"))
    start_entry = None if from_first else entry
    if shrunk:
        return _Axis(1, step, start_entry)
    if op.options["offset"] and not to_last:
        return _Axis(len(range(0, op.input(2).ints()[entry], step)), step, start_entry)
    span = slice(
        None if from_first else op.input(1).ints()[entry], None if to_last else op.input(2).ints()[entry], step
    )
    return _Axis(len(range(dim)[span]), step, start_entry)


def _clamped(begin: Array, dim: int, step: int) -> Array:
    """Python's rule for the start of a slice."""
    backwards = int(step < 0)
    return np.clip(np.where(begin < 0, begin + dim, begin), -backwards, dim - backwards)


def _index(start: Sequence[int], step: Shape, size: Shape) -> tuple[slice, ...]:
    stops = (first + count * stride for first, stride, count in zip(start, step, size))
    return (slice(None), *(slice(a, b if b >= 0 else None, stride) for a, b, stride in zip(start, stops, step)))


def _boxes(x: Array, extent: Sequence[int], *, writeable: bool = False) -> Array:
    """Every box of `extent` within `x`, as a view indexed by the row and then by the box's lowest corner."""
    return sliding_window_view(x, tuple(extent), tuple(range(1, x.ndim)), writeable=writeable)


@operator("SLICE", "STRIDED_SLICE", dtypes=ANY, traits=Trait.MOVES)
def take_box(op: Op) -> Execute:
    if op.input(1).is_constant:
        fixed = Box.of(op)
        op.returns(fixed.shape)
        index = _index(fixed.start, fixed.step, fixed.size)
        return lambda x, *_: x[index].reshape(len(x), *fixed.shape)
    box = _MovableBox.of(op)
    op.returns(box.shape)
    extent = [(size - 1) * abs(step) + 1 for size, step in zip(box.size, box.step)]
    to_corner = np.array([1 - reach if step < 0 else 0 for reach, step in zip(extent, box.step)], np.int64)
    strided = (slice(None),) * (1 + len(extent)) + tuple(slice(None, None, step) for step in box.step)

    def execute(x: Array, begins: Array, *_: Array) -> Array:
        starts = box.starts(begins)
        reject_rows(box.sticks_out(starts), lambda row: box.problem(starts[row]))
        if 0 in box.size or (starts == starts[0]).all():
            return x[_index(starts[0].tolist(), box.step, box.size)].reshape(len(x), *box.shape)
        x, corners = same_rows(x, starts + to_corner)
        boxes: Array = _boxes(x, extent)[strided][(np.arange(len(x)), *corners.T)]
        return boxes.reshape(len(x), *box.shape)

    return execute


@operator("DYNAMIC_UPDATE_SLICE", dtypes=ANY)
def overwrite_box(op: Op) -> Execute:
    whole, update, start = op.inputs
    require(update.dtype is whole.dtype, f"it writes {update.dtype} into {whole.dtype}")
    require(start.dtype.is_integer and start.shape == (whole.rank,), f"it needs {whole.rank} integer start indices")
    room = [dim - size for dim, size in zip(whole.shape, update.shape)]
    fits = update.rank == whole.rank and min(room, default=0) >= 0
    require(fits, f"an update of shape {list(update.shape)} does not fit into {list(whole.shape)}")
    op.returns(whole.shape)

    def execute(x: Array, new: Array, starts: Array) -> Array:
        corners = np.clip(starts.astype(np.int64), 0, np.array(room, np.int64))  # the definition moves it inside
        result = same_rows(x, new, corners)[0].copy()
        if not update.size or (corners == corners[0]).all():
            result[_index(corners[0].tolist(), (1,) * whole.rank, update.shape)] = new
        else:
            _boxes(result, update.shape, writeable=True)[(np.arange(len(result)), *corners.T)] = new
        return result

    return execute
