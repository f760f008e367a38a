"""A product with a language model's cache of keys or values, which stays in place from call to call."""

import math
import mmap
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import F32, Trait, operator

BLOCK = 16
"""So many places of a cache lie together."""


@dataclass(frozen=True, eq=False)
class TokenCache:
    """Holds a vector at each place, for each of several sequences (slots) and each head."""

    slots: int
    heads: int
    places: int
    depth: int
    sums_places: bool
    """True for values, which are weighted and added up. False for keys, which give a score for each place."""

    @property
    def bytes_per_place(self) -> int:
        """The bytes that one token takes in one slot."""
        return 4 * self.heads * self.depth

    @cached_property
    def memory(self) -> Array:
        """`(blocks, slots, heads, BLOCK, depth)`; for keys the last two are swapped. Unwritten pages cost nothing."""
        block = (BLOCK, self.depth) if self.sums_places else (self.depth, BLOCK)
        shape = (-(-self.places // BLOCK), self.slots, self.heads, *block)
        pages = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE)
        return np.frombuffer(pages, np.float32).reshape(shape)


@operator("CACHED_MATMUL", dtypes=[F32], traits=Trait.KEEPS_ROWS)
def cached_matmul(op: Op) -> Execute:
    """Operands: the left side of a BATCH_MATMUL, the vectors of one new token, its place, its slot, and `shared`.

    Row after row, it writes the vectors to the cache and multiplies. Later places count as zeros, as in a fresh cache.
    A sequence begins at the place `shared`. It takes the places before that from slot 0, where they must not change.
    """
    cache: TokenCache = op.options["cache"]
    left, vectors, *numbers = op.inputs
    inner, outer = (cache.places, cache.depth) if cache.sums_places else (cache.depth, cache.places)
    fits = left.shape[-1] == inner and left.size % (cache.heads * inner) == 0 and all(x.size == 1 for x in numbers)
    require(fits and vectors.size == cache.heads * cache.depth, "its operands do not fit the cache")
    op.returns((*left.shape[:-1], outer), macs=left.size * outer)
    blocks = cache.memory if cache.sums_places else cache.memory.swapaxes(-1, -2)

    def execute(lefts: Array, new_vectors: Array, places: Array, slots: Array, shared_places: Array) -> Array:
        rows = max(map(len, (lefts, new_vectors, places, slots, shared_places)))
        results = np.zeros((rows, cache.heads, left.size // inner // cache.heads, outer), np.float32)
        for row, result in enumerate(results):
            factors = lefts[row % len(lefts)].reshape(cache.heads, -1, inner)
            last = int(places[row % len(places)].clip(0, cache.places - 1).item())
            shared = int(shared_places[row % len(shared_places)].clip(0, last).item())
            of_slot = blocks[:, slots[row % len(slots)].clip(0, cache.slots - 1).item()]
            of_slot[last // BLOCK, :, last % BLOCK] = new_vectors[row % len(new_vectors)].reshape(cache.heads, -1)
            filled = np.concatenate(of_slot[: last // BLOCK + 1], axis=1)[:, : last + 1]
            filled[:, :shared] = np.concatenate(blocks[: shared // BLOCK + 1, 0], axis=1)[:, :shared]
            if cache.sums_places:
                result[...] = np.ascontiguousarray(factors[..., : last + 1]) @ filled
            else:
                result[..., : last + 1] = np.ascontiguousarray(factors) @ filled.swapaxes(1, 2)
        return results.reshape(rows, *left.shape[:-1], outer)

    return execute
