"""Splitting a batch into groups of rows and putting it together again."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows


def row_at(rows: Rows, index: int) -> Array:
    index = index if len(rows) > 1 else 0
    return rows[index] if isinstance(rows, list) else rows[index, ...]


def compact(rows: list[Array]) -> Rows:
    """Stacks the rows into one array, if they have the same shape."""
    alike = all(row.shape == rows[0].shape and row.dtype == rows[0].dtype for row in rows)
    return np.stack(rows) if alike else rows


def take(rows: Rows, indices: Array) -> Rows:
    """The rows at those indices. A value that all rows share stays shared."""
    if isinstance(rows, list):
        return compact([row_at(rows, index) for index in indices.tolist()])
    return rows if len(rows) == 1 else rows[indices]


def merge(parts: Sequence[tuple[Array, Rows]], count: int) -> Rows:
    """The inverse of `take`: each part is the indices of its rows and their values."""
    first = parts[0][1]
    if all(rows is first for _, rows in parts) and (len(parts) == 1 or len(first) == 1):
        return first
    if isinstance(first, np.ndarray) and all(
        isinstance(rows, np.ndarray) and (rows.shape[1:], rows.dtype) == (first.shape[1:], first.dtype)
        for _, rows in parts
    ):
        merged = np.empty((count, *first.shape[1:]), first.dtype)
        for indices, rows in parts:
            merged[indices] = rows
        return merged
    placed = {index: row_at(rows, at) for indices, rows in parts for at, index in enumerate(indices.tolist())}
    return [placed[index] for index in range(count)]


def joined(pieces: Sequence[Rows]) -> Rows:
    """The rows of one piece after another's. None of them may stand for more rows than it has."""
    if len(pieces) == 1:
        return pieces[0]
    forms = {(x.shape[1:], x.dtype) if isinstance(x, np.ndarray) else None for x in pieces}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(pieces)
    return [row_at(piece, at) for piece in pieces for at in range(len(piece))]


def group(keys: Iterable[Hashable]) -> list[Array]:
    """The indices of the rows that share each key."""
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return [np.array(indices) for indices in groups.values()]
