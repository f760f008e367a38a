"""Products of bytes in matrix registers, a block of 32 pixels by a panel of 32 channels at a time.

A register loads lines that are evenly spaced, and fast only if they are aligned. So a chunk's inputs are first copied
into a line for each pixel, well before they are loaded. The weights lie as they do for a tile of vectors.

Sums reach the vectors through memory. Each tile of a block does a share of the next block's products before it is
finished, so that the matrix unit and the vector units work at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from interpreter.backends.native import matrices, simd
from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.epilogue import Fields
from interpreter.backends.native.kernels.filters import in_dot_groups
from interpreter.backends.native.kernels.offset import OffsetProduct
from interpreter.backends.native.kernels.product import Product, Sums
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.matrices import LINE_BYTES, LINES, Matrix
from interpreter.backends.native.memory import View, dense_strides
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32
from interpreter.ir.types import Array

_SIDE = 2
"""Two by two registers of sums and their four operands are all that there are, and need one load for each product."""
_BLOCK = _SIDE * LINES
_TILE = 8
_PANEL = _SIDE * LINE_BYTES // INT32.bytes
_SHORTEST_RUN, _FEWEST_WEIGHTS = 16, 4096
"""Under these, copying the inputs and moving the sums would take as long as multiplying in vectors."""
_CHUNK_BYTES, _MOST_BLOCKS = 1 << 20, 8
"""Half the second-level cache of the cores that have matrices."""


def suit_matrices(target: Target, channels: int, run: int, runs: int) -> bool:
    """Whether bytes are best multiplied so, where each sum is over so many runs of neighbouring inputs."""
    depth = run * runs
    fills = channels > _PANEL // _SIDE and LINE_BYTES <= depth <= _CHUNK_BYTES // _BLOCK // 2
    return target.matrices and fills and run >= _SHORTEST_RUN and depth * channels >= _FEWEST_WEIGHTS


@dataclass(frozen=True)
class MatrixTiling(Tiling):
    @classmethod
    def if_suited(cls, target: Target, channels: int, run: int, taps: Sequence[Axis]) -> Self | None:
        if not suit_matrices(target, channels, run, math.prod(axis.size for axis in taps)):
            return None
        return cls(INT8, channels, target.lanes, _SIDE, _TILE, simd.dot_depth(target, INT8), run, tuple(taps))

    @property
    def depth(self) -> int:
        """Whatever lies past the end of a pixel's inputs meets weights of 0."""
        return -(-super().depth // LINE_BYTES) * LINE_BYTES

    @property
    def block(self) -> int:
        return _BLOCK

    @property
    def line(self) -> int:
        """The distance from one pixel's copied inputs to the next.

        An odd number of cache lines spreads them over all the cache's sets.
        """
        return self.depth | LINE_BYTES

    @property
    def chunk(self) -> int:
        return min(_CHUNK_BYTES // self.depth // _BLOCK, _MOST_BLOCKS) * _BLOCK

    def pack(self, target: Target, weights: Array) -> Array:
        runs = in_dot_groups(weights.reshape(self.channels, -1, self.run), self.dot_depth)
        one_run = replace(self, run=self.depth, taps=())
        return Tiling.pack(one_run, target, in_dot_groups(runs.reshape(self.channels, -1), self.depth))

    def rooms(self) -> list[View]:
        return [View.scratch(INT8, self.chunk * self.line), View.scratch(INT32, 2 * _BLOCK * _PANEL)]


@dataclass(frozen=True)
class MatrixProduct(Product):
    """Its own arguments are the tiling's `rooms`: for a chunk's lines, and for the sums of two blocks.

    A chunk of a single tile is multiplied in vectors. The lines that fill up a chunk's last block may hold anything,
    since their sums are never read.
    """

    tiling: MatrixTiling

    def declare_extra_arguments(self, code: Code) -> list[Pointer]:
        return code.arguments(INT8, INT32)

    def emit_loops(self, code: Code) -> None:
        with matrices.configured(code.rows * code.passed(self.pixels) > _TILE):
            super().emit_loops(code)

    def begin_chunk(
        self, extra_arguments: Sequence[Pointer], source: Callable[[Expr, Expr], Pointer], count: Expr
    ) -> Sums:
        lines, room = extra_arguments
        code = count.code
        tiling = self.tiling
        line = code.size(tiling.line)
        steps = code.size(tiling.depth // LINE_BYTES)
        with code.when(count > _TILE):
            for first in code.loop(count, _TILE):
                pixels = list(map(code.index, range(_TILE)))
                self._copy([source(first, at) for at in pixels], [lines + (first + at) * line for at in pixels])

        def sums_at(pixel: Expr) -> Pointer:
            return room + (pixel & 2 * _BLOCK - 1) * _PANEL

        def sums(
            first: Expr, sources: Sequence[Pointer], fields: Sequence[Fields], panel: Pointer, ahead: Prefetcher | None
        ) -> list[list[Expr]]:
            block = _Block(panel, len(fields), line, ahead)
            within = first & _BLOCK - 1
            places = [
                [sums_at(first) + (y * _PANEL + x * tiling.lanes) for x in range(len(fields))] for y in range(_TILE)
            ]
            with code.when(count <= _TILE):
                zeros = [code.constant(INT32.times(tiling.lanes), 0)] * len(fields)
                for own_places, totals in zip(places, tiling.accumulate([zeros] * _TILE, sources, panel)):
                    for place, total in zip(own_places, totals):
                        place.store(total)
            with code.when((count > _TILE) & first.equals(0)):
                block.clear()
                block.multiply(lines, code.index(0), steps)
                block.store(room)
            with code.when((following := first - within + _BLOCK) < count):
                with code.when(within.equals(0)):
                    block.clear()
                block.multiply(lines + following * line, steps * within / _BLOCK, steps * (within + _TILE) / _BLOCK)
                with code.when(within.equals(_BLOCK - _TILE)):
                    block.store(sums_at(following))
            starts = list(map(self.epilogue.start, fields))
            return [[start + place.load(tiling.lanes) for start, place in zip(starts, of_pixel)] for of_pixel in places]

        return sums

    def _copy(self, sources: Sequence[Pointer], lines: Sequence[Pointer]) -> None:
        """Each run is read up to a whole word, as a tile of vectors reads it."""
        tiling = self.tiling
        code = lines[0].code
        run = -(-tiling.run // tiling.dot_depth) * tiling.dot_depth
        in_line = dense_strides((*(axis.size for axis in tiling.taps), run))
        axes = [(size, strides * _TILE + (step,) * _TILE) for (size, strides), step in zip(tiling.taps, in_line)]
        for runs in walk(code, [*sources, *lines], axes):
            for at, count in code.pieces(run, LINE_BYTES):
                for source, destination in zip(runs[:_TILE], runs[_TILE:]):
                    (destination + at).store((source + at).load(count))


@dataclass(frozen=True)
class OffsetMatrixProduct(OffsetProduct, MatrixProduct):
    pass


class _Block:
    """The registers that hold a block's sums for a panel of so many vectors."""

    def __init__(self, panel: Pointer, vectors: int, line: Expr, ahead: Prefetcher | None) -> None:
        self._panel = panel
        self._vectors = vectors
        self._line = line
        self._ahead = ahead
        self._sums = {(y, x): Matrix(panel.code, y * _SIDE + x) for y in range(_SIDE) for x in range(vectors)}

    def clear(self) -> None:
        for total in self._sums.values():
            total.clear()

    def multiply(self, lines: Pointer, start: Expr, stop: Expr) -> None:
        """Add these steps, of `LINE_BYTES` inputs each.

        Each operand is loaded just ahead of its first product, since a load waits for the register's earlier ones.
        """
        code = lines.code
        width = self._vectors * LINE_BYTES
        for step in code.loop(stop, 1, start):
            for (y, x), total in self._sums.items():
                inputs = Matrix(code, _SIDE**2 + y)
                weights = Matrix(code, _SIDE**2 + _SIDE + x)
                if x == 0:
                    inputs.load(lines + self._line * (y * LINES) + step * LINE_BYTES, self._line, streamed=True)
                if y == 0:
                    weights.load(self._panel + step * (LINES * width) + x * LINE_BYTES, code.index(width))
                total.add_product(inputs, weights)
            if self._ahead:
                self._ahead.fetch(LINES * _BLOCK // _TILE)

    def store(self, room: Pointer) -> None:
        """Stores the sums as [pixel, channel]."""
        for (y, x), total in self._sums.items():
            total.store(room + (y * LINES * _PANEL + x * _PANEL // _SIDE), room.code.index(_PANEL * INT32.bytes))
