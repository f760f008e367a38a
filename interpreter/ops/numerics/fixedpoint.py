"""LiteRT's ways of multiplying an integer by a real number. They round differently, and each operator has its own."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array, round_half_away
from interpreter.ops.contract.context import require


def rounding_shift(x: Array, bits: npt.ArrayLike) -> Array:
    """x / 2**bits with halves away from zero, on int64."""
    half = np.left_shift(np.int64(1), bits) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> bits)


def power_of_two(scale: float | np.float32) -> int | None:
    """The exponent, if `scale` is as near to a power of two as the reference asks."""
    exponent = math.log2(scale) if 0 < scale < math.inf else 0.5
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


@dataclass(frozen=True)
class Multiplier:
    """real = mantissa * 2**(exponent - 31), with a 31-bit mantissa; one number or one for each channel."""

    mantissa: Array
    exponent: Array
    halves_up: Array | bool = False
    """Whether the shift of `round_twice` takes halves up, as vector code does, and not away from zero."""

    @classmethod
    def of(cls, real: npt.ArrayLike, halves_up: Array | bool = False) -> Self:
        """Compute `real` at the width that the reference does: float32 and float64 give different mantissas."""
        reals = np.asarray(real, np.float64)
        require(np.isfinite(reals).all(), "its scales are too far apart")
        fraction, exponent = np.frexp(reals)
        mantissa = round_half_away(fraction * 2.0**31).astype(np.int64)
        carried = mantissa == 1 << 31
        mantissa = mantissa >> carried
        exponent = exponent.astype(np.int64) + carried
        return cls(np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, exponent), halves_up)

    @property
    def rounds_away(self) -> Array:
        """Whether negative products round otherwise than positive ones."""
        return np.asarray((self.exponent < 0) & np.logical_not(self.halves_up))

    @cached_property
    def _steps(self) -> tuple[Array | None, Array, Array, Array]:
        """Both roundings as one shift: (left shift if any, addend, what negative products add besides, right shift)."""
        right = np.maximum(-self.exponent, 0).astype(np.int64)
        # x86 takes the count of a shift modulo the width.
        left = np.maximum(self.exponent, 0) % 32 if (self.exponent > 0).any() else None
        addend = (1 << 30) + (((1 << right) >> 1) << 31)
        return left, addend, np.where(self.rounds_away, -(1 << 31), 0), right + 31

    def round_twice(self, x: Array) -> Array:
        """For int32 values: the product is rounded to 32 bits, halves up, then shifted, halves away from zero."""
        left, addend, if_negative, right = self._steps
        if left is not None:
            x = (x.astype(np.int64) << left).astype(np.int32)  # wraps, as the reference does
        product = np.asarray(np.multiply(x, self.mantissa, dtype=np.int64))
        correction = product >> 63
        correction &= if_negative
        product += correction
        product += addend
        product >>= right
        return product

    @property
    def short_mantissa(self) -> Array:
        return np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF))

    def round_short(self, x: Array) -> Array:
        """For 64-bit sums under 2**47: the mantissa is cut to 15 bits, and the product rounded once, halves up."""
        shift = (15 - self.exponent) % 64
        product = np.multiply(x, self.short_mantissa, dtype=np.int64)
        return np.asarray((product + (np.int64(1) << (shift - 1) % 64)) >> shift).astype(np.int32).astype(np.int64)
