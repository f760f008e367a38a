"""Tensors with a value for each row."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array, Shape

T = TypeVar("T")
Rows: TypeAlias = Array | list[Array]
"""A tensor for each row of a batch; a list where their shapes may differ."""


def real_values(spec: TensorSpec, rows: Rows) -> Rows:
    return [spec.dequantize(row) for row in rows] if isinstance(rows, list) else spec.dequantize(rows)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def sample_shape(spec: TensorSpec) -> Shape:
    """Without axes of size 1, and without a free batch axis; -1 for any other free size."""
    has_batch = spec.shape[:1] == (1,) and not spec.ragged
    return squeezed(spec.shape_signature[has_batch:])


def flat(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def as_floats(rows: Array) -> Array:
    """`(rows, values)` in float64. A complex number counts as two values."""
    if rows.dtype.kind == "c":
        return np.ascontiguousarray(flat(rows), np.complex128).view(np.float64)
    return np.ascontiguousarray(flat(rows), np.float64)


def alike(*tensors: Rows) -> Iterator[tuple[Array, list[Array]]]:
    """Groups of rows in which each tensor has one shape: their positions in the batch, and the tensors stacked."""
    if not any(isinstance(rows, list) for rows in tensors):
        yield np.arange(len(tensors[0])), [np.asarray(rows) for rows in tensors]
        return
    groups = defaultdict(list)
    for position, row in enumerate(zip(*tensors)):
        groups[tuple(map(np.shape, row))].append(position)
    for positions in groups.values():
        yield np.array(positions), [np.stack([rows[at] for at in positions]) for rows in tensors]


def by_row(function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """Raises `RowError` for all the rows on which `function` raises ValueError."""
    results, faults = [], {}
    for at, row in enumerate(zip(*columns)):
        try:
            results.append(function(*row))
        except ValueError as error:
            faults[at] = str(error)
    if faults:
        raise RowError(faults)
    return results


def lazily(function: Callable[..., Any], *columns: Iterable[Any]) -> Array:
    """A column of calls, of which only a few will be made."""
    return np.array([partial(function, *row) for row in zip(*columns)], object)
