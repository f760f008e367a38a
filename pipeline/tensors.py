"""Tensors with a value for each row."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array, Shape

BLOCK_VALUES = 1 << 15
_ASSUMED_FREE_SIZE = 128
_RELATIVE_ROUNDING = 1e-3
_ROUNDING_OF_PEAK = 2e-5

T = TypeVar("T")
Rows: TypeAlias = Array | list[Array]
"""A tensor for each row of a batch; a list where their shapes may differ."""
Tensors: TypeAlias = dict[str, Rows]
"""Tensors by name, as `Interpreter.run` takes and gives them."""


def real_values(spec: TensorSpec, rows: Rows) -> Rows:
    return [spec.dequantize(row) for row in rows] if isinstance(rows, list) else spec.dequantize(rows)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def sample_shape(spec: TensorSpec) -> Shape:
    """The shape without axes of size 1 and without a free batch axis. Any other free size is -1."""
    has_batch = spec.shape[:1] == (1,) and not spec.ragged
    return squeezed(spec.shape_signature[has_batch:])


def flat(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def as_floats(rows: Array) -> Array:
    """`(rows, values)` in float64. A complex number counts as two values."""
    if rows.dtype.kind == "c":
        return np.ascontiguousarray(flat(rows), np.complex128).view(np.float64)
    return np.ascontiguousarray(flat(rows), np.float64)


def cache_blocks(rows: int, values: int) -> Iterator[tuple[slice, slice]]:
    """Cuts `(rows, values)` into blocks that stay in the processor's cache, also as several copies in float64.

    A row is always cut at the same places, so that its sums do not depend on the batch.
    """
    together = max(1, BLOCK_VALUES // values)
    for first in range(0, rows, together):
        for start in range(0, values, BLOCK_VALUES):
            yield slice(first, first + together), slice(start, start + BLOCK_VALUES)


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
    results = []
    faults = {}
    for at, row in enumerate(zip(*columns)):
        try:
            results.append(function(*row))
        except ValueError as error:
            faults[at] = str(error)
    if faults:
        raise RowError(faults)
    return results


def row_bytes_of(specs: Iterable[TensorSpec]) -> int:
    """Quantized tensors count as float32, which is what they are made from and turned into."""

    def elements(spec: TensorSpec) -> int:
        free = -1 in spec.shape_signature[1:] or spec.ragged
        return math.prod(spec.shape) * (_ASSUMED_FREE_SIZE if free and spec.shape.count(1) > 1 else 1)

    return max(1, sum(elements(spec) * max(4, spec.dtype.itemsize) for spec in specs))


def within_rounding(expected: Array, found: Array, peaks: Array | None = None) -> Array:
    """For each row of `(rows, values)`, whether the differences are no larger than float32 rounding in a deep model.

    A value may be off by a thousandth of itself, plus a small share of its row's peak. The second term is for sums that
    nearly cancel, and so keep the error of their large terms. `peaks` has the rows' largest magnitudes, if known.
    """
    sizes = np.abs(expected)
    peaks = sizes.max(axis=1, initial=0, where=np.isfinite(sizes)) if peaks is None else peaks
    allowed = _RELATIVE_ROUNDING * sizes + _ROUNDING_OF_PEAK * np.maximum(peaks, 1)[:, None]
    return np.asarray(((expected == found) | (np.abs(expected - found) < allowed)).all(axis=1))


def row_cosines(aa: Array, bb: Array, ab: Array) -> tuple[Array, Array]:
    """Returns the cosines from the dot products, and which rows had a zero vector.

    Two zero vectors count as 1, and one as 0.
    """
    has_zero = (aa == 0) | (bb == 0)
    return np.where(has_zero, aa == bb, np.clip(ab / np.sqrt(aa * bb), -1, 1)), has_zero
