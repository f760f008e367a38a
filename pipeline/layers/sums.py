"""Adds up the errors between two tensors, in blocks that stay in the cache."""

from typing import NamedTuple

import numpy as np

from interpreter.ir.types import Array
from pipeline.tensors import cache_blocks, flat


class Sums(NamedTuple):
    """Sums of squares and of products, for each row."""

    expected: Array
    found: Array
    both: Array
    gaps: Array


def row_sums(expected: Array, found: Array, masked: Array | None, hidden: float) -> Sums:
    """A `masked` position counts only as far as `found` is above `hidden` there."""
    expected, found = flat(expected), flat(found).reshape(len(expected), expected[0].size)
    sums = np.zeros((len(Sums._fields), len(expected)))
    for rows, span in cache_blocks(*expected.shape):
        a, b = expected[rows, span], found[rows, span]
        if masked is not None:
            here = flat(masked)[rows, span]
            shown = np.where(here, np.maximum(b, hidden) - hidden, 0).astype(np.float64)
            sums[-1, rows] += np.vecdot(shown, shown)
            a, b = np.where(here, 0, a), np.where(here, 0, b)
        a, b = a.astype(np.float64), b.astype(np.float64)
        products = np.vecdot(a, a), np.vecdot(b, b), np.vecdot(a, b)
        a -= b
        sums[:, rows] += *products, np.vecdot(a, a)
    return Sums(*sums)
