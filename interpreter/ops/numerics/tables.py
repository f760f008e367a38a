"""Functions of 8- and 16-bit codes as look-up tables, and the two ways in which LiteRT tabulates a real function."""

import ctypes
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeAlias

import numpy as np

from interpreter.ir.types import Array, DType, round_half_away
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import I16
from interpreter.ops.numerics.elementwise import centered, saturated

Unary: TypeAlias = Callable[[Array], Array]
Binary: TypeAlias = Callable[[Array, Array], Array]

_CHUNK = 1 << 15
"""`take` widens its indices to 64 bits first. In pieces of this size, they stay in the cache."""


def all_codes(dtype: DType) -> Array:
    """Every value of an 8- or 16-bit type, ordered by its bits read as unsigned."""
    width = dtype.numpy.itemsize
    return np.arange(1 << 8 * width, dtype=f"u{width}").view(dtype.numpy)


def look_up(table: Array, indices: Array) -> Array:
    """`table[indices]` for indices that are in range, laid out in memory as they are."""
    outermost_first = sorted(range(indices.ndim), key=lambda axis: -abs(indices.strides[axis] or math.inf))
    ordered = indices.transpose(outermost_first)
    source = ordered.ravel()
    if table.nbytes == table.size == 256 and source.itemsize == 1:  # faster than `take`
        result = np.frombuffer(bytearray(source.data).translate(table.tobytes()), table.dtype)
    else:
        result = np.empty(source.size, table.dtype)
        for start in range(0, source.size, _CHUNK):
            table.take(source[start : start + _CHUNK], out=result[start : start + _CHUNK], mode="wrap")
    return result.reshape(ordered.shape).transpose([outermost_first.index(axis) for axis in range(indices.ndim)])


def tabulated(function: Unary, dtype: DType) -> Unary:
    """`function` of 8- or 16-bit codes, computed once for each."""
    table = function(all_codes(dtype))
    unsigned = np.dtype(f"u{dtype.numpy.itemsize}")
    return lambda codes: look_up(table, codes.view(unsigned))


def tabulated_pairs(function: Binary, dtype: DType) -> Binary:
    """`function` of two broadcast operands, computed once for each pair if they have 8 bits."""
    if dtype.numpy.itemsize > 1:
        return function
    codes = all_codes(dtype)
    table = function(codes[:, None], codes[None, :]).ravel()

    def look_up_pairs(x: Array, y: Array) -> Array:
        high = x.view(np.uint8).astype(np.uint16)
        high <<= 8
        return look_up(table, np.bitwise_or(high, y.view(np.uint8), out=high if x.shape == y.shape else None))

    return look_up_pairs


@cache
def c_math(name: str) -> Unary:
    """A float32 function of the C library, for tables only.

    LiteRT fills its tables from there, and a last bit that differs in numpy's version can move an entry by one code.
    """
    function = getattr(ctypes.CDLL("ucrtbase" if os.name == "nt" else None), f"{name}f")
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return np.vectorize(function, otypes=[np.float32])


@dataclass(frozen=True)
class Interpolation:
    """A function of int16 codes as 512 straight pieces."""

    knots: Array
    """513 codes, as int64."""

    @classmethod
    def of(cls, function: Unary, scale: np.floating, zero_point: int, output_scale: np.floating) -> Self:
        """Computed at the scales' width. A knot moves by half the error in the middle of the piece that it starts."""
        least, greatest = I16.bounds
        low, high = scale * (least - zero_point), scale * (greatest - zero_point)
        step = (high - low) / 512
        per_unit = 65536 / (output_scale * greatest - output_scale * least)
        points = low + np.arange(513, dtype=scale.dtype) * step
        exact = function(points) * per_unit
        knots = round_half_away(exact[:-1])
        middles = round_half_away(function(points[:-1] + step / 2) * per_unit)
        knots -= round_half_away((round_half_away((exact[1:] + knots) / 2) - middles) / 2)
        knots = np.append(knots, round_half_away(function(np.array([high])) * per_unit))
        return cls(np.clip(np.nan_to_num(knots, nan=math.inf), least, greatest).astype(np.int64))

    def __call__(self, codes: Array) -> Array:
        piece = (codes >> 7) + 256
        start = self.knots[piece]
        slope = (self.knots[piece + 1] - start).astype(np.int16).astype(np.int64)  # wraps, as the reference does
        return np.asarray(start + ((slope * (codes & 127) + 64) >> 7)).astype(np.int16)


def sampled(op: Op, function: Unary) -> Unary:
    """A float32 function on a node's codes: 8-bit ones are each computed, and 16-bit ones interpolated."""
    x = op.input(0)
    output = op.output
    if x.dtype is I16:
        return Interpolation.of(function, x.scale, x.zero_point, output.scale)

    def on_codes(codes: Array) -> Array:
        real = function(centered(x, codes).astype(np.float32) * x.scale)
        if op.rounding is Rounding.FLOAT32:
            nearest = np.rint(real * (1 / output.scale) + np.float32(output.zero_point))
            return saturated(output, np.nan_to_num(nearest) - output.zero_point)
        return saturated(output, np.nan_to_num(round_half_away(real * (1 / output.scale))))

    return on_codes
