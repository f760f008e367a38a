"""Small tools for kernels that work across the row axis."""

from collections.abc import Callable

import numpy as np

from interpreter.errors import ModelError, RowError
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import require


class EveryRowFails(Exception):
    """The runtime, which knows how many rows there are, makes a `RowError` of this."""


def normal_axis(axis: int, rank: int) -> int:
    """A model's axis as a number from 0. Add 1 to address an array that has the row axis."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):  # the second for too many axes
        raise ModelError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


def with_rank(x: Array, rank: int) -> Array:
    """Give `x` leading unit axes behind the row axis, so that broadcasting aligns the model's axes."""
    return x if x.ndim > rank else x[(slice(None), *[None] * (rank + 1 - x.ndim))]


def same_rows(*arrays: Array) -> list[Array]:
    """Repeat, without copying, the arrays that all rows share."""
    count = max(map(len, arrays))
    return [x if len(x) == count else np.broadcast_to(x, (count, *x.shape[1:])) for x in arrays]


def reject_rows(bad: Array, reason: str | Callable[[int], str]) -> None:
    """Fail the rows in which any element of `bad` is true; all rows, if `bad` is one that they share."""
    if bad.any():
        if len(bad) == 1:
            raise EveryRowFails(reason if isinstance(reason, str) else reason(0))
        rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1)).tolist()
        raise RowError({row: reason if isinstance(reason, str) else reason(row) for row in rows})
