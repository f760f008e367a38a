"""Tables that map keys to values.

As a resource, a table's content is an object array of its (key, value) pairs in the order of their import.
"""

from typing import Any

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.registry import ANY, I32, I64, U8, Trait, operator
from interpreter.ops.families.gathering import Gather
from interpreter.ops.families.padding import per_row

_ENTRY_TYPES = (I64, DType.STRING)


def _is_filled(table: Tensor) -> bool:
    require(table.dtype is DType.RESOURCE, f"{table.name!r} is not a table")
    return table.rank == 2


def _entries(table: Tensor) -> dict[Any, Any]:
    """The table as a dictionary. If keys are equal, the first counts."""
    return dict(table.constant()[::-1].tolist())


@operator("HASHTABLE_IMPORT", dtypes=_ENTRY_TYPES, typed_by=1, updates=(0,))
def hashtable_import(op: Op) -> Execute:
    table, keys, values = op.inputs
    require(keys.shape == values.shape, f"it has {list(keys.shape)} keys for {list(values.shape)} values")
    if _is_filled(table):  # a table is filled once, and ignores later imports
        op.returns()
        return lambda content, *_: content
    op.returns((keys.size, 2), dtype=DType.RESOURCE)
    return lambda _, *columns: np.stack(
        same_rows(*(column.reshape(len(column), keys.size).astype(object) for column in columns)), -1
    )


@operator("HASHTABLE_FIND", dtypes=_ENTRY_TYPES, typed_by=1)
def hashtable_find(op: Op) -> Execute:
    table, keys, default = op.inputs
    require(_is_filled(table), "it reads a table that was never filled")
    require(default.size >= 1, "it has no default value")
    op.returns(keys.shape, dtype=default.dtype)
    entries = _entries(table)
    for pair in list(entries.items())[:1]:
        held = [isinstance(item, bytes) for item in pair]
        fits = held == [x.dtype is DType.STRING for x in (keys, default)]
        require(fits, f"its table does not map {keys.dtype} to {default.dtype}")
    find = np.frompyfunc(entries.get, 2, 1)

    def execute(_: Array, wanted: Array, defaults: Array) -> Array:
        first_default = per_row(defaults.reshape(len(defaults), -1)[:, 0], keys.rank)
        return np.asarray(find(wanted, first_default), default.dtype.numpy)

    return execute


@operator("HASHTABLE_SIZE", dtypes=(I64,), typed_by=None)
def hashtable_size(op: Op) -> Execute:
    filled = _is_filled(op.input(0))
    op.returns([1])
    size = np.array([[len(_entries(op.input(0))) if filled else 0]], np.int64)
    return lambda _: size


@operator("HASHTABLE_LOOKUP", dtypes=ANY, typed_by=2, traits=Trait.PARTIAL)
def hashtable_lookup(op: Op) -> Execute:
    """Here the table is a pair of operands: sorted keys, and their values."""
    wanted, keys, values = op.inputs
    require(wanted.dtype is keys.dtype is I32 and wanted.rank == keys.rank == 1, "its keys must be int32 vectors")
    require(keys.size and keys.shape == values.shape[:1], f"it has {keys.size} keys for {list(values.shape)} values")
    gather = Gather(values.shape, wanted.shape)
    op.returns(gather.shape, wanted.shape, dtype=(values.dtype, U8))
    missing = b"" if values.dtype is DType.STRING else 0

    def execute(sought: Array, known: Array, entries: Array) -> tuple[Array, Array]:
        reject_rows(known[:, 1:] < known[:, :-1], "its keys are not sorted")
        # Each row's keys get a range of their own, so that one search serves all rows.
        row = np.arange(len(known), dtype=np.int64)[:, None]
        places = np.searchsorted((known + (row << 32)).reshape(-1), sought + (row << 32)) - row * keys.size
        places = np.minimum(places, keys.size - 1)
        hits = known[row, places] == sought
        found = gather(entries, places)
        found[np.broadcast_to(~hits, found.shape[:2])] = missing
        return found, hits.astype(np.uint8)

    return execute
