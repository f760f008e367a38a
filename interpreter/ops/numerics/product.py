"""Products on BLAS. Integer ones run there too, in a float type that is wide enough to keep them exact."""

import math

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array

_FLOAT32_WHOLE = 1 << 24
_SMALL_PRODUCT = 100**3
"""OpenBLAS does up to so many multiply-adds without copying the operands first, where it has AVX-512."""
_SMALL_MATRIX = 10_000
"""With a larger one, the copies are a small part of the time."""


def sum_bounds(weights: Array, low: int, high: int) -> Array:
    """A bound on the magnitude of any partial sum of `weights` [..., depth] times integers in `low..high`."""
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
    """`x @ matrices` for operands of equal rank, with all of `x` as one matrix where it all meets the same one."""
    if math.prod(matrices.shape[:-2]) != 1:
        return np.asarray(x @ matrices)
    vectors = np.ascontiguousarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    matrix = matrices.reshape(matrices.shape[-2:])
    is_narrow = 0 < matrix.size <= _SMALL_MATRIX and len(vectors) * matrix.size > _SMALL_PRODUCT
    sums = _in_small_products(vectors, np.ascontiguousarray(matrix)) if is_narrow else vectors @ matrix
    return np.reshape(sums, (*x.shape[:-1], matrices.shape[-1]))


def _in_small_products(vectors: Array, matrix: Array) -> Array:
    depth, channels = matrix.shape
    step = _SMALL_PRODUCT // matrix.size
    whole = len(vectors) - len(vectors) % step
    sums = np.empty((len(vectors), channels), np.result_type(vectors, matrix))
    np.matmul(vectors[:whole].reshape(-1, step, depth), matrix, out=sums[:whole].reshape(-1, step, channels))
    np.matmul(vectors[whole:], matrix, out=sums[whole:])
    return sums
