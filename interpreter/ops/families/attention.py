"""Circle's ATTENTION: one decoding step of a Llama layer, which writes its keys and values into the caches."""

import math

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import F32, I32, I64, Trait, operator
from interpreter.ops.families.normalization import rotated
from interpreter.ops.numerics.elementwise import holds_codes, in_float_unless, operands
from interpreter.ops.numerics.product import matrix_product

_CACHES = (8, 9)
_PAGE = 32
"""onert reads the caches in whole pages, up to the one that holds the next position."""


@operator("ATTENTION", dtypes=(F32,), updates=_CACHES, traits=Trait.PARTIAL, note="writes its caches in place")
def attention(op: Op) -> Execute:
    *floats, position = operands(op, 11)
    x, *matrices, cos, sin, mask, keys, values = floats
    in_float_unless(not any(map(holds_codes, (*floats, op.output))))
    require_supported(all(tensor.dtype is F32 for tensor in floats), "inputs that are not float32")
    require(position.dtype in (I32, I64) and position.size == 1, "its position must be one integer")
    require(keys.rank == 4 and keys.size > 0 and values.shape == keys.shape, "its caches must be alike, of rank 4")
    batch, length, heads, depth = keys.shape
    width = math.prod(keys.shape[2:])
    require_supported(batch == 1 and x.shape[:-1] == (1, 1), "more than one token at a time")
    require(x.shape[-1] == width, f"an input of {list(x.shape)} does not fit caches of {list(keys.shape)}")
    require(all(matrix.shape == (width, width) for matrix in matrices), f"its weights must be {[width, width]}")
    require(depth % 2 == 0 and cos.size == sin.size == depth, f"its heads of {depth} must be even, and fit the tables")
    require(mask.shape[-1:] == (mask.size,), "its mask must be one vector, which the heads share")
    reach = min(length, mask.size)
    op.returns(x.shape, macs=4 * width * width + 2 * reach * width)

    def project(vectors: Array, matrix: Array) -> Array:
        return matrix_product(vectors.reshape(-1, 1, width), np.ascontiguousarray(matrix).swapaxes(1, 2))

    def execute(x: Array, *others: Array) -> tuple[Array, Array, Array]:
        *matrices, cos, sin, mask, keys, values, position = others
        at = position.reshape(-1)
        reject_rows((at < 0) | (at >= reach), lambda row: f"the position {at[row]} is not within 0 to {reach - 1}")
        query, key, value = (project(x, matrix).reshape(-1, heads, depth) for matrix in matrices[:3])
        query, key = (
            rotated(operand, sin.reshape(-1, 1, depth), cos.reshape(-1, 1, depth)) for operand in (query, key)
        )
        keys, values = _written(keys, key, at), _written(values, value, at)
        unread = (np.arange(reach) >= (at[:, None] + 1 + _PAGE) // _PAGE * _PAGE)[:, None, :, None]
        # [row, head, position, depth]; what is not read may hold anything, even NaN.
        seen_keys, seen_values = (np.where(unread, 0, cache[:, 0, :reach].swapaxes(1, 2)) for cache in (keys, values))
        scores = seen_keys @ query[..., None] / np.float32(math.sqrt(depth))
        scores = np.where(unread, -np.inf, scores + mask.reshape(len(mask), 1, -1, 1)[:, :, :reach])
        shares = np.exp(scores - scores.max(axis=2, keepdims=True))
        shares /= shares.sum(axis=2, keepdims=True)
        result = project(shares.swapaxes(2, 3) @ seen_values, matrices[3])[:, None]
        result, keys, values = same_rows(result, keys, values)
        return result, keys, values

    return execute


def _written(cache: Array, entry: Array, at: Array) -> Array:
    cache, entry, at = same_rows(cache, entry, at)
    cache = cache.copy()
    cache[np.arange(len(cache)), 0, at] = entry
    return cache
