"""Cheaper forms of the roundings, with the same results, for targets that have the float instructions for them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr
from interpreter.backends.native.kernels.epilogue import Fields, HighProduct, IntegerEpilogue, RoundOnce, SingleProduct
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT16, INT32

_WHOLE = np.float32(1 << 23)
"""From here to twice as much, consecutive floats are consecutive whole numbers."""
_REST = 127
_LONGEST_SHIFT = 15
"""The longest shift with which a sum of 2**23 still gives 256."""


@dataclass(frozen=True)
class SplitProduct(IntegerEpilogue):
    """`HighProduct` and `RoundOnce` in float32, exactly, where the target can round a multiply-add down.

    Both make (v + 1) >> 1 of v = floor(sum * slope + nudge). The slope has 31 bits, so it is split into its upper 24
    and the rest. While the sum is within 2**23, sum * rest + nudge is so small that rounding it down passes no multiple
    of the upper part's last bit, and the whole passes no integer. Any sum beyond that is clamped. This takes four
    operations for a vector, where integers take seven.

    Fields: the two parts of the slope, the nudge, and the sign bit if the nudge takes the sum's sign.
    """

    away_from_zero: bool
    fills_a_byte: bool
    """The greatest result is 255, so that narrowing to bytes can do the clamping."""
    words = 7

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        x = total.to(FLOAT32)
        nudge = fields.load(5)
        nudge = nudge ^ total & fields.load(6) if self.away_from_zero else nudge
        small = simd.multiply_add_down(x, fields.load(4, FLOAT32), nudge.reinterpreted(FLOAT32))
        return simd.floored(simd.multiply_add_down(x, fields.load(3, FLOAT32), small))

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        doubled = simd.narrowed(list(map(self.rescale, sums, fields)), unsigned=self.rectified)
        if self.rectified:
            half = (doubled.to(INT32, unsigned=True) + 1 >> 1).to(INT16)
            return half.intrinsic("umin", 255) if self.fills_a_byte else self.clamped(half, fields[0])
        return self.clamped(doubled.intrinsic("sadd.sat", 1) >> 1, fields[0])


@dataclass(frozen=True)
class FusedProduct(SingleProduct):
    """`SingleProduct` after a rectifier, without converting the sum to a float.

    The sum starts from the bits of 2**23, so that its own bits spell the float 2**23 + sum. One fused multiply-add then
    gives sum * multiplier, with the same one rounding. A negative sum spells a float under 2**23, and is clamped to 0.

    Fields: the multiplier, and -2**23 times that.
    """

    words = 5

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        spelt = total.reinterpreted(FLOAT32)
        return simd.nearest(spelt.intrinsic("fma", fields.load(3, FLOAT32), fields.load(4, FLOAT32)))


def rounded_in_floats(target: Target, filters: Filters, gain: int = 1) -> Filters:
    """The same filters with the cheapest exact epilogue. Their sums will hold `gain` in place of the old one."""
    epilogue = filters.epilogue
    if isinstance(epilogue, SingleProduct):
        return _single_product(target, filters, epilogue, gain)
    if simd.can_round_down(target) and isinstance(epilogue, HighProduct | RoundOnce):
        return _split_product(filters, epilogue, gain)
    return filters


def _single_product(target: Target, filters: Filters, epilogue: SingleProduct, gain: int) -> Filters:
    start, low, high, multiplier = filters.fields
    real = multiplier.view(np.float32)
    can_fuse = epilogue.rectified and epilogue.has_short_sums and real.max() < 1 and "fma" in target.features
    if gain > 1 or not can_fuse:  # a gain is a power of two, which changes no rounding
        return replace(filters, fields=[start * gain, low, high, (real / gain).view(np.int32)])
    fields = [start + _WHOLE.view(np.int32), low, high, multiplier, (-_WHOLE * real).view(np.int32)]
    return replace(filters, epilogue=FusedProduct(*astuple(epilogue)), fields=fields)


def _split_product(filters: Filters, epilogue: HighProduct | RoundOnce, gain: int) -> Filters:
    start, low, high, mantissa, shift, *nudges = filters.fields
    bounds = np.concatenate([low, high]).view(np.int16)
    if shift.max() > _LONGEST_SHIFT or not -256 < bounds.min() <= bounds.max() < 256:
        return filters
    slopes = (np.ldexp(part / gain, -29 - shift) for part in (mantissa & ~_REST, mantissa & _REST))
    offsets = (np.ldexp(nudge, 1 - shift) - 1 for nudge in (nudges[0], nudges[-1]))
    upper, rest, above, below = (x.astype(np.float32).view(np.int32) for x in (*slopes, *offsets))
    away_from_zero = not epilogue.rectified and bool((above != below).any())
    split = SplitProduct(epilogue.rectified, away_from_zero, fills_a_byte=bool(bounds.max() == 255))
    fields = [start // (epilogue.gain // gain), low, high, upper, rest, above, above ^ below]
    return replace(filters, epilogue=split, fields=fields)
