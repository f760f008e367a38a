"""Pixels times constant filters: dense layers, and convolutions done directly.

A table says where each pixel's inputs and results lie. So a tile goes on across lines, images and rows, whatever their
sizes, strides and borders, and there is no code for a last, partial tile: it is filled with pixels of the next row,
whose results nobody reads, or at the table's end with repeats of the last pixel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.kernels.epilogue import Epilogue
from interpreter.backends.native.kernels.filters import Filters, packed_fields
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.memory import Layout, View, aligned_copy
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, merged_axes, walk
from interpreter.backends.native.values import INT32, INT64
from interpreter.ir.types import Array

Repeat: TypeAlias = Callable[[View, View], None]
"""Appends the same product for other views of the same layouts, without packing the filters again."""

_FIRST_LEVEL_BYTES = 16 << 10
_SECOND_LEVEL_BYTES = 256 << 10


@dataclass(frozen=True)
class Product(Routine):
    """Arguments: the pixel table, the input, the result, the weights, the fields."""

    tiling: Tiling
    epilogue: Epilogue
    groups: Axis
    """With its strides in the input and in the result."""
    pixels: int
    """In a row."""
    chunk: int
    """The pixels that pass all the panels before the next ones start."""

    def emit(self, code: Code) -> None:
        tiling, epilogue, element = self.tiling, self.epilogue, self.tiling.element
        table, *operands = code.arguments(INT64, element, epilogue.result, element, INT32)
        strides = (*self.groups.strides, tiling.padded_channels * tiling.depth, tiling.padded_channels * epilogue.words)
        total = code.rows * self.pixels
        for chunk in code.loop(total, self.chunk):
            for x, y, weights, constants in walk(code, operands, [(self.groups.size, strides)]):
                for channel, count, vectors in tiling.panels(code):
                    fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                    panel, results = weights + channel * tiling.depth, y + channel
                    for first in code.loop((chunk + self.chunk).at_most(total), tiling.pixels, chunk):
                        entries = [table + first * 2 + pixel * 2 for pixel in range(tiling.pixels)]
                        sources = [x + entry.load() for entry in entries]
                        sums = tiling.accumulate(list(map(epilogue.start, fields)), sources, panel)
                        for entry, totals in zip(entries, sums):
                            epilogue.store(totals, fields, results + (entry + 1).load(), count)


def multiply(program: Program, filters: Filters, patches: View, result: View) -> Repeat:
    """`patches` is [*pixel, group, *input] and `result` is [*pixel, group, channel], with neighbouring channels."""
    target, rank = program.target, len(result.shape) - 2
    groups, channels = result.shape[rank:]
    assert patches.shape[: rank + 1] == result.shape[:-1] and (channels == 1 or result.strides[-1] == 1)
    assert (patches.element, result.element) == (filters.epilogue.element, filters.epilogue.result)
    *taps, run = merged_axes([Layout(patches.element, patches.shape[rank + 1 :], patches.strides[rank + 1 :], 0)])
    if run.strides != (1,):
        taps, run = [*taps, run], Axis(1, (1,))
    tiling = Tiling.of(target, patches.element, channels, run.size, taps)
    parts = [filters.picked(slice(at * channels, (at + 1) * channels)) for at in range(groups)]
    weights = np.concatenate([tiling.pack(target, part.gained()) for part in parts])
    assert weights.size == groups * tiling.padded_channels * tiling.depth
    fields = np.concatenate([packed_fields(part.fields, tiling.lane_channels(target), tiling.lanes) for part in parts])

    # While the weights stay in the second-level cache, a chunk's pixels are kept in the first.
    budget = _FIRST_LEVEL_BYTES if weights.nbytes <= _SECOND_LEVEL_BYTES else _SECOND_LEVEL_BYTES
    tiles = max(budget // (groups * (tiling.depth + channels) * patches.element.bytes * tiling.pixels), 4)
    group_axis = Axis(groups, (patches.strides[rank], result.strides[rank]) if groups > 1 else (0, 0))
    routine = Product(tiling, filters.epilogue, group_axis, math.prod(result.shape[:rank]), tiles * tiling.pixels)

    constants = View.of_constant(weights), View.of_constant(fields)

    @cache
    def table(rows: int) -> Array:
        return pixel_table(patches.offsets(rank, rows), result.offsets(rank, rows), tiling.pixels)

    def repeat(other_patches: View, other_result: View) -> None:
        assert (other_patches.layout, other_result.layout) == (patches.layout, result.layout)
        program.call(routine, table, other_patches, other_result, *constants)

    repeat(patches, result)
    return repeat


def multiply_vectors(program: Program, filters: Filters, x: View, result: View) -> Repeat:
    """`x` is [*vector, input] and `result` is [*vector, channel]."""
    repeat = multiply(program, filters, _one_group(x), _one_group(result))
    return lambda other_x, other_result: repeat(_one_group(other_x), _one_group(other_result))


def _one_group(view: View) -> View:
    return view.strided((*view.shape[:-1], 1, view.shape[-1]), (*view.strides[:-1], 0, view.strides[-1]))


def pixel_table(sources: Array, destinations: Array, multiple: int) -> Array:
    entries = np.stack([sources, destinations], axis=1)
    return aligned_copy(np.pad(entries, [(0, -len(entries) % multiple), (0, 0)], mode="edge"))
