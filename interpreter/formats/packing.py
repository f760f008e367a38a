"""Converts a constant between its packed bytes in a file and an array with one number in each element."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.deferred import LEAST_DEFERRED, Deferred, Stored, part_of
from interpreter.ir.types import Array, DType, Quantization, Shape

_BITS = {DType.INT4: 4, DType.UINT4: 4, DType.INT2: 2}
_GGML_BLOCK = 32
GGML_LAYOUTS = {
    DType.GGML_Q4_0: np.dtype([("scale", "<f2"), ("codes", "u1", 16)]),
    DType.GGML_Q4_1: np.dtype([("scale", "<f2"), ("offset", "<f2"), ("codes", "u1", 16)]),
    DType.GGML_Q8_0: np.dtype([("scale", "<f2"), ("codes", "i1", 32)]),
    DType.GGML_Q8_1: np.dtype([("scale", "<f2"), ("sum", "<f2"), ("codes", "i1", 32)]),
}


def _leading(raw: Array, size: int, dtype: DType) -> Array:
    """Converters pad buffers, and LiteRT passes over whatever follows the elements."""
    if raw.size < size:
        raise ModelError(f"its buffer holds {raw.size:,} bytes, but its shape and type ({dtype}) need {size:,}")
    return raw[:size]


def unpacked(raw: Array, dtype: DType, shape: Shape) -> Stored:
    """A large constant of a packed type stays as it is until it is read."""
    count, bits = math.prod(shape), _BITS.get(dtype)
    if count >= LEAST_DEFERRED and bits and shape[-1] * bits % 8 == 0:
        return _deferred(_leading(raw, count * bits // 8, dtype), dtype, shape, lambda some: _fields(some, dtype))
    if count >= LEAST_DEFERRED and dtype is DType.BFLOAT16:
        return _deferred(_leading(raw, 2 * count, dtype).view("<u2"), dtype, shape, _widened)
    return unpack(raw, dtype, count).reshape(shape)


def _deferred(units: Array, dtype: DType, shape: Shape, decode: Callable[[Array], Array]) -> Deferred:
    """`decode` turns each of the units along the last axis into the same number of elements."""
    grid = units.reshape(*shape[:-1], -1)
    block_length = shape[-1] // grid.shape[-1]

    def part(axis: int, span: slice) -> Array:
        if axis < len(shape) - 1:
            return decode(part_of(grid, axis, span))
        first = span.start // block_length
        return decode(grid[..., first : -(-span.stop // block_length)])[
            ..., span.start - first * block_length : span.stop - first * block_length
        ]

    return Deferred(shape, dtype.numpy, (grid, dtype), part)


def _fields(raw: Array, dtype: DType) -> Array:
    """Each field is shifted to the top of a byte and back, which extends the sign of the signed types."""
    bits = _BITS[dtype]
    fields = np.empty((*raw.shape, 8 // bits), dtype.numpy)
    for at in range(8 // bits):
        fields[..., at] = (raw << 8 - bits * (at + 1)).view(dtype.numpy) >> 8 - bits
    return fields.reshape(*raw.shape[:-1], raw.shape[-1] * 8 // bits)


def _widened(upper_halves: Array) -> Array:
    return (upper_halves.astype(np.uint32) << 16).view(np.float32)


def unpack(raw: Array, dtype: DType, count: int) -> Array:
    """`count` elements, flat and aligned."""
    if dtype is DType.STRING:
        return _unpack_strings(raw, count)
    if bits := _BITS.get(dtype):
        return _fields(_leading(raw, -(-count * bits // 8), dtype), dtype)[:count]
    if dtype is DType.BFLOAT16:
        return _widened(_leading(raw, 2 * count, dtype).view("<u2"))
    if dtype in (DType.MXFP4, DType.MXINT8, DType.RESOURCE, DType.VARIANT):
        raise ModelError(f"constants of type {dtype} have no published layout")
    raw = _leading(raw, count * dtype.numpy.itemsize, dtype)
    return raw != 0 if dtype is DType.BOOL else np.require(raw.view(dtype.numpy), requirements="A")


def pack(data: Array, dtype: DType) -> bytes:
    flat = data.reshape(-1)
    if dtype is DType.STRING:
        offsets = 4 * (flat.size + 2) + np.cumsum([0, *map(len, flat)])
        return np.array([flat.size, *offsets], "<i4").tobytes() + b"".join(flat)
    if bits := _BITS.get(dtype):
        fields = np.pad(flat.view(np.uint8) & ((1 << bits) - 1), (0, -flat.size % (8 // bits))).reshape(-1, 8 // bits)
        return bytes((fields << np.arange(0, 8, bits, dtype=np.uint8)).sum(axis=1, dtype=np.uint8))
    if dtype is DType.BFLOAT16:
        return (flat.view(np.uint32) >> 16).astype("<u2").tobytes()
    return flat.tobytes()


def _unpack_strings(raw: Array, count: int) -> Array:
    header = raw[: 4 * (count + 2)].view("<i4") if raw.size >= 4 * (count + 2) else None
    if (
        header is None
        or header[0] != count
        or header[1] < 0
        or (np.diff(header[1:]) < 0).any()
        or header[-1] > raw.size
    ):
        raise ModelError(f"its buffer is not a table of {count} strings")
    return np.array([raw[start:end].tobytes() for start, end in pairwise(header[1:])], object)


def unpack_ggml(raw: Array, dtype: DType, shape: Shape) -> tuple[Stored, Quantization]:
    """GGML keeps a scale in each block; the IR has it as blockwise quantization."""
    if not shape or shape[-1] % _GGML_BLOCK:
        raise ModelError(f"the last dimension of a {dtype} tensor must be a multiple of {_GGML_BLOCK}")
    layout = GGML_LAYOUTS[dtype]
    grid = (*shape[:-1], shape[-1] // _GGML_BLOCK)
    blocks = _leading(raw, math.prod(grid) * layout.itemsize, dtype).view(layout).reshape(grid)
    offset = blocks["offset"].astype(np.float32) if dtype is DType.GGML_Q4_1 else None
    zero_point = 8 if dtype is DType.GGML_Q4_0 else 0
    codes = _deferred(blocks, dtype, shape, _ggml_codes) if math.prod(shape) >= LEAST_DEFERRED else _ggml_codes(blocks)
    return codes, Quantization(blocks["scale"], zero_point, block_size=_GGML_BLOCK, offset=offset)


def _ggml_codes(blocks: Array) -> Array:
    codes = blocks["codes"]
    if codes.shape[-1] != _GGML_BLOCK:
        codes = np.concatenate([codes & 15, codes >> 4], axis=-1)
    return codes.reshape(*blocks.shape[:-1], blocks.shape[-1] * _GGML_BLOCK)


def pack_ggml(data: Array, dtype: DType, quantization: Quantization) -> bytes:
    blocks = np.zeros(quantization.scale.shape, GGML_LAYOUTS[dtype])
    codes = data.reshape(*blocks.shape, _GGML_BLOCK)
    blocks["scale"] = quantization.scale
    blocks["codes"] = codes if dtype.numpy == np.int8 else codes[..., :16] | (codes[..., 16:] << 4)
    if dtype is DType.GGML_Q4_1:
        blocks["offset"] = quantization.offset
    if dtype is DType.GGML_Q8_1:
        blocks["sum"] = quantization.scale * codes.sum(axis=-1)
    return blocks.tobytes()
