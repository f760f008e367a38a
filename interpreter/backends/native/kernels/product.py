"""Pixels times constant filters: dense layers, and convolutions done directly.

A tile takes its pixels from a table, so it goes on across lines and rows. The last one repeats the last pixel.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import TypeAlias

from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.epilogue import Fields, SumOfProducts
from interpreter.backends.native.kernels.expansion import Expansion
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.output_stage import OutputStage, Place
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.types import INT8, INT32, INT64

Sums: TypeAlias = Callable[[Expr, Sequence[Pointer], Sequence[Fields], Pointer, Prefetcher | None], list[list[Expr]]]
"""A tile's, from its first pixel's place in the chunk, its pixels' inputs, and the panel's fields and weights."""
_CACHE_LINE = 64


class Fetch(Flag):
    """What the tiles bring into the cache while they work."""

    NOTHING = 0
    WEIGHTS = auto()
    """The next panel."""
    INPUTS = auto()
    """The inputs of the next chunk."""
    RESULTS = auto()
    """The results, and the output stage's other operands."""


@dataclass(frozen=True)
class Product(SumOfProducts):
    """Arguments: the pixel table, room for one tile's entries, the input, the weights, the fields, and room for an
    expanded panel; then a subclass's own, and the output stage's.

    The table goes on for a chunk and two tiles past a slice's last pixel, since the tiles look ahead in it.
    """

    tiling: Tiling
    expansion: Expansion | None
    output_stage: OutputStage
    columns: tuple[int, ...]
    """The pixel table's column for each of the output stage's views. It is 0 where all pixels have the same."""
    groups: Axis
    """The axis of the groups, with its strides in the input and in the output stage's views."""
    pixels: int
    """The number of pixels in a row."""
    chunk: int
    """The most pixels that pass all the panels before the next ones start."""
    fetches: Fetch

    @property
    def channel_bytes(self) -> int:
        """The bytes of one channel's weights as they are stored."""
        tiling = self.tiling
        return (
            self.expansion.stored_lines * tiling.dot_depth if self.expansion else tiling.depth
        ) * tiling.element.bytes

    def declare_extra_arguments(self, code: Code) -> list[Pointer]:
        return []

    def begin_chunk(
        self, extra_arguments: Sequence[Pointer], source: Callable[[Expr, Expr], Pointer], count: Expr
    ) -> Sums:
        """The chunk is `count` pixels in whole tiles. `source` gives the inputs of a tile's pixel."""

        def sums(
            _: Expr, sources: Sequence[Pointer], fields: Sequence[Fields], panel: Pointer, ahead: Prefetcher | None
        ) -> list[list[Expr]]:
            starts = list(map(self.epilogue.start, fields))
            return self.tiling.accumulate([starts] * len(sources), sources, panel, ahead)

        return sums

    def emit_loops(self, code: Code) -> None:
        tiling = self.tiling
        tile = self.tiling.pixels
        size = self.entry_size
        table, last, *operands, room = code.arguments(INT64, INT64, tiling.element, INT8, INT32, tiling.element)
        extra_arguments = self.declare_extra_arguments(code)
        output_stage = self.output_stage.open(code)
        of_input, *others = self.groups.strides
        strides = of_input, *(tiling.padded_channels * amount for amount in (self.channel_bytes, self.epilogue.words))
        total = code.rows * code.passed(self.pixels)
        most = code.size(self.chunk)
        whole = (total - 1) / tile * tile
        chunks = (total + most - 1) / most
        for pixel in code.loop(tile):
            (last + pixel * size).store((table + (whole + pixel).at_most(total - 1) * size).load(size))

        def entries(first: Expr) -> Pointer:
            return (table + first * size).unless(first >= whole, last)

        chunk = ((total - 1) / tiling.block + chunks) / chunks * tiling.block  # all alike, so none is a mere remnant
        for start in code.loop(total, chunk):
            span = start, (start + chunk).at_most(whole + tile)
            for group in walk(code, [*operands, *output_stage.pointers], [(self.groups.size, (*strides, *others))]):
                self._emit_chunk(table, entries, span, [*group[:3], room, *extra_arguments], output_stage.at(group[3:]))

    def _emit_chunk(
        self,
        table: Pointer,
        entries_of: Callable[[Expr], Pointer],
        span: tuple[Expr, Expr],
        operands: Sequence[Pointer],
        output_stage: Place,
    ) -> None:
        x, weights, constants, room, *extra_arguments = operands
        start, stop = span
        code = x.code
        tiling = self.tiling
        epilogue = self.epilogue
        size = self.entry_size

        def tile_from(first: Pointer) -> list[Pointer]:
            return [first + pixel * size for pixel in range(tiling.pixels)]

        def place(corner: Place, entry: Pointer) -> Place:
            return corner.moved((entry + column).load() if column else 0 for column in self.columns)

        def source(first: Expr, pixel: Expr) -> Pointer:
            return x + (entries_of(start + first) + pixel * size).load()

        sums_of = self.begin_chunk(extra_arguments, source, stop - start)
        tiles = (stop - start) / tiling.pixels
        for channel, channels, vectors in tiling.panels(code):
            fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
            stored = weights + channel * self.channel_bytes
            length = vectors * tiling.lanes * self.channel_bytes
            ahead = Prefetcher(stored + length, length, tiles, tiling) if Fetch.WEIGHTS in self.fetches else None
            panel = room if self.expansion else stored.cast(tiling.element)
            corner = output_stage + channel
            if self.expansion:
                self.expansion.expand(stored, panel, vectors * tiling.lanes * tiling.dot_depth)
            for first in code.loop(stop, tiling.pixels, start):
                if Fetch.RESULTS in self.fetches:
                    for entry in tile_from(table + (first + tiling.pixels) * size):
                        place(corner, entry).prefetch(channels, map(bool, self.columns))
                if Fetch.INPUTS in self.fetches:
                    self._prefetch_inputs(x, tile_from(table + (first + stop - start) * size), channel)
                entries = tile_from(entries_of(first))
                sums = sums_of(first - start, [x + entry.load() for entry in entries], fields, panel, ahead)
                if tiling.element == INT8:  # such weights have no room for the gain
                    sums = [[total * epilogue.gain for total in totals] for totals in sums]
                epilogue.store(sums, fields, (place(corner, entry) for entry in entries), channels)

    def _prefetch_inputs(self, x: Pointer, entries: Sequence[Pointer], channel: Expr) -> None:
        """A panel's share of each pixel's last run. The pixels ahead of it have read the others."""
        tiling = self.tiling
        width = self.tiling.vectors * self.tiling.lanes
        share = -(-tiling.run // -(-tiling.channels // width))
        last = x + x.code.size(sum((axis.size - 1) * axis.strides[0] for axis in tiling.taps)) + channel / width * share
        for entry, at in itertools.product(entries, range(0, share, _CACHE_LINE // tiling.element.bytes)):
            (last + entry.load() + at).prefetch()

    @property
    def entry_size(self) -> int:
        return 1 + max(self.columns)
