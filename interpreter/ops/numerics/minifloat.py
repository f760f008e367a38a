"""Floats that numpy lacks: bfloat16, the two float8 types, and MX blocks that share an exponent."""

import numpy as np

from interpreter.ir.types import Array, DType, round_half_away

MICROSCALED = (DType.MXINT8, DType.MXFP4)
_BLOCK = 32


def _float8_values(mantissa_bits: int, has_infinity: bool) -> Array:
    exponent, mantissa = np.divmod(np.arange(128), 1 << mantissa_bits)
    bias = (1 << (6 - mantissa_bits)) - 1
    values = np.ldexp(mantissa / (1 << mantissa_bits) + (exponent > 0), np.maximum(exponent, 1) - bias)
    if has_infinity:
        values = np.where(exponent < exponent[-1], values, np.where(mantissa == 0, np.inf, np.nan))
    values[-1] = np.nan
    return np.concatenate([values, -values]).astype(np.float32)


FLOAT8_VALUES = {DType.FLOAT8_E4M3FN: _float8_values(3, False), DType.FLOAT8_E5M2: _float8_values(2, True)}
"""The number that each byte stands for."""


def nearest_bfloat16(x: Array) -> Array:
    """float32 with the low half of its bits rounded away, ties to even."""
    bits = x.view(np.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000
    return np.where(np.isnan(x), x, rounded.view(np.float32))


def microscaled(x: Array, dtype: DType, axis: int) -> Array:
    """The nearest float32 numbers that an MX type holds, in blocks of 32 along `axis`; ties go away from zero."""
    if x.size == 0:
        return x
    length = x.shape[axis]
    peaks = np.maximum.reduceat(np.abs(x), np.arange(0, length, _BLOCK), axis=axis)
    shared = np.maximum(np.frexp(peaks)[1] - 1 - (2 if dtype is DType.MXFP4 else 0), -127)
    exponent = shared.take(np.arange(length) // _BLOCK, axis=axis)
    elements = np.ldexp(x, -exponent)
    if dtype is DType.MXFP4:
        step = np.exp2(np.maximum(np.frexp(elements)[1] - 2, -1), dtype=np.float32)
        limit = 6.0
    else:
        step = np.float32(1 / 64)
        limit = 127 / 64
    return np.asarray(np.ldexp(np.clip(round_half_away(elements / step) * step, -limit, limit), exponent))
