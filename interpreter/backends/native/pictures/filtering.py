"""Resizes 8-bit pictures with a separable filter, in fixed point and with Pillow's roundings.

Both passes add up whole vectors, each times one weight. To change the height, those vectors are pieces of lines. To
change the width, a band of 16 lines is transposed first, so that each vector holds one column of the band.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, concatenated
from interpreter.backends.native.pictures.calling import call
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32, INT64
from interpreter.ir.types import Array

WEIGHT_BITS = 22
LEAST_LINES = 16
"""The height of a band. No picture may have fewer lines, before or after resizing."""
LEAST_LINE_BYTES = 64
"""The widest piece of a line that is handled at once. No line may be shorter, before or after resizing."""
_LANES = LEAST_LINES


class Taps(NamedTuple):
    """How each new pixel along one axis is made of consecutive old ones, which must all lie within the picture."""

    firsts: Array
    """For each new pixel, the first old one, as int64."""
    weights: Array
    """`(new pixels, taps)` of int32, with `WEIGHT_BITS` after the point."""


def _filter(source: Pointer, tap_step: Expr | int, weights: Pointer, taps: Expr, vectors: int, target: Pointer) -> None:
    """Writes `vectors` vectors of bytes. Each is the weighted sum of `taps` vectors that lie `tap_step` apart."""
    code = source.code
    totals = [code.variable(code.constant(INT32.times(_LANES), 1 << WEIGHT_BITS - 1)) for _ in range(vectors)]
    for tap in code.loop(taps):
        weight = (weights + tap).load()
        for vector, total in enumerate(totals):
            values = (source + tap * tap_step + vector * _LANES).load(_LANES)
            total.set(total.get() + values.to(INT32, unsigned=True) * weight)
    for vector, total in enumerate(totals):
        (target + vector * _LANES).store((total.get() >> WEIGHT_BITS).at_least(0).at_most(255).to(INT8))


def _transposed_squares(lines: list[Expr]) -> list[Expr]:
    """Transposes the squares of 16 by 16 bytes that lie side by side in 16 vectors."""
    for _ in range(4):
        lines = [half for upper, lower in zip(lines[:8], lines[8:]) for half in simd.interleaved(upper, lower)]
    return lines


def _band_to_columns(band: Pointer, line_bytes: Expr, columns: Pointer) -> None:
    width = 4 * band.code.target.lanes
    for unbounded in band.code.loop(line_bytes, width):
        start = unbounded.at_most(line_bytes - width)  # the last piece moves back over the one before it
        lines = [(band + line_bytes * line + start).load(width) for line in range(_LANES)]
        for column, squares in enumerate(_transposed_squares(lines)):
            for square in range(0, width, _LANES):
                (columns + (start + square + column) * _LANES).store(squares.shuffle(range(square, square + _LANES)))


def _columns_to_band(columns: Pointer, line_bytes: Expr, band: Pointer) -> None:
    width = 4 * band.code.target.lanes
    for unbounded in band.code.loop(line_bytes, width):
        start = unbounded.at_most(line_bytes - width)
        squares = [columns + (start + square) * _LANES for square in range(0, width, _LANES)]
        vectors = [
            concatenated([(square + column * _LANES).load(_LANES) for square in squares]) for column in range(_LANES)
        ]
        for line, values in enumerate(_transposed_squares(vectors)):
            (band + line_bytes * line + start).store(values)


@dataclass(frozen=True)
class ChangeWidth(Routine):
    """Changes the width of `rows` lines."""

    channels: int

    def emit(self, code: Code) -> None:
        source, target, firsts, weights, old_columns, sizes = code.arguments(INT8, INT8, INT64, INT32, INT8, INT64)
        old_width, width, taps = sizes.scalars(INT64, 3)
        old_bytes = old_width * self.channels
        new_bytes = width * self.channels
        pixel_step = self.channels * _LANES
        new_columns = old_columns + old_bytes * _LANES
        for unbounded in code.loop(code.rows, _LANES):
            top = unbounded.at_most(code.rows - _LANES)
            _band_to_columns(source + top * old_bytes, old_bytes, old_columns)
            for pixel in code.loop(width):
                window = old_columns + (firsts + pixel).load() * pixel_step
                _filter(
                    window, pixel_step, weights + pixel * taps, taps, self.channels, new_columns + pixel * pixel_step
                )
            _columns_to_band(new_columns, new_bytes, target + top * new_bytes)


@dataclass(frozen=True)
class ChangeHeight(Routine):
    """Makes `rows` new lines."""

    def emit(self, code: Code) -> None:
        source, target, firsts, weights, sizes = code.arguments(INT8, INT8, INT64, INT32, INT64)
        line_bytes, taps = sizes.scalars(INT64, 2)
        for line in code.loop(code.rows):
            window = source + (firsts + line).load() * line_bytes
            for unbounded in code.loop(line_bytes, LEAST_LINE_BYTES):
                start = unbounded.at_most(line_bytes - LEAST_LINE_BYTES)
                piece = target + line * line_bytes + start
                _filter(window + start, line_bytes, weights + line * taps, taps, LEAST_LINE_BYTES // _LANES, piece)


def with_width(picture: Array, taps: Taps, target: Target) -> Array:
    """Resizes `(height, width, channels)` of uint8 along its lines."""
    height, old_width, channels = picture.shape
    width, tap_count = taps.weights.shape
    result = np.empty((height, width, channels), np.uint8)
    columns = np.empty((old_width + width) * channels * _LANES, np.uint8)
    arrays = np.ascontiguousarray(picture), result, *taps, columns
    call(ChangeWidth(channels), target, height, *arrays, sizes=[old_width, width, tap_count])
    return result


def with_height(picture: Array, taps: Taps, target: Target) -> Array:
    """Resizes `(height, width, channels)` of uint8 across its lines."""
    _, width, channels = picture.shape
    height, tap_count = taps.weights.shape
    result = np.empty((height, width, channels), np.uint8)
    arrays = np.ascontiguousarray(picture), result, *taps
    call(ChangeHeight(), target, height, *arrays, sizes=[width * channels, tap_count])
    return result
