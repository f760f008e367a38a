"""Drawn shapes and values, and one-node models, for the operators that only move elements."""

import numpy as np
from hypothesis import strategies as st

from tests.support.builder import Builder

ROWS = 3
NUMBERS = ("float32", "int8", "uint8", "int16", "int32", "int64")


class Fed:
    """Marks an operand as a graph input with these rows; `details` are its quantization."""

    def __init__(self, rows, **details):
        self.rows, self.details = np.asarray(rows), details


def shapes(min_rank=1, max_rank=4, min_size=1, max_size=4):
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


def generators():
    return st.integers(0, 2**32 - 1).map(np.random.default_rng)


def values(rng, shape, dtype="float32"):
    """Floats of unit spread; integers and bools from all 256 bytes, so that there are ties."""
    if dtype.startswith("float"):
        return rng.standard_normal(shape).astype(dtype)
    drawn = rng.integers(-128, 128, shape)
    return np.asarray(drawn > 0 if dtype == "bool" else drawn.astype(dtype))


def fed(rng, shape, dtype="float32", **details):
    return Fed(values(rng, (ROWS, *shape), dtype), **details)


def one_node(op, *operands, out=None, **options):
    """The module and its inputs. `out` lists each result's dtype, or (dtype, quantization); by default there is one
    like the first fed operand. No result has a stored shape."""
    b, feeds = Builder(), [x for x in operands if isinstance(x, Fed)]

    def dtype_of(x):
        return "string" if x.rows.dtype.hasobject else x.rows.dtype

    inputs = [b.input(x.rows.shape[1:], dtype_of(x), **x.details) if isinstance(x, Fed) else x for x in operands]
    kinds = [
        kind if isinstance(kind, tuple) else (kind, {}) for kind in out or [(dtype_of(feeds[0]), feeds[0].details)]
    ]
    results = b.op(op, *inputs, out=[b.tensor((), dtype, **details) for dtype, details in kinds], **options)
    return b.finish(*results), [x.rows for x in feeds]
