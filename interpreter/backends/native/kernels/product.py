"""Pixels times constant filters: dense layers, and convolutions done directly.

A tile takes its pixels from a table, so there is no code for a last, partial tile: it is filled with pixels of the next
row, whose results nobody reads, or at the table's end with repeats of the last pixel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from interpreter.backends.native.code import Code, Pointer
from interpreter.backends.native.kernels.byte_operands import ByteOperands
from interpreter.backends.native.kernels.epilogue import Fields, SumOfProducts
from interpreter.backends.native.kernels.few_channels import FewChannels
from interpreter.backends.native.kernels.filters import Filters, packed_fields
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.tile import PREFETCH_SHIFT, Tiling
from interpreter.backends.native.memory import Layout, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, merged_axes, walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32, INT64, Type

Repeat: TypeAlias = Callable[[View, View], None]
"""Appends the same product for other views of the same layouts, without packing the filters again."""

_FIRST_LEVEL_BYTES = 16 << 10
_SECOND_LEVEL_BYTES = 256 << 10
_MIN_TILES = 8


@dataclass(frozen=True)
class Product(SumOfProducts):
    """Arguments: the pixel table, the input, the result, the weights, the fields."""

    tiling: Tiling
    groups: Axis
    """With its strides in the input and in the result."""
    pixels: int
    """In a row."""
    chunk: int
    """The pixels that pass all the panels before the next ones start."""
    prefetch: bool
    """While a chunk passes a panel, its first tiles fetch the next panel between them."""

    def emit_loops(self, code: Code) -> None:
        tiling, epilogue, element = self.tiling, self.epilogue, self.tiling.element
        table, *operands = code.arguments(INT64, element, epilogue.result, element, INT32)
        strides = (*self.groups.strides, tiling.padded_channels * tiling.depth, tiling.padded_channels * epilogue.words)
        total, panel_size = code.rows * self.pixels, tiling.vectors * tiling.lanes * tiling.depth
        for chunk in code.loop(total, self.chunk):
            for x, y, weights, constants in walk(code, operands, [(self.groups.size, strides)]):
                for channel, count, vectors in tiling.panels(code):
                    fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                    panel, fetched = weights + channel * tiling.depth, code.variable(code.index(panel_size))
                    for first in code.loop((chunk + self.chunk).at_most(total), tiling.pixels, chunk):
                        ahead = panel + fetched.get() if self.prefetch else None
                        self._tile(table + first * 2, x, panel, ahead, fields, y + channel, count)
                        fetched.set((fetched.get() + (panel_size >> PREFETCH_SHIFT)).at_most(2 * panel_size))

    def _tile(
        self,
        table: Pointer,
        x: Pointer,
        panel: Pointer,
        ahead: Pointer | None,
        fields: list[Fields],
        y: Pointer,
        count: int,
    ) -> None:
        entries = [table + pixel * 2 for pixel in range(self.tiling.pixels)]
        starts, sources = list(map(self.epilogue.start, fields)), [x + entry.load() for entry in entries]
        sums = self.tiling.accumulate(starts, sources, panel, ahead)
        if self.tiling.element == INT8:  # such weights have no room for the gain
            sums = [[total * self.epilogue.gain for total in totals] for totals in sums]
        self.epilogue.store(sums, fields, (y + (entry + 1).load() for entry in entries), count)


def multiply(program: Program, filters: Filters, patches: View, result: View) -> Repeat:
    """`patches` is [*pixel, group, *input] and `result` is [*pixel, group, channel], with neighbouring channels."""
    target, rank = program.target, len(result.shape) - 2
    (groups, channels), pixels = result.shape[rank:], math.prod(result.shape[:rank])
    assert patches.shape[: rank + 1] == result.shape[:-1] and (channels == 1 or result.strides[-1] == 1)
    assert (patches.element, result.element) == (filters.epilogue.element, filters.epilogue.result)
    *taps, run = merged_axes([Layout(patches.element, patches.shape[rank + 1 :], patches.strides[rank + 1 :], 0)])
    if run.strides != (1,):
        taps, run = [*taps, run], Axis(1, (1,))
    routine: SumOfProducts
    if groups == 1 and (few := FewChannels.of(target, filters, run.size, taps, pixels)):
        routine, narrow, tile_pixels, constants = few, None, few.pixels, few.pack(target, filters)
    else:
        narrow = ByteOperands.of(target, filters, patches, channels, run.size)
        filters = narrow.filters if narrow else replace(filters, weights=filters.gained())
        tiling = Tiling.of(target, Type.of(filters.weights.dtype), channels, run.size, taps, pixels)
        tile_pixels, constants = tiling.pixels, _packed(target, tiling, filters, groups)
        group_axis = Axis(groups, (patches.strides[rank], result.strides[rank]) if groups > 1 else (0, 0))
        routine = _blocked(filters, tiling, group_axis, pixels)

    def repeat(other_patches: View, other_result: View) -> None:
        assert (other_patches.layout, other_result.layout) == (patches.layout, result.layout)
        inputs = narrow.convert(program, other_patches) if narrow else other_patches
        table = PixelTable(inputs.layout, result.layout, (1,) * rank, tile_pixels)
        program.call(routine, table, inputs, other_result, *constants)

    repeat(patches, result)
    return repeat


def _blocked(filters: Filters, tiling: Tiling, groups: Axis, pixels: int) -> Product:
    """While the weights stay in the second-level cache, a chunk's pixels are kept in the first."""
    weight_bytes = groups.size * tiling.padded_channels * tiling.depth * tiling.element.bytes
    pixel_bytes = groups.size * (tiling.depth + tiling.channels) * tiling.element.bytes
    budget = _FIRST_LEVEL_BYTES if weight_bytes < _SECOND_LEVEL_BYTES else _SECOND_LEVEL_BYTES
    chunk = max(budget // (pixel_bytes * tiling.pixels), _MIN_TILES) * tiling.pixels
    return Product(filters.epilogue, tiling, groups, pixels, chunk, prefetch=weight_bytes >= _FIRST_LEVEL_BYTES)


def _packed(target: Target, tiling: Tiling, filters: Filters, groups: int) -> tuple[View, View]:
    parts = [filters.picked(slice(at * tiling.channels, (at + 1) * tiling.channels)) for at in range(groups)]
    weights, order = np.concatenate([tiling.pack(target, part.weights) for part in parts]), tiling.lane_channels(target)
    assert weights.size == groups * tiling.padded_channels * tiling.depth
    fields = np.concatenate([packed_fields(part.fields, order, tiling.lanes) for part in parts])
    return View.of_constant(weights), View.of_constant(fields)


def multiply_vectors(program: Program, filters: Filters, x: View, result: View) -> Repeat:
    """`x` is [*vector, input] and `result` is [*vector, channel]."""
    repeat = multiply(program, filters, _one_group(x), _one_group(result))
    return lambda other_x, other_result: repeat(_one_group(other_x), _one_group(other_result))


def _one_group(view: View) -> View:
    return view.strided((*view.shape[:-1], 1, view.shape[-1]), (*view.strides[:-1], 0, view.strides[-1]))
