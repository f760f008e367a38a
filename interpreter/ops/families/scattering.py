"""Operators that write or accumulate values at indices that are data."""

import math

import numpy as np

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import DATA_DEPENDENT, Execute, Op, Rows, require
from interpreter.ops.contract.registry import ANY, BOOL, F32, I8, I16, I32, I64, U8, Trait, operator
from interpreter.ops.families.gathering import Gather, reject_out_of_range, require_indices
from interpreter.ops.families.padding import per_row
from interpreter.ops.families.reshaping import single_int, sizes_in

_NUMBERS = (F32, I32, I64)


def _slots(coordinates: Array, dims: Shape) -> Array:
    """Flat positions within `dims` of the coordinates along the last axis, which are checked."""
    reject_out_of_range(coordinates, dims)
    strides = np.array([math.prod(dims[axis + 1 :]) for axis in range(len(dims))], np.int64)
    return np.asarray(coordinates.astype(np.int64, copy=False) @ strides)


def _accumulated(values: Array, slots: Array, count: int, combine: np.ufunc = np.add, initial: float = 0) -> Array:
    """Combine, in their order, the slices of `values` that share a slot. `slots` has the leading axes of `values`."""
    values, slots = same_rows(values, slots)
    result = np.full((len(values), count, *values.shape[slots.ndim :]), initial, values.dtype)
    width = math.prod(result.shape[2:])
    firsts = (slots + per_row(np.arange(len(slots)) * count, slots.ndim - 1)) * width
    # `at` is fast only on flat arrays.
    combine.at(result.reshape(-1), (firsts[..., None] + np.arange(width)).reshape(-1), values.reshape(-1))
    return result


@operator("SCATTER_ND", dtypes=(*_NUMBERS, I8, U8, I16, BOOL), typed_by=1, traits=Trait.PARTIAL)
def scatter_nd(op: Op) -> Execute:
    indices = op.input(0)
    updates = op.input(1)
    shape = sizes_in(op.input(2))
    require_indices(indices)
    problem = f"it cannot scatter {list(updates.shape)} by {list(indices.shape)} into {list(shape)}"
    require(indices.rank >= 1 and indices.shape[-1] <= len(shape), problem)
    *outer, depth = indices.shape
    require(updates.shape == (*outer, *shape[depth:]), problem)
    op.returns(shape)

    def execute(coordinates: Array, values: Array, _: Array) -> Array:
        sums = _accumulated(values, _slots(coordinates, shape[:depth]), math.prod(shape[:depth]))
        return sums.reshape(len(sums), *shape)

    return execute


@operator("SPARSE_TO_DENSE", dtypes=ANY, typed_by=2, traits=Trait.PARTIAL)
def sparse_to_dense(op: Op) -> Execute:
    indices, sizes, values, default = op.inputs
    require_indices(indices)
    require(default.size == 1 and default.dtype is values.dtype, f"its default must be one {values.dtype}")
    shape = sizes_in(sizes)
    count, depth = indices.shape if indices.rank == 2 else (indices.size, 1)
    fits = indices.rank <= 2 and depth == len(shape) and values.shape in ((), (count,))
    require(fits, f"it cannot place {list(values.shape)} by {list(indices.shape)} into {list(shape)}")
    op.returns(shape)

    def execute(coordinates: Array, _: Array, given: Array, filler: Array) -> Array:
        slots = _slots(coordinates.reshape(len(coordinates), count, depth), shape)
        slots, given, filler = same_rows(slots, given.reshape(len(given), values.size), per_row(filler, 1))
        dense = filler.repeat(math.prod(shape), 1)
        np.put_along_axis(dense, slots, given, 1)
        return dense.reshape(len(dense), *shape)

    return execute


