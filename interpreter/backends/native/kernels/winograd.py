"""3x3 convolutions with fewer multiplications, by Winograd's method.

Each block of inputs is transformed into a few values, its *points*. Each point goes through a matrix product over the
channels. A block of results is then transformed back from the points.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.kernels.epilogue import Fields, HighProduct, SumOfProducts
from interpreter.backends.native.kernels.filters import Filters, packed_fields
from interpreter.backends.native.kernels.float_rounding import rounded_in_floats
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.kernels.winograd_schemes import Scheme
from interpreter.backends.native.memory import View
from interpreter.backends.native.output_stage import OutputStage, Place
from interpreter.backends.native.program import Program, Table
from interpreter.backends.native.types import INT32, INT64
from interpreter.ir.types import Array, Shape

_CACHED_WEIGHT_BYTES = 256 << 10
_POINT_BYTES = 512 << 10
"""Where the weights do not stay in the cache, so many spread inputs share a pass over them."""


def _both_ways(transform: Callable[[Sequence[Expr]], list[Expr]], square: Sequence[Sequence[Expr]]) -> list[Expr]:
    """Transform the lines of a square and then its columns. The outcome is listed column by column."""
    return [value for column in zip(*map(transform, square)) for value in transform(column)]


@dataclass(frozen=True)
class Winograd(SumOfProducts):
    """Arguments: the table of blocks, the input, the weights, the fields, two buffers, then the output stage's."""

    scheme: Scheme
    tiling: Tiling
    input_line: int
    output_stage: OutputStage
    columns: Shape
    """The table's column for each of the output stage's views. It is 0 where all blocks have the same."""
    lines: Shape
    """The strides of those views from line to line..."""
    pixels: Shape
    """...and from pixel to pixel."""
    blocks: int
    """The number of blocks in a row."""
    chunk: int
    """The blocks that are spread at a time."""
    prefetch: bool

    def emit_loops(self, code: Code) -> None:
        tiling = self.tiling
        epilogue = self.epilogue
        element = self.tiling.element
        table, x, weights, constants, points, products = code.arguments(
            INT64, element, element, INT32, element, epilogue.total
        )
        output_stage = self.output_stage.open(code)
        total = code.rows * code.passed(self.blocks)
        entry_size = 1 + max(self.columns)
        for first in code.loop(total, self.chunk):
            entries = table + first * entry_size
            count = (total - first).at_most(self.chunk)
            for block in code.loop(count):
                self._spread_block(x + (entries + block * entry_size).load(), points + block * tiling.depth)
            for channel, channels, vectors in tiling.panels(code):
                self._multiply(points, weights + channel * (self.points * tiling.depth), products, count, vectors)
                fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                for block in code.loop(count):
                    entry = entries + block * entry_size
                    result = (output_stage + channel).moved(
                        (entry + column).load() if column else 0 for column in self.columns
                    )
                    block_products = products + block * (self.points * vectors * tiling.lanes)
                    self._collect_block(block_products, fields, result, channels)

    def _spread_block(self, source: Pointer, points: Pointer) -> None:
        code = source.code
        depth = self.tiling.run
        side = range(self.scheme.inputs)
        lanes = code.target.lanes * 32 // source.element.bits
        line = code.size(self.input_line)
        for channel, count in code.pieces(depth, lanes):
            lines = [source + channel + line * i for i in side]
            square = [[(start + j * depth).load(lanes, count) for j in side] for start in lines]
            for point, value in enumerate(_both_ways(self.scheme.spread, square)):
                (points + channel + point * self.point_stride).store(value, count)

    @property
    def points(self) -> int:
        return self.scheme.inputs**2

    @property
    def point_stride(self) -> int:
        """A cache line more than a point needs, or the points would all fall into the same sets."""
        return self.chunk * self.tiling.depth + 64 // self.tiling.element.bytes

    def _multiply(self, points: Pointer, weights: Pointer, products: Pointer, count: Expr, vectors: int) -> None:
        code = points.code
        tiling = self.tiling
        width = vectors * self.tiling.lanes
        zeros = [code.constant(products.element.times(tiling.lanes), 0)] * vectors
        size = width * tiling.depth
        tiles = (count + tiling.pixels - 1) / tiling.pixels
        for point in code.loop(self.points):
            panel = weights + point * size
            ahead = Prefetcher(panel + size, size * tiling.element.bytes, tiles, tiling) if self.prefetch else None
            for first in code.loop(count, tiling.pixels):
                inputs = points + point * self.point_stride + first * tiling.depth
                sources = [inputs + block * tiling.depth for block in range(tiling.pixels)]
                sums = tiling.accumulate([zeros] * len(sources), sources, panel, ahead)
                outputs = products + (first * self.points + point) * width
                for block, vector in itertools.product(range(tiling.pixels), range(vectors)):
                    (outputs + (block * self.points * width + vector * tiling.lanes)).store(sums[block][vector])

    def _collect_block(self, products: Pointer, fields: list[Fields], result: Place, channels: int) -> None:
        scheme = self.scheme
        lanes = self.tiling.lanes
        width = len(fields) * self.tiling.lanes
        side = range(scheme.inputs)
        start_factor = 1 if products.element.is_float else scheme.factor // HighProduct.gain

        def collect(vector: int) -> list[Expr]:
            first = products + vector * lanes
            square = [[(first + (j * scheme.inputs + i) * width).load(lanes) for j in side] for i in side]
            square[1][1] += self.epilogue.start(fields[vector]) * start_factor
            return list(map(scheme.with_gain, _both_ways(scheme.collect, square)))

        lines = list(map(products.code.size, self.lines))
        for at in range(0, len(fields), 2):
            pixels = list(zip(*map(collect, range(len(fields))[at : at + 2])))
            for j in range(scheme.outputs):
                top = (result + at * lanes).moved(j * pixel for pixel in self.pixels)
                column = (top.moved(line * i for line in lines) for i in range(scheme.outputs))
                sums = pixels[j * scheme.outputs : (j + 1) * scheme.outputs]
                self.epilogue.store(sums, fields[at : at + 2], column, channels - at * lanes)


