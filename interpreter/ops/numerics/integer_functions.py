"""Roots and logarithms of unsigned integers, rounded as TFLite Micro's signal library rounds them."""

import numpy as np

from interpreter.ir.types import Array

_FRACTION_BITS = 16
_SEGMENT_BITS = 9
_ONE = 1 << _FRACTION_BITS
_STARTS = np.arange(0, _ONE + 1, 1 << _SEGMENT_BITS)
_BULGES = np.rint(np.log2(1 + _STARTS / _ONE) * _ONE - _STARTS).astype(np.int64)
"""How far log2(1 + x) lies above x at the start of each segment."""
_LN_2 = round(np.log(2) * _ONE)


def bit_length(x: Array) -> Array:
    """The bit length of non-negative numbers of up to 32 bits."""
    return np.asarray(np.frexp(x.astype(np.float64))[1])


def rounded_root(x: Array) -> Array:
    """The square root of a uint64, rounded to the nearest.

    The result saturates at 16 bits if `x` fits in 32 bits, and otherwise at 32 bits.
    """
    most = np.where(x >> 32, np.uint64(0xFFFFFFFF), np.uint64(0xFFFF))
    root = np.minimum(np.sqrt(x).astype(np.uint64), most)
    root -= root * root > x  # float64 may round a number up to the next square
    return np.asarray(np.minimum(root + (x - root * root > root), most), np.uint32)


def scaled_logarithm(x: Array, scale: int) -> Array:
    """`scale` times the natural logarithm of positive uint32."""
    whole = bit_length(x).astype(np.int64) - 1
    fraction = (x.astype(np.int64) << _FRACTION_BITS >> whole) - _ONE
    segment, within = np.divmod(fraction, 1 << _SEGMENT_BITS)
    # The reference divides by 1 and not by a segment's width, so it hardly interpolates.
    bulge = _BULGES[segment] + ((_BULGES[segment + 1] - _BULGES[segment]) * within >> _FRACTION_BITS)
    natural = _LN_2 * (whole * _ONE + fraction + bulge) + _ONE // 2 >> _FRACTION_BITS
    return np.asarray((scale * natural + _ONE // 2).astype(np.uint32) >> _FRACTION_BITS)
