"""Locality-sensitive hashing: each seed gives one bit, the sign of a weighted sum of the input's hashed items."""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import BOOL, F32, I32, I64, QUANTIZED, operator
from interpreter.ops.numerics.farmhash import fingerprint64


def _bytes_of(x: Array, count: int) -> Array:
    """[rows, count, bytes]: each row in `count` equal items."""
    return np.ascontiguousarray(x).reshape(len(x), count, x[0].size // count).view(np.uint8)


@operator("LSH_PROJECTION", dtypes=(F32, DType.FLOAT16, I32, I64, *QUANTIZED, BOOL), typed_by=1)
def lsh_projection(op: Op) -> Execute:
    seeds = op.input(0)
    x = op.input(1)
    weights = op.optional(2)
    kind = op.options["type"]
    require(kind in ("SPARSE", "DENSE"), "it is neither sparse nor dense")
    fits = seeds.dtype is F32 and seeds.rank == 2 and seeds.size and seeds.shape[1] <= 32
    require(fits, "its seeds must be a float32 matrix of 1 to 32 columns")
    require(x.rank >= 1 and x.shape[0] >= 1, "it needs at least one item")
    items = x.shape[0]
    functions, width = seeds.shape
    require(
        weights is None or (weights.dtype is F32 and weights.shape == (items,)), f"it needs {items} float32 weights"
    )
    op.returns([functions if kind == "SPARSE" else seeds.size], dtype=I32)

    def execute(seed_rows: Array, rows: Array, factors: Array | None = None) -> Array:
        prefixes, bodies = same_rows(_bytes_of(seed_rows, seeds.size), _bytes_of(rows, items))
        keys = np.empty((len(bodies), items, 4 + bodies.shape[-1]), np.uint8)
        keys[..., 4:] = bodies
        signs = []
        for seed in range(seeds.size):  # all seeds at once would hold that many copies of the input
            keys[..., :4] = prefixes[:, seed, None]
            votes = fingerprint64(keys).view(np.int64).astype(np.float64)
            signs.append((votes if factors is None else votes * factors).sum(-1) > 0)
        bits = np.stack(signs, -1).astype(np.int32)
        if kind == "DENSE":
            return bits
        signatures = bits.reshape(len(bits), functions, width) @ (1 << np.arange(width - 1, -1, -1))
        return np.asarray(signatures + (np.arange(functions) << width)).astype(np.int32)

    return execute
