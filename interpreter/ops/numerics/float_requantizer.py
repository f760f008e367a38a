"""Fixed-point requantization in a few passes of float64, for the channels in which that provably changes no code.

Both fixed-point roundings come to floor(sum * factor + 1/2 + nudge). The factor is the stored mantissa, scaled. The
nudge is the first rounding of the two: half a unit of the final shift, with the sum's sign. Every term is a multiple of
one power of two, so float64 is exact while the terms stay under 2**53 of that. Only sums that do not saturate need be
exact, since float arithmetic keeps the order of all others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.numerics.epilogue import Requantizer, along_channels


@dataclass(frozen=True)
class FloatRequantizer:
    """`requantizer(sums + bias)`. It counts from the lowest code, so that a cast, which truncates, is the floor."""

    requantizer: Requantizer
    factor: Array
    addend: Array
    drop: Array | None
    """Twice the nudge, for negative sums; None where the clamp hides them."""
    unproven: Array
    """The channels that take the integer way, with the following."""
    unproven_requantizer: Requantizer
    unproven_bias: Array

    @classmethod
    def of(cls, requantizer: Requantizer, bias: Array, bounds: Array, shape: Shape) -> Self:
        """`bounds` limits each channel's sums ahead of its `bias`; `shape` is one row's, with the channels last."""
        requantizer = requantizer.per_channel(len(bias))
        multiplier = requantizer.multiplier
        clamp = requantizer.clamp
        exponent = multiplier.exponent
        largest = np.abs(bias.astype(np.float64)) + bounds
        if requantizer.rounding is Rounding.TWICE:
            mantissa = multiplier.mantissa
            unit = 2.0 ** (exponent - 31)
            nudge = np.where(exponent < 0, 2.0 ** (exponent - 1), 0)
            wraps = largest * 2.0 ** np.maximum(exponent, 0) >= 2**31
        else:
            mantissa = multiplier.short_mantissa
            unit = 2.0 ** (exponent - 15)
            nudge = np.zeros(len(bias))
            wraps = (largest >= 2**47) | (largest * mantissa * unit >= 2**31) | (exponent >= 15)
        factor = mantissa * unit
        zero = requantizer.zero_point - clamp.low
        exact = (np.abs(bias * factor) + np.abs(factor) + clamp.high - clamp.low + abs(zero) + 2) < unit * 2**53

        # Training leaves dead channels with a minute scale and a huge bias: past the proof, but of one value.
        least, greatest = (requantizer(bias + sign * bounds) for sign in (-1, 1))
        fixed = least == greatest
        addend = np.where(fixed, least.astype(np.float64) - clamp.low, bias * factor + (zero + 0.5 + nudge))
        factor = np.where(fixed, 0, factor)
        nudge = np.where(fixed, 0, nudge)

        drops = 2 * nudge * multiplier.rounds_away
        drop = along_channels(drops, shape) if zero > 0 and drops.any() else None
        unproven = np.flatnonzero(wraps | ~(exact | fixed))
        vectors = along_channels(factor, shape), along_channels(addend, shape)
        return cls(requantizer, *vectors, drop, unproven, requantizer.selected(unproven), bias[unproven])

    def __call__(self, sums: Array) -> Array:
        """`sums` are whole numbers in a float type."""
        clamp = self.requantizer.clamp
        dtype = self.requantizer.dtype.numpy
        scaled = sums.astype(np.float64)
        scaled *= self.factor
        scaled += self.addend
        if self.drop is not None:
            # Sums within a nudge of zero give the zero point either way, so one threshold serves all channels.
            drops = (scaled < self.requantizer.zero_point - clamp.low + 0.5).astype(np.float64)
            drops *= self.drop
            scaled -= drops
        scaled.clip(0, clamp.high - clamp.low, out=scaled)
        codes = scaled.astype(f"u{dtype.itemsize}").view(dtype)
        codes += dtype.type(clamp.low)
        if self.unproven.size:
            biased = sums[..., self.unproven].astype(np.int64) + self.unproven_bias
            codes[..., self.unproven] = self.unproven_requantizer(biased)
        return codes
