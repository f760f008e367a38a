"""Random numbers. A fresh interpreter starts at the seeds, so every row gets the same draws."""

import math
import zlib

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import F32, I32, I64, Trait, operator
from interpreter.ops.families.reshaping import single_int, sizes_in
from interpreter.ops.numerics.counter_ciphers import halves, philox, threefry

_U32 = DType.UINT32
_U64 = DType.UINT64
_THREEFRY = 2


def seeds_of(op: Op) -> list[int]:
    """LiteRT keeps 32 bits of each."""
    return list(np.array([op.options["seed"], op.options["seed2"]]).astype(np.int32).tolist())


def _words(op: Op, count: int) -> Array:
    seeds = seeds_of(op)
    # Without seeds LiteRT asks the system, which no run could repeat.
    key, stream = np.array(seeds if any(seeds) else (zlib.crc32(op.node.name.encode()), 0)).astype(np.uint64)[:, None]
    counters = np.arange(-(-count // 4), dtype=np.uint64)
    return philox(halves(key), (*halves(counters), *halves(stream))).ravel()[:count]


def _fractions(words: Array) -> Array:
    return np.asarray((words & 0x7FFFFF).astype(np.float32) * np.float32(2**-23))


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", dtypes=(F32,), typed_by=None, traits=Trait.DRAWS)
def random_floats(op: Op) -> Execute:
    op.returns(shape := sizes_in(op.input(0)))
    size = math.prod(shape)
    numbers = _fractions(_words(op, size + size % 2))
    if op.node.op == "RANDOM_STANDARD_NORMAL":  # Box and Muller
        radii = np.sqrt(-2 * np.log(np.maximum(numbers[::2], np.float32(1e-7))))
        angles = (2 * math.pi * numbers[1::2].astype(np.float64)).astype(np.float32)
        numbers = np.stack([np.sin(angles) * radii, np.cos(angles) * radii], axis=-1).ravel()
    return lambda _: numbers[:size].reshape(1, *shape)


@operator("MULTINOMIAL", dtypes=(F32,), traits=Trait.DRAWS)
def multinomial(op: Op) -> Execute:
    logits = op.input(0)
    count = single_int(op.input(1))
    dtype = op.output.dtype
    require(logits.rank == 2 and logits.shape[1] and count >= 0, "it needs a matrix of logits, and a count")
    require(dtype in (I32, I64), f"its result must be int32 or int64, not {dtype}")
    op.returns(shape := (logits.shape[0], count), dtype=dtype)
    words = _words(op, 2 * math.prod(shape)).astype(np.uint64)
    fractions = (((words[::2] & 0xFFFFF) << 32 | words[1::2]) * 2.0**-52).reshape(shape)

    def execute(rows: Array, _: Array) -> Array:
        finite = np.where(np.isfinite(rows), rows, -np.inf).astype(np.float64)
        totals = np.exp(finite - finite.max(axis=-1, keepdims=True, initial=np.finfo(np.float32).min)).cumsum(axis=-1)
        result = np.empty((len(rows), *shape), dtype.numpy)
        for row, line in np.ndindex(totals.shape[:2]):
            result[row, line] = totals[row, line].searchsorted(fractions[line] * totals[row, line, -1], "right")
        return result

    return execute


@operator("STABLEHLO_RNG_BIT_GENERATOR", dtypes=(_U64,))
def random_bits(op: Op) -> Execute:
    """The state is a key and a counter; the second result has the shape that the file states."""
    state = op.input(0)
    algorithm = op.options.get("algorithm", 0)
    kind = op.declared[-1]
    require_supported(algorithm in range(3), f"the algorithm {algorithm}")
    require(state.shape in ([(2,)] if algorithm == _THREEFRY else [(2,), (3,)]), "its state has the wrong size")
    require(kind.dtype in (I32, I64, _U32, _U64), f"its bits cannot be {kind.dtype}")
    op.returns(state.shape, kind.shape, dtype=(_U64, kind.dtype))
    count = kind.size * kind.dtype.numpy.itemsize // 4
    blocks = -(-count // (2 if algorithm == _THREEFRY else 4))

    def execute(rows: Array) -> tuple[Array, Array]:
        key = halves(rows[:, :1])
        counter = halves(rows[:, 1:2] + np.arange(blocks, dtype=np.uint64))
        upper = halves(rows[:, 2:] if state.size == 3 else rows[:, :1])
        words = threefry(key, counter) if algorithm == _THREEFRY else philox(key, (*counter, *upper))
        advanced = rows.copy()
        advanced[:, 1] += blocks
        bits = np.ascontiguousarray(words.reshape(len(rows), blocks * words.shape[-1])[:, :count])
        return advanced, bits.view(kind.dtype.numpy).reshape(len(rows), *kind.shape)

    return execute