def convolve(program: Program, scheme: Scheme, filters: Filters, padded: View, result: View) -> None:
    filters = rounded_in_floats(program.target, filters, HighProduct.gain)
    target = program.target
    epilogue = filters.epilogue
    images, height, width, channels = result.shape
    assert padded.shape == (images, height + 2, width + 2, filters.weights.shape[3])
    assert min(height, width) >= scheme.outputs
    blocks = images * -(-height // scheme.outputs) * -(-width // scheme.outputs)
    tiling = Tiling.of(target, padded.element, channels, padded.shape[3], pixels=blocks)
    spread = scheme.spread_weights(filters.weights)
    factor = scheme.factor if padded.element.is_float else 1

    def make() -> Iterator[Array]:
        for span in spread.slabs(tiling.vectors * tiling.lanes):
            yield replace(tiling, channels=span.stop - span.start).pack(target, spread.read(span) / factor)

    weights = View.over(spread.kept((replace(tiling, pixels=0), target.dot), make))
    fields = View.of_constant(packed_fields(filters.fields, tiling.lane_channels(target), tiling.lanes))
    streamed = weights.shape[0] > _CACHED_WEIGHT_BYTES
    tile_bytes = tiling.pixels * spread.size // channels * padded.element.bytes
    chunk = tiling.pixels * (min(max(_POINT_BYTES // tile_bytes, 4), 8) if streamed else 1)

    def through(output_stage: OutputStage, views: Sequence[View]) -> tuple[Routine, Sequence[View | Table]]:
        table, columns = PixelTable.of(padded, views, (1, scheme.outputs, scheme.outputs))
        lines, pixels = (tuple(view.strides[axis] for view in views) for axis in (1, 2))
        routine = Winograd(
            epilogue, scheme, tiling, padded.strides[1], output_stage, columns, lines, pixels, blocks, chunk, streamed
        )
        points = View.scratch(padded.element, routine.points * routine.point_stride)
        products = View.scratch(epilogue.total, chunk * routine.points * tiling.vectors * tiling.lanes)
        return routine, [table, padded, weights, fields, points, products]

    program.call_with_output_stage(through, result)
