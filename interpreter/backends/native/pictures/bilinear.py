"""Bilinear resizing of 8-bit pictures without smoothing, in the arithmetic of OpenCV or of TensorFlow.

A vector holds four new pixels, with four lanes for the channels of each.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.pictures.calling import call
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT8, INT32, INT64
from interpreter.ir.types import Array

MOST_CHANNELS = 4
LEAST_WIDTH = 4
_LANES = LEAST_WIDTH * MOST_CHANNELS


class Neighbours(NamedTuple):
    """For each new pixel along one axis, the two old ones around it. They must lie within the picture."""

    before: Array
    after: Array
    weights: Array
    """`(2, new pixels)`. As int32 they have 11 bits after the point. As float32 only those of `after` are used."""


@dataclass(frozen=True)
class Bilinear(Routine):
    """Makes `rows` new lines. It reads four bytes for each old pixel, and so up to three past the picture."""

    channels: int
    in_floats: bool

    def emit(self, code: Code) -> None:
        number = FLOAT32 if self.in_floats else INT32
        source, target = code.arguments(INT8, FLOAT32 if self.in_floats else INT8)
        lines, line_weights, columns, column_weights, sizes = code.arguments(INT64, number, INT64, number, INT64)
        [width] = sizes.scalars(INT64, 1)
        wanted_lanes = [lane for lane in range(_LANES) if lane % MOST_CHANNELS < self.channels]
        for line in code.loop(code.rows):
            old_lines = [source + (lines + line + code.rows * side).load() for side in range(2)]
            down = [(line_weights + line + code.rows * side).load() for side in range(2)]
            for unbounded in code.loop(width, LEAST_WIDTH):
                first = unbounded.at_most(width - LEAST_WIDTH)  # the last pixels move back over those before them
                sides = [first + width * side for side in range(2)]
                offsets = [(columns + side).scalars(INT64, LEAST_WIDTH) for side in sides]
                across = [(column_weights + side * MOST_CHANNELS).load(_LANES) for side in sides]
                corners = [[_pixels(old_line, side).to(number) for side in offsets] for old_line in old_lines]
                result = (_as_tensorflow if self.in_floats else _as_opencv)(corners, across, down)
                (target + (line * width + first) * self.channels).store(result.shuffle(wanted_lanes))


def _pixels(line: Pointer, offsets: list[Expr]) -> Expr:
    words = vector_of([(line + offset).cast(INT32).load() for offset in offsets])
    return words.reinterpreted(INT8).to(INT32, unsigned=True)


def _as_tensorflow(corners: list[list[Expr]], across: list[Expr], down: list[Expr]) -> Expr:
    upper, lower = (left + (right - left) * across[1] for left, right in corners)
    return upper + (lower - upper) * down[1]


def _as_opencv(corners: list[list[Expr]], across: list[Expr], down: list[Expr]) -> Expr:
    upper, lower = ((left * across[0] + right * across[1]) >> 4 for left, right in corners)
    return (((upper * down[0] >> 16) + (lower * down[1] >> 16) + 2) >> 2).to(INT8)


def interpolated(picture: Array, down: Neighbours, across: Neighbours, target: Target) -> Array:
    """Resizes `(height, width, channels)` of uint8. Integer weights give OpenCV's bytes, and floats give float32."""
    _, old_width, channels = picture.shape
    height = len(down.before)
    width = len(across.before)
    in_floats = down.weights.dtype == np.float32
    result = np.empty((height, width, channels), np.float32 if in_floats else np.uint8)
    padded = np.append(picture, np.zeros(MOST_CHANNELS, np.uint8))
    lines = np.array([down.before, down.after], np.int64) * old_width * channels
    columns = np.array([across.before, across.after], np.int64) * channels
    tables = lines, np.ascontiguousarray(down.weights), columns, across.weights.repeat(MOST_CHANNELS)
    call(Bilinear(channels, in_floats), target, height, padded, result, *tables, sizes=[width])
    return result
