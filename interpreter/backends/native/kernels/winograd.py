"""3x3 convolutions with 16 products for each 2x2 block of results, where the direct way takes 36.

Inputs and weights are spread over 4x4 points, each point is a matrix product over the channels, and the results are
collected from the points. On integers this is exact: the weights are spread times 4, which removes the halves and is
the gain that the epilogue expects, and sums that wrap around on the way are right again at the end.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Code
from interpreter.backends.native.kernels.epilogue import Fields, HighProduct, SumOfProducts
from interpreter.backends.native.kernels.filters import Filters, packed_fields
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.memory import View, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.backends.native.values import INT32, INT64, Pointer, Value
from interpreter.ops.convolution import Convolution

_POINTS = 16
_SPREAD_WEIGHTS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float64)
_MIN_DEPTH = 8
_MAX_WEIGHTS = 1 << 20
_CACHED_WEIGHT_BYTES = 256 << 10


def _spread(d: Sequence[Value]) -> list[Value]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _collect(m: Sequence[Value]) -> list[Value]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _both_ways(transform: Callable[[Sequence[Value]], list[Value]], load: Callable[[int, int], Value]) -> list[Value]:
    """Transform the lines of a 4x4 square and then its columns. The outcome is listed column by column."""
    lines = [transform([load(i, j) for j in range(4)]) for i in range(4)]
    return [value for column in zip(*lines) for value in transform(column)]


def suits(target: Target, conv: Convolution, filters: Filters) -> bool:
    if target.byte_dot and filters.least_input is not None:
        return False  # products of bytes gain as much, with nothing to spread
    window, (height, width) = conv.window, conv.window.output
    if (window.kernel, window.stride, window.dilation, conv.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return False
    if min(height, width) < 4 or filters.weights.shape[3] < _MIN_DEPTH or filters.weights.size > _MAX_WEIGHTS:
        return False
    largest = float(np.abs(filters.weights).max())
    if filters.epilogue.element.is_float:
        return largest < 2.0**100
    return is_byte_coded(conv.linear.x) and isinstance(filters.epilogue, HighProduct) and 9 * largest < 2**15


@dataclass(frozen=True)
class Winograd(SumOfProducts):
    """Arguments: the table of blocks, the input, the result, the weights, the fields, and two scratch buffers."""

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
                self._multiply(points, weights + channel * (_POINTS * tiling.depth), products, count, vectors)
                fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                for block in code.loop(count):
                    result = y + channel + (entries + block * 2 + 1).load()
                    self._collect_block(products + block * (_POINTS * vectors * tiling.lanes), fields, result, channels)

    def _spread_block(self, source: Pointer, points: Pointer) -> None:
        code, depth = source.code, self.tiling.run
        lanes = code.target.lanes * 32 // source.element.bits
        for channel, count in code.pieces(depth, lanes):

            def load(i: int, j: int, at: Pointer = source + channel, count: int = count) -> Value:
                return (at + (i * self.input_line + j * depth)).load(lanes, count)

            for point, value in enumerate(_both_ways(_spread, load)):
                (points + channel + point * self.point_stride).store(value, count)

    @property
    def point_stride(self) -> int:
        """A cache line more than a point needs, or the points would all fall into the same sets."""
        return self.chunk * self.tiling.depth + 64 // self.tiling.element.bytes

    def _multiply(self, points: Pointer, weights: Pointer, products: Pointer, count: Value, vectors: int) -> None:
        code, tiling, width = points.code, self.tiling, vectors * self.tiling.lanes
        zeros = [code.constant(products.element.times(tiling.lanes), 0)] * vectors
        for point in code.loop(_POINTS):
            for first in code.loop(count, tiling.pixels):
                inputs = points + point * self.point_stride + first * tiling.depth
                sources = [inputs + block * tiling.depth for block in range(tiling.pixels)]
                sums = tiling.accumulate(zeros, sources, weights + point * (width * tiling.depth))
                outputs = products + (first * _POINTS + point) * width
                for block, vector in itertools.product(range(tiling.pixels), range(vectors)):
                    (outputs + (block * _POINTS * width + vector * tiling.lanes)).store(sums[block][vector])

    def _collect_block(self, products: Pointer, fields: list[Fields], result: Pointer, channels: int) -> None:
        lanes, width = self.tiling.lanes, len(fields) * self.tiling.lanes

        def collect(vector: int) -> list[Value]:
            def load(i: int, j: int) -> Value:
                product = (products + ((j * 4 + i) * width + vector * lanes)).load(lanes)
                # This point is added once to each of the four results.
                return product + self.epilogue.start(fields[vector]) if i == j == 1 else product

            return _both_ways(_collect, load)

        for at in range(0, len(fields), 2):
            bundle = [collect(vector) for vector in range(len(fields))[at : at + 2]]
            places = [i * self.result_line + j * self.tiling.channels + at * lanes for j in range(2) for i in range(2)]
            self.epilogue.store(
                list(zip(*bundle)), fields[at : at + 2], map(result.__add__, places), channels - at * lanes
            )


def convolve(program: Program, filters: Filters, padded: View, result: View) -> None:
    target, epilogue, (images, height, width, channels) = program.target, filters.epilogue, result.shape
    assert padded.shape[:3] == (images, height + 2, width + 2) and padded.shape[3] == filters.weights.shape[3]
    tiling = Tiling.of(target, padded.element, channels, padded.shape[3])
    spread = np.kron(_SPREAD_WEIGHTS, _SPREAD_WEIGHTS) @ filters.weights.swapaxes(1, 2).reshape(channels, 9, -1)
    weights = tiling.pack(target, (spread * (epilogue.gain / 4)).astype(filters.weights.dtype))
    blocks = images * -(-height // 2) * -(-width // 2)
    chunk = tiling.pixels * (1 if weights.nbytes <= _CACHED_WEIGHT_BYTES else 4)
    routine = Winograd(epilogue, tiling, padded.strides[1], result.strides[1], blocks, chunk)
    program.call(
        routine,
        PixelTable(padded.layout, result.layout, (1, 2, 2)),
        padded,
        result,
        weights,
        packed_fields(filters.fields, tiling.lane_channels(target), tiling.lanes),
        View.scratch(padded.element, _POINTS * routine.point_stride),
        View.scratch(epilogue.total, chunk * _POINTS * tiling.vectors * tiling.lanes),
    )
