"""Convolutions in which each channel has one filter of its own."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.bands import LineWise
from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.kernels.epilogue import SumOfProducts
from interpreter.backends.native.kernels.filters import Filters, in_lanes, lane_channels, packed_fields
from interpreter.backends.native.kernels.float_rounding import rounded_in_floats
from interpreter.backends.native.memory import Layout, View
from interpreter.backends.native.output_stage import OutputStage, Place
from interpreter.backends.native.program import Program, Table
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
    """Whether to use this kernel. With many filters for each channel, a matrix product does better."""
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
class DepthwiseRoutine(SumOfProducts, LineWise):
    """A depthwise routine. Its first argument is the patches, and its last the result."""

    patches: Layout
    result: Layout
    is_depthwise = True

    def images(self, arguments: Sequence[View | Table]) -> Sequence[int]:
        return 0, len(arguments) - 1

    def on_lines(self, count: int, arguments: Sequence[View | Table]) -> tuple[Self, Sequence[View | Table]]:
        return replace(self, patches=self.patches.with_lines(count), result=self.result.with_lines(count)), arguments


@dataclass(frozen=True)
class Depthwise(DepthwiseRoutine):
    """Arguments: the patches, the weights, the fields, and those of an output stage that has only its result.

    A tile is a bundle of channels of a few neighbouring pixels, which share their loads. The last tile of a line
    overlaps the one before it.
    """

    output_stage: OutputStage
    lanes: int
    pixels: int
    is_cached: bool = False
    """Whether its input and its result lie in the second-level cache, where the order of reading matters little.

    A bundle of channels then goes down all the lines, and so finds the lines above it in the first-level cache.
    """

    def on_lines(self, count: int, arguments: Sequence[View | Table]) -> tuple[Self, Sequence[View | Table]]:
        ends = arguments[0], arguments[-1]
        is_cached = all(isinstance(view, View) and view.block.shared for view in ends)
        return replace(super().on_lines(count, arguments)[0], is_cached=is_cached), arguments

    def emit_loops(self, code: Code) -> None:
        patches = self.patches
        result = self.result
        element = self.patches.element
        first, weights, constants = code.arguments(element, element, INT32)
        output_stage = self.output_stage.open(code)
        images = first, *output_stage.pointers
        *lines, width, channels = result.shape
        axes = list(map(Axis, lines, zip(patches.strides, result.strides)))
        depth = simd.dot_depth(code.target, element)
        groups = tap_groups(patches.shape[3:5], depth)
        outer: list[tuple[Expr | int, Shape]] = [(code.rows, (patches.row_stride, result.row_stride)), *axes]
        inner = [outer.pop()] if self.is_cached else []
        for corners in walk(code, images, outer):
            for channel, count in code.pieces(channels, 2 * self.lanes):
                factors = weights + channel * (len(groups) * depth)
                fields = constants + channel * self.epilogue.words
                for source, destination in walk(code, corners, inner):
                    for start in code.loop(width, self.pixels):
                        x = start.at_most(code.size(width - self.pixels)) if width % self.pixels else start
                        place = output_stage.at([destination + channel + x * result.strides[2]])
                        self._tile(groups, source + channel + x * patches.strides[2], place, factors, fields, count)

    def _tile(
        self,
        groups: list[list[Tap]],
        source: Pointer,
        result: Place,
        weights: Pointer,
        constants: Pointer,
        count: int,
    ) -> None:
        _, _, pixel, down, across, _ = self.patches.strides
        width = self.lanes * len(groups[0])
        fields = self.epilogue.fields(constants, self.lanes, 2)

        line = source.code.size(down)
        lines = [source + line * i for i in range(self.patches.shape[3])]

        @cache
        def load(i: int, offset: int) -> Expr:
            return (lines[i] + offset).load(2 * self.lanes, count)

        @cache
        def operands(*places: tuple[int, int]) -> list[Expr]:
            return simd.lanewise_operands(list(itertools.starmap(load, places)))

        # Sums are long chains, so all of a tile's advance together, unless integers need the registers for operands.
        roomy = self.patches.element.is_float or source.code.target.registers > 16
        together = self.pixels if roomy else _INTEGER_PIXELS
        for first in range(0, self.pixels, together):
            sums = {x: list(map(self.epilogue.start, fields)) for x in range(self.pixels)[first : first + together]}
            for (at, taps), half, x in itertools.product(enumerate(groups), range(2), sums):
                inputs = operands(*((i, x * pixel + j * across) for i, j in taps))[half]
                sums[x][half] = simd.dot(sums[x][half], inputs, (weights + (2 * at + half) * width).load(width))
            self.epilogue.store(list(sums.values()), fields, (result + x * self.result.strides[2] for x in sums), count)


def tap_groups(kernel: Sequence[int], depth: int) -> list[list[Tap]]:
    """Splits the window's taps into groups for `simd.dot`, so that neighbouring pixels share their operands.

    Each tap is paired with the one below it. In an odd last line, it is paired with the one beside it. A tap may be in
    two groups.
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
    target = program.target
    element = patches.element
    filters = rounded_in_floats(target, filters)
    fold = _fold(patches, 2 * target.lanes)
    filters = filters.picked(np.arange(fold * result.shape[3]) % result.shape[3])
    patches = folded(patches, fold)
    _, _, width, *kernel, channels = patches.shape
    lanes = target.lanes_for(-(-channels // 2))
    order = lane_channels(target, element, lanes, 2 * -(-channels // (2 * lanes)))
    unused = filters.gained().reshape(channels, *kernel).copy()
    columns = []
    groups = tap_groups(kernel, simd.dot_depth(target, element))
    for i, j in itertools.chain(*groups):
        columns.append(in_lanes(unused[:, i, j], order))
        unused[:, i, j] = 0
    weights = np.reshape(columns, (len(groups), -1, len(order) // (2 * lanes), 2 * lanes)).transpose(2, 0, 3, 1)
    most = min(max(_TAPS_IN_A_TILE // math.prod(kernel), 1), 5 if element.is_float else 7, width)
    pixels = min(range(1, most + 1), key=lambda count: -(-width // count) * (count + 0.5))
    constants = [View.of_constant(weights), View.of_constant(packed_fields(filters.fields, order, lanes))]

    def through(output_stage: OutputStage, views: Sequence[View]) -> tuple[Routine, Sequence[View]] | None:
        if len(views) > 1 or (fold > 1 and views[0].strides[2] != result.shape[3]):
            return None
        routine = Depthwise(
            filters.epilogue, patches.layout, folded(views[0], fold).layout, output_stage, lanes, pixels
        )
        return routine, [patches, *constants]

    program.call_with_output_stage(through, result)


def _fold(patches: View, bundle: int) -> int:
    """Where channels do not fill whole bundles and the stride is 1, so many pixels pass for one."""
    width = patches.shape[2]
    channels = patches.shape[-1]
    folds = possible_folds(width, bundle) if patches.strides[2] == channels else [1]
    return min(folds, key=lambda fold: -(-fold * channels // bundle) * (width // fold))


def possible_folds(width: int, most: int) -> list[int]:
    return [fold for fold in range(1, most + 1) if width % fold == 0]


def folded(view: View, fold: int) -> View:
    """A view of the same images or patches, in which `fold` neighbouring pixels count as one with more channels."""
    images, height, width, *window, channels = view.shape
    strides = (*view.strides[:2], fold * view.strides[2], *view.strides[3:])
    return view.strided((images, height, width // fold, *window, fold * channels), strides)
