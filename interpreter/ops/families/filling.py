"""Operators that build a larger tensor out of a few values."""

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import broadcast_shape, normal_axis, same_rows, with_rank
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import ANY, F32, I32, I64, Trait, operator
from interpreter.ops.families.gathering import require_indices
from interpreter.ops.families.padding import per_row
from interpreter.ops.families.reshaping import single_int, sizes_in


@operator("FILL", dtypes=ANY, typed_by=1)
def fill(op: Op) -> Execute:
    require(op.input(1).size == 1, "it needs one value to fill with")
    shape = sizes_in(op.input(0))
    op.returns(shape)
    return lambda _, value: np.broadcast_to(per_row(value, len(shape)), (len(value), *shape))


@operator("BROADCAST_TO", dtypes=ANY, traits=Trait.MOVES)
def broadcast_to(op: Op) -> Execute:
    given = op.input(0).shape
    shape = sizes_in(op.input(1))
    require(broadcast_shape(given, shape) == shape, f"it cannot broadcast {list(given)} to {list(shape)}")
    op.returns(shape)
    return lambda x, _: np.broadcast_to(with_rank(x, len(shape)), (len(x), *shape))


@operator("BROADCAST_ARGS", dtypes=(I32, I64))
def broadcast_args(op: Op) -> Execute:
    a, b = op.inputs
    op.returns([max(a.size, b.size)])
    answer = np.array([broadcast_shape(sizes_in(a), sizes_in(b))], a.dtype.numpy)
    return lambda *_: answer


@operator("TILE", dtypes=ANY, traits=Trait.MOVES)
def tile(op: Op) -> Execute:
    x = op.input(0)
    repeats = sizes_in(op.input(1))
    require(len(repeats) == x.rank, f"it has {len(repeats)} multipliers for {x.rank} axes")
    op.returns([dim * count for dim, count in zip(x.shape, repeats)])
    return lambda rows, _: np.tile(rows, (1, *repeats))


@operator("RANGE", dtypes=(F32, I32, I64))
def arithmetic_range(op: Op) -> Execute:
    dtype = op.input(0).dtype
    require(all(x.size == 1 and x.dtype is dtype for x in op.inputs), "it needs three scalars of one type")
    start, limit, delta = (x.constant().flat[0] for x in op.inputs)
    reaches = (delta > 0 and start <= limit) or (delta < 0 and start >= limit)
    require(reaches, f"steps of {delta} do not lead from {start} to {limit}")
    size = int(np.ceil((limit - start) / delta)) if dtype is F32 else -((int(start) - int(limit)) // int(delta))
    op.returns([size])
    steps = np.full((1, size), delta)
    steps[:, :1] = start
    # The reference adds step by step, which in float32 is not start + i * delta.
    return lambda *_: np.cumsum(steps, 1, dtype.numpy)


@operator("ONE_HOT", dtypes=ANY, typed_by=2)
def one_hot(op: Op) -> Execute:
    indices, depth, on, off = op.inputs
    require_indices(indices)
    require(on.size == off.size == 1 and on.dtype is off.dtype, "its on and off values must be scalars of one type")
    axis = normal_axis(op.options["axis"], indices.rank + 1)
    size = single_int(depth)
    require(size >= 0, f"its depth is {size}")
    shape = (*indices.shape[:axis], size, *indices.shape[axis:])
    op.returns(shape)
    classes = np.arange(size).reshape(size, *[1] * (indices.rank - axis))
    return lambda x, _, hot, cold: np.where(
        np.expand_dims(x, axis + 1) == classes, per_row(hot, len(shape)), per_row(cold, len(shape))
    )


def _with_diagonal(matrices: Array, diagonals: Array) -> Array:
    result = same_rows(matrices, diagonals)[0].copy()
    along = np.arange(diagonals.shape[-1])
    result[..., along, along] = diagonals
    return result


@operator("MATRIX_DIAG", dtypes=ANY)
def matrix_diag(op: Op) -> Execute:
    x = op.input(0)
    require(x.rank >= 1, "its input is a scalar")
    shape = (*x.shape, x.shape[-1])
    op.returns(shape)
    zeros = np.broadcast_to(np.zeros((), x.dtype.numpy), (1, *shape))
    return lambda diagonals: _with_diagonal(zeros, diagonals)


@operator("MATRIX_SET_DIAG", dtypes=ANY)
def matrix_set_diag(op: Op) -> Execute:
    x, diagonal = op.inputs
    fits = x.rank >= 2 and diagonal.shape == (*x.shape[:-2], min(x.shape[-2:])) and diagonal.dtype is x.dtype
    require(fits, f"{diagonal.dtype}{list(diagonal.shape)} is no diagonal of {x.dtype}{list(x.shape)}")
    op.returns(x.shape)
    return _with_diagonal
