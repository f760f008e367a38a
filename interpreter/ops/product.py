"""Exact integer products on float BLAS, since numpy has no fast integer one."""

import numpy as np

from interpreter.ir.types import Array

_FLOAT32_WHOLE = 1 << 24


def exact_type(weights: Array, reach: int) -> type[np.floating]:
    """The narrowest float that holds every partial sum of `weights` [..., depth] times integers up to `reach`."""
    largest = int(np.abs(weights, dtype=np.int32).sum(axis=-1).max(initial=0)) * reach
    return np.float32 if largest <= _FLOAT32_WHOLE else np.float64
