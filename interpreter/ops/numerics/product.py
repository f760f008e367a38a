"""Products on BLAS. Integer ones run there too, in a float type that is wide enough to keep them exact."""

import math

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array

_FLOAT32_WHOLE = 1 << 24


def sum_bounds(weights: Array, low: int, high: int) -> Array:
    """A magnitude that no partial sum passes, in any order, for `weights` of [..., depth] and integers in
    `low..high`."""
    total = weights.sum(axis=-1, dtype=np.int64)
    size = np.abs(weights, dtype=np.int32).sum(axis=-1, dtype=np.int64)
    plus = (size + total) // 2
    minus = (size - total) // 2
    up = max(high, 0)
    down = max(-low, 0)
    return np.asarray(np.maximum(plus * up + minus * down, plus * down + minus * up))


def holding_type(bounds: npt.ArrayLike) -> type[np.floating]:
    """The narrowest float that holds every integer up to `bounds`. float64 has room for 2**21 16-bit products."""
    return np.float32 if np.max(bounds, initial=0) <= _FLOAT32_WHOLE else np.float64


def exact_type(weights: Array, reach: int) -> type[np.floating]:
    """The narrowest float in which `weights` of [..., depth] times integers within `reach` of zero is exact."""
    return holding_type(sum_bounds(weights, -reach, reach))


def matrix_product(x: Array, matrices: Array) -> Array:
    """`x @ matrices` for operands of equal rank, as one BLAS call where all of `x` meets the same matrix."""
    if math.prod(matrices.shape[:-2]) != 1:
        return np.asarray(x @ matrices)
    vectors = np.ascontiguousarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return np.reshape(vectors @ matrices.reshape(matrices.shape[-2:]), (*x.shape[:-1], matrices.shape[-1]))
