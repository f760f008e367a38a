"""Operators that find elements: the greatest, the distinct and the true ones."""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import DATA_DEPENDENT, Execute, Op, require
from interpreter.ops.contract.registry import BOOL, F32, I16, I32, I64, QUANTIZED, Trait, operator
from interpreter.ops.families.reshaping import single_int

_ORDERED = (F32, I32, I64, *QUANTIZED)


def greatest_first(x: Array, count: int) -> Array:
    """The indices of the `count` greatest along the last axis. Ties go to the lower index, and NaN comes last."""
    if x.itemsize > 4 or not count:
        return np.argsort(~x if count else x[..., :0], kind="stable")[..., :count]
    if x.dtype.kind == "f":
        bits = (x + np.float32(0)).view(np.int32)  # adding 0 turns -0 into +0
        x = np.where(np.isnan(x), np.iinfo(np.int32).min, bits ^ ((bits >> 31) & 0x7FFFFFFF))
    # With the index in its low half, no two keys tie, so that a partial and unstable sort will do.
    keys = np.left_shift(~x, 32, dtype=np.int64) | np.arange(x.shape[-1])
    keys.partition(count - 1)
    return np.asarray(np.sort(keys[..., :count]) & 0xFFFFFFFF)


def _rows_of(flat: Array, counts: Array) -> list[Array]:
    ends = np.cumsum(counts).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends)]


@operator("TOPK_V2", dtypes=_ORDERED, traits=Trait.PICKS)
def top_k(op: Op) -> Execute:
    x = op.input(0)
    count = max(single_int(op.input(1)), 0)
    require(x.rank >= 1 and count <= x.shape[-1], f"it cannot take the top {count} of {list(x.shape)}")
    index_type = op.outputs[-1].dtype
    fits = index_type in (I16, I32, I64) and x.shape[-1] <= index_type.bounds[1]
    require(fits, f"{index_type} cannot index {x.shape[-1]} elements")
    op.returns(*[(*x.shape[:-1], count)] * 2, dtype=(x.dtype, index_type))

    def execute(rows: Array, _: Array) -> tuple[Array, Array]:
        indices = greatest_first(rows, count)
        return np.take_along_axis(rows, indices, -1), indices.astype(index_type.numpy)

    return execute


@operator("UNIQUE", dtypes=_ORDERED)
def unique(op: Op) -> Execute:
    x = op.input(0)
    index_type = op.options["idx_out_type"]
    require(x.rank == 1 and index_type in (I32, I64), "it needs a vector, and gives int32 or int64 indices")
    op.returns([DATA_DEPENDENT], x.shape, dtype=(x.dtype, index_type))
    places = np.arange(x.size)

    def execute(rows: Array) -> tuple[list[Array], Array]:
        row = np.arange(len(rows))[:, None]
        order = np.argsort(rows, kind="stable")
        ascending = rows[row, order]
        run_starts = np.zeros(rows.shape, np.intp)
        run_starts[:, 1:] = np.where(ascending[:, 1:] != ascending[:, :-1], places[1:], 0)
        first_equal = np.empty_like(order)
        first_equal[row, order] = order[row, np.maximum.accumulate(run_starts, 1)]
        is_first = first_equal == places
        indices = np.cumsum(is_first, 1, index_type.numpy)[row, first_equal] - 1
        return _rows_of(rows[is_first], is_first.sum(1)), indices

    return execute


@operator("WHERE", dtypes=(BOOL, *_ORDERED, DType.UINT32))
def where(op: Op) -> Execute:
    op.returns((DATA_DEPENDENT, op.input(0).rank), dtype=I64)

    def execute(rows: Array) -> list[Array]:
        found = np.argwhere(rows).astype(np.int64, copy=False)
        return _rows_of(found[:, 1:], np.bincount(found[:, 0], minlength=len(rows)))

    return execute
