"""Convolutions in which each channel has one filter of its own."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.epilogue import SumOfProducts
from interpreter.backends.native.kernels.filters import Filters, in_lanes, lane_channels, packed_fields
from interpreter.backends.native.memory import Layout, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.types import INT32
from interpreter.ir.types import Shape
from interpreter.ops.families.convolution import Convolution

_MAX_TAPS = 128
"""The code for a window is unrolled."""
_MAX_MULTIPLIER = 8
_TAPS_IN_A_TILE = 64
_INTEGER_PIXELS = 3

Tap = tuple[int, int]


def suits(conv: Convolution) -> bool:
    """With many filters for each channel, a matrix product does better."""
    few_each = conv.groups == conv.linear.x.shape[3] and conv.linear.channels < _MAX_MULTIPLIER * conv.groups
    return few_each and math.prod(conv.window.kernel) <= _MAX_TAPS


def one_channel_each(program: Program, x: View, filters: int) -> View:
    """The images with each channel repeated for all its filters."""
    *pixels, channels = x.shape
    if filters == channels:
        return x
    repeated = program.temporary(x.element, (*x.shape, filters // channels))
    program.copy(x.strided((*x.shape, 1), (*x.strides, 0)), repeated)
    return repeated.reshaped((*pixels, filters))


@dataclass(frozen=True)
class Depthwise(SumOfProducts):
    """Arguments: the patches, the result, the weights, the fields.

    A tile is a bundle of channels of a few neighbouring pixels, which share their loads. The last tile of a line
    overlaps the one before it.
    """

    patches: Layout
    result: Layout
    lanes: int
    pixels: int

    def emit_loops(self, code: Code) -> None:
        patches, result, element = self.patches, self.result, self.patches.element
        *images, weights, constants = code.arguments(element, result.element, element, INT32)
        *lines, width, channels = result.shape
        axes = list(map(Axis, lines, zip(patches.strides, result.strides)))
        depth = simd.dot_depth(code.target, element)
        groups = tap_groups(patches.shape[3:5], depth)
        for source, destination in walk(code, images, [(code.rows, (patches.row_stride, result.row_stride)), *axes]):
            for channel, count in code.pieces(channels, 2 * self.lanes):
                factors, fields = weights + channel * (len(groups) * depth), constants + channel * self.epilogue.words
                for start in code.loop(width, self.pixels):
                    x = start.at_most(width - self.pixels) if width % self.pixels else start
                    tile = source + channel + x * patches.strides[2], destination + channel + x * result.strides[2]
                    self._tile(groups, *tile, factors, fields, count)

    def _tile(
        self,
        groups: list[list[Tap]],
        source: Pointer,
        result: Pointer,
        weights: Pointer,
        constants: Pointer,
        count: int,
    ) -> None:
        _, _, pixel, down, across, _ = self.patches.strides
        width, fields = self.lanes * len(groups[0]), self.epilogue.fields(constants, self.lanes, 2)

        @cache
        def load(offset: int) -> Expr:
            return (source + offset).load(2 * self.lanes, count)

        @cache
        def operands(*offsets: int) -> list[Expr]:
            return simd.lanewise_operands(list(map(load, offsets)))

        # Float sums are long chains, so all of a tile's advance together. Integers need the registers for operands.
        together = self.pixels if self.patches.element.is_float else _INTEGER_PIXELS
        for first in range(0, self.pixels, together):
            sums = {x: list(map(self.epilogue.start, fields)) for x in range(self.pixels)[first : first + together]}
            for (at, taps), half, x in itertools.product(enumerate(groups), range(2), sums):
                inputs = operands(*(x * pixel + i * down + j * across for i, j in taps))[half]
                sums[x][half] = simd.dot(sums[x][half], inputs, (weights + (2 * at + half) * width).load(width))
            self.epilogue.store(list(sums.values()), fields, (result + x * self.result.strides[2] for x in sums), count)


def tap_groups(kernel: Shape, depth: int) -> list[list[Tap]]:
    """The window in groups for `simd.dot`, formed so that neighbouring pixels need the same ones.

    Lines are paired with one another, and an odd last line pairs its neighbours. A tap may be in two groups.
    """
    height, width = kernel
    if depth == 1:
        return [[tap] for tap in itertools.product(range(height), range(width))]
    groups = [[(i, j), (i + 1, j)] for i in range(0, height - 1, 2) for j in range(width)]
    if height % 2:
        groups += [
            [(height - 1, max(min(j, width - 2), 0)), (height - 1, min(j + 1, width - 1))] for j in range(0, width, 2)
        ]
    return groups


def convolve(program: Program, filters: Filters, patches: View, result: View) -> None:
    target, element = program.target, patches.element
    filters, patches, result = _folded(filters, patches, result, 2 * target.lanes)
    (*_, width, channels), kernel = result.shape, patches.shape[3:5]
    lanes = target.lanes_for(-(-channels // 2))
    order = lane_channels(target, element, lanes, 2 * -(-channels // (2 * lanes)))
    unused, columns = filters.gained().reshape(channels, *kernel).copy(), []
    groups = tap_groups(kernel, simd.dot_depth(target, element))
    for i, j in itertools.chain(*groups):
        columns.append(in_lanes(unused[:, i, j], order))
        unused[:, i, j] = 0
    weights = np.reshape(columns, (len(groups), -1, len(order) // (2 * lanes), 2 * lanes)).transpose(2, 0, 3, 1)
    most = min(max(_TAPS_IN_A_TILE // math.prod(kernel), 1), 5 if element.is_float else 7, width)
    pixels = min(range(1, most + 1), key=lambda count: -(-width // count) * (count + 0.5))
    routine = Depthwise(filters.epilogue, patches.layout, result.layout, lanes, pixels)
    program.call(routine, patches, result, weights, packed_fields(filters.fields, order, lanes))


def _folded(filters: Filters, patches: View, result: View, bundle: int) -> tuple[Filters, View, View]:
    """Where channels do not fill whole bundles and the stride is 1, let several pixels pass for one."""
    images, height, width, channels = result.shape
    if patches.strides[2] != channels:
        return filters, patches, result
    folds = [fold for fold in range(1, bundle + 1) if width % fold == 0]
    fold = min(folds, key=lambda fold: -(-fold * channels // bundle) * (width // fold))

    def refolded(view: View) -> View:
        shape = (images, height, width // fold, *view.shape[3:-1], fold * channels)
        return view.strided(shape, (*view.strides[:2], fold * channels, *view.strides[3:]))

    return filters.picked(np.arange(fold * channels) % channels), refolded(patches), refolded(result)