@operator("SEGMENT_SUM", dtypes=_NUMBERS, traits=Trait.PARTIAL)
def segment_sum(op: Op) -> Execute:
    data, ids = op.inputs
    require_indices(ids)
    require(ids.rank == 1 and ids.shape == data.shape[:1], f"{list(ids.shape)} ids do not suit {list(data.shape)}")
    fixed = ids.is_constant or ids.size <= 1
    count = DATA_DEPENDENT if not fixed else max(*ids.ints(), 0) + 1 if ids.size > 1 else ids.size
    op.returns((count, *data.shape[1:]))

    def execute(values: Array, segments: Array) -> Rows:
        rises = np.diff(segments, prepend=-1)
        skips = (segments < 0) | (rises < 0) | (rises > 1)
        reject_rows(skips, "segment ids must start at 0, and rise by at most 1 at a time")
        counts = segments.max(axis=1, initial=-1) + 1
        sums, counts = same_rows(_accumulated(values, segments, counts.max()), counts)
        return sums if fixed else [row[:size] for row, size in zip(sums, counts.tolist())]

    return execute


def _segment_reduction(name: str, dtype: DType) -> tuple[np.ufunc, float]:
    """How to combine, and what an empty segment holds."""
    least, greatest = (
        (np.finfo(np.float32).min.item(), np.finfo(np.float32).max.item()) if dtype is F32 else dtype.bounds
    )
    return {"SUM": (np.add, 0), "PROD": (np.multiply, 1), "MAX": (np.fmax, least), "MIN": (np.fmin, greatest)}[name]


@operator(
    *(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), dtypes=_NUMBERS, traits=Trait.PARTIAL
)
def unsorted_segment(op: Op) -> Execute:
    data = op.input(0)
    ids = op.input(1)
    count = single_int(op.input(2))
    require_indices(ids)
    require(ids.shape == data.shape[: ids.rank], f"{list(ids.shape)} ids do not suit {list(data.shape)}")
    require(count >= 0, f"it has {count} segments")
    op.returns((count, *data.shape[ids.rank :]))
    combine, initial = _segment_reduction(op.node.op.rpartition("_")[2], data.dtype)

    def execute(values: Array, segments: Array, _: Array) -> Array:
        reject_rows(segments >= count, lambda row: f"segment {segments[row].max()} is out of range for {count}")
        # A negative id drops its values, which a spare segment takes up.
        return _accumulated(values, np.where(segments < 0, count, segments), count + 1, combine, initial)[:, :count]

    return execute


@operator("EMBEDDING_LOOKUP_SPARSE", dtypes=(F32,), typed_by=4, traits=Trait.PARTIAL)
def embedding_lookup_sparse(op: Op) -> Execute:
    ids, indices, dense_shape, weights, table = op.inputs
    require_indices(ids)
    require_indices(indices)
    fits = ids.rank == 1 and weights.shape == ids.shape and indices.shape == (ids.size, dense_shape.size)
    require(fits and dense_shape.size, "its ids, indices, dense shape and weights do not describe one sparse tensor")
    require(table.rank >= 2 and weights.dtype is F32, "it needs a table of rank 2 or more, and float32 weights")
    bags = sizes_in(dense_shape)[:-1]
    combiner = op.options["combiner"]
    shape = (*bags, *table.shape[1:])
    op.returns(shape)
    gather = Gather(table.shape, ids.shape)
    count = math.prod(bags)
    spread = (..., *[None] * (table.rank - 1))

    def execute(positions: Array, coordinates: Array, _: Array, factors: Array, entries: Array) -> Array:
        reject_out_of_range(positions, table.shape[0])
        slots = _slots(coordinates[..., :-1], bags)
        sums = _accumulated(gather(entries, positions) * factors[spread], slots, count)
        if combiner != "SUM":
            total = _accumulated(factors if combiner == "MEAN" else np.square(factors), slots, count)
            filled = _accumulated(np.ones(slots.shape, bool), slots, count)
            sums /= np.where(filled, total if combiner == "MEAN" else np.sqrt(total), 1)[spread]
        return sums.reshape(len(sums), *shape)

    return execute
