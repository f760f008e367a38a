"""Generated code that resizes RGB pictures with a separable filter, in fixed point and with Pillow's roundings."""

import ctypes
from dataclasses import dataclass
from functools import cache as cached
from functools import cached_property

import numpy as np

from interpreter.backends.native import cache
from interpreter.backends.native.code import Code, Expr, Routine
from interpreter.backends.native.compiler import Library
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32, INT64
from interpreter.ir.types import Array

WEIGHT_BITS = 22
_CHANNELS = 3
_LANES = 16
_PIXELS_IN_A_VECTOR = 4
_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True, eq=False)
class Taps:
    """How each new pixel along one axis is made of consecutive old ones."""

    firsts: Array
    """For each new pixel, the first old one, as int64."""
    counts: Array
    """How many old ones it takes, as int64."""
    weights: Array
    """`(new pixels, most taps)` of int32, with `WEIGHT_BITS` after the point, and zeros beyond each count."""

    @cached_property
    def by_lane(self) -> Array:
        """`(new pixels, vectors, lanes)`. A vector covers four pixels, and its last four lanes are zero."""
        vectors = -(-int(self.counts.max()) // _PIXELS_IN_A_VECTOR)
        padded = np.pad(self.weights, [(0, 0), (0, _PIXELS_IN_A_VECTOR)])[:, : vectors * _PIXELS_IN_A_VECTOR]
        lanes = padded.reshape(len(padded), vectors, _PIXELS_IN_A_VECTOR).repeat(_CHANNELS, axis=2)
        return np.pad(lanes, [(0, 0), (0, 0), (0, _LANES - lanes.shape[2])])


def _as_bytes(sums: Expr) -> Expr:
    return ((sums + (1 << WEIGHT_BITS - 1)) >> WEIGHT_BITS).at_least(0).at_most(255).to(INT8)


@dataclass(frozen=True)
class Across(Routine):
    """Changes the width of `rows` lines. It reads past each line's end, and writes one byte past it."""

    def emit(self, code: Code) -> None:
        source, target, firsts, weights, sizes = code.arguments(INT8, INT8, INT64, INT32, INT64)
        old_width, width, vectors = sizes.scalars(INT64, 3)
        for line in code.loop(code.rows):
            old_line = source + line * old_width * _CHANNELS
            new_line = target + line * width * _CHANNELS
            for pixel in code.loop(width):
                window = old_line + (firsts + pixel).load() * _CHANNELS
                factors = weights + pixel * vectors * _LANES
                total = code.variable(code.constant(INT32.times(_LANES), 0))
                for vector in code.loop(vectors):
                    values = (window + vector * (_PIXELS_IN_A_VECTOR * _CHANNELS)).load(_LANES)
                    total.set(total.get() + values.to(INT32, unsigned=True) * (factors + vector * _LANES).load(_LANES))
                four_pixels = total.get()
                two_pixels = four_pixels.shuffle(range(8)) + four_pixels.shuffle(range(6, 14))
                one_pixel = two_pixels.shuffle(range(4)) + two_pixels.shuffle(range(3, 7))
                (new_line + pixel * _CHANNELS).store(_as_bytes(one_pixel))


@dataclass(frozen=True)
class Down(Routine):
    """Makes `rows` new lines. It reads and writes up to a vector past each line's end."""

    def emit(self, code: Code) -> None:
        source, target, firsts, counts, weights, sizes = code.arguments(INT8, INT8, INT64, INT64, INT32, INT64)
        line_bytes, most_taps = sizes.scalars(INT64, 2)
        for line in code.loop(code.rows):
            window = source + (firsts + line).load() * line_bytes
            count = (counts + line).load()
            for start in code.loop(line_bytes, _LANES):
                total = code.variable(code.constant(INT32.times(_LANES), 0))
                for tap in code.loop(count):
                    values = (window + (tap * line_bytes + start)).load(_LANES).to(INT32, unsigned=True)
                    total.set(total.get() + values * (weights + (line * most_taps + tap)).load())
                (target + (line * line_bytes + start)).store(_as_bytes(total.get()))


@cached
def _library(target: Target) -> Library:
    return Library([Across(), Down()], target, cache.current())


def _call(address: int, rows: int, *arrays: Array, sizes: list[int]) -> None:
    held = [*arrays, np.array(sizes, np.int64)]
    pointers = np.array([array.ctypes.data for array in held], np.int64)
    _ROUTINE(address)(pointers.ctypes.data, rows)


def resampled(picture: Array, down: Taps, across: Taps, target: Target) -> Array:
    """`(height, width, 3)` of uint8, first across and then down. The taps must lie within the picture."""
    (change_width, _), (change_height, _) = _library(target).linked
    old_height, old_width, _ = picture.shape
    height = len(down.firsts)
    width = len(across.firsts)
    vectors = across.by_lane.shape[1]
    lines = np.ascontiguousarray(picture).reshape(old_height, -1)
    narrowed = np.empty(old_height * width * _CHANNELS + _LANES, np.uint8)
    # The last lines come from a padded copy, so that nothing past the caller's array is read.
    overread = vectors * _LANES
    safe_lines = max(0, old_height + -overread // lines.shape[1])
    last_lines = np.concatenate([lines[safe_lines:].ravel(), np.zeros(overread, np.uint8)])
    for source, start, stop in ((lines, 0, safe_lines), (last_lines, safe_lines, old_height)):
        arrays = source, narrowed[start * width * _CHANNELS :], across.firsts, across.by_lane
        _call(change_width, stop - start, *arrays, sizes=[old_width, width, vectors])
    result = np.empty(height * width * _CHANNELS + _LANES, np.uint8)
    sizes = [width * _CHANNELS, down.weights.shape[1]]
    _call(change_height, height, narrowed, result, down.firsts, down.counts, down.weights, sizes=sizes)
    return result[:-_LANES].reshape(height, width, _CHANNELS)
