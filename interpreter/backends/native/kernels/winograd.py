"""3x3 convolutions with fewer products: blocks of inputs are spread over points, each point is a matrix product over
the channels, and blocks of results are collected from the points."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.epilogue import Fields, SumOfProducts
from interpreter.backends.native.kernels.filters import Filters, packed_fields
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.kernels.winograd_schemes import Scheme
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.types import INT32, INT64

_CACHED_WEIGHT_BYTES = 256 << 10


def _both_ways(transform: Callable[[Sequence[Expr]], list[Expr]], square: Sequence[Sequence[Expr]]) -> list[Expr]:
    """Transform the lines of a square and then its columns. The outcome is listed column by column."""
    return [value for column in zip(*map(transform, square)) for value in transform(column)]


@dataclass(frozen=True)
class Winograd(SumOfProducts):
    """Arguments: the table of blocks, the input, the result, the weights, the fields, and two scratch buffers."""

    scheme: Scheme
    tiling: Tiling
    input_line: int
    result_line: int
    blocks: int
    """In a row."""
    chunk: int
    """The blocks that are spread at a time."""

    def emit_loops(self, code: Code) -> None:
        tiling, epilogue, element = self.tiling, self.epilogue, self.tiling.element
        table, x, y, weights, constants, points, products = code.arguments(
            INT64, element, element, element, INT32, element, epilogue.total
        )
        total = code.rows * self.blocks
        for first in code.loop(total, self.chunk):
            entries, count = table + first * 2, (total - first).at_most(self.chunk)
            for block in code.loop(count):
                self._spread_block(x + (entries + block * 2).load(), points + block * tiling.depth)
            for channel, channels, vectors in tiling.panels(code):
                self._multiply(points, weights + channel * (self.points * tiling.depth), products, count, vectors)
                fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                for block in code.loop(count):
                    result = y + channel + (entries + block * 2 + 1).load()
                    own = products + block * (self.points * vectors * tiling.lanes)
                    self._collect_block(own, fields, result, channels)

    def _spread_block(self, source: Pointer, points: Pointer) -> None:
        code, depth, side = source.code, self.tiling.run, range(self.scheme.inputs)
        lanes = code.target.lanes * 32 // source.element.bits
        for channel, count in code.pieces(depth, lanes):
            corner = source + channel
            square = [[(corner + (i * self.input_line + j * depth)).load(lanes, count) for j in side] for i in side]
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
        code, tiling, width = points.code, self.tiling, vectors * self.tiling.lanes
        zeros = [code.constant(products.element.times(tiling.lanes), 0)] * vectors
        for point in code.loop(self.points):
            for first in code.loop(count, tiling.pixels):
                inputs = points + point * self.point_stride + first * tiling.depth
                sources = [inputs + block * tiling.depth for block in range(tiling.pixels)]
                sums = tiling.accumulate(zeros, sources, weights + point * (width * tiling.depth))
                outputs = products + (first * self.points + point) * width
                for block, vector in itertools.product(range(tiling.pixels), range(vectors)):
                    (outputs + (block * self.points * width + vector * tiling.lanes)).store(sums[block][vector])

    def _collect_block(self, products: Pointer, fields: list[Fields], result: Pointer, channels: int) -> None:
        scheme, lanes, width = self.scheme, self.tiling.lanes, len(fields) * self.tiling.lanes
        side, start_factor = (
            range(scheme.inputs),
            1 if products.element.is_float else scheme.factor // self.epilogue.gain,
        )

        def collect(vector: int) -> list[Expr]:
            first = products + vector * lanes
            square = [[(first + (j * scheme.inputs + i) * width).load(lanes) for j in side] for i in side]
            square[1][1] += self.epilogue.start(fields[vector]) * start_factor
            return list(map(scheme.with_gain, _both_ways(scheme.collect, square)))

        for at in range(0, len(fields), 2):
            pixels = list(zip(*map(collect, range(len(fields))[at : at + 2])))
            for j in range(scheme.outputs):
                top = result + (j * self.tiling.channels + at * lanes)
                column = (top + i * self.result_line for i in range(scheme.outputs))
                sums = pixels[j * scheme.outputs : (j + 1) * scheme.outputs]
                self.epilogue.store(sums, fields[at : at + 2], column, channels - at * lanes)


def convolve(program: Program, scheme: Scheme, filters: Filters, padded: View, result: View) -> None:
    target, epilogue, (images, height, width, channels) = program.target, filters.epilogue, result.shape
    assert padded.shape == (images, height + 2, width + 2, filters.weights.shape[3])
    assert min(height, width) >= scheme.outputs
    blocks = images * -(-height // scheme.outputs) * -(-width // scheme.outputs)
    tiling = Tiling.of(target, padded.element, channels, padded.shape[3], pixels=blocks)
    spread = scheme.spread_weights(filters.weights) / (scheme.factor if padded.element.is_float else 1)
    weights = tiling.pack(target, spread.astype(filters.weights.dtype))
    chunk = tiling.pixels * (1 if weights.nbytes <= _CACHED_WEIGHT_BYTES else 4)
    routine = Winograd(epilogue, scheme, tiling, padded.strides[1], result.strides[1], blocks, chunk)
    program.call(
        routine,
        PixelTable(padded.layout, result.layout, (1, scheme.outputs, scheme.outputs)),
        padded,
        result,
        weights,
        packed_fields(filters.fields, tiling.lane_channels(target), tiling.lanes),
        View.scratch(padded.element, routine.points * routine.point_stride),
        View.scratch(epilogue.total, chunk * routine.points * tiling.vectors * tiling.lanes),
    )
