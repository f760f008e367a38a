"""Products of bytes in matrix registers (AMX), a block of 32 pixels by a panel of 32 channels at a time.

A matrix register loads evenly spaced lines, and is fast only if they are aligned. So a chunk's inputs are first copied,
into one line for each pixel. The weights have the same layout as for a tile of vectors.

The sums pass through memory to the vector registers, which finish them. While those finish one block, the matrix unit
already multiplies the next.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from interpreter.backends.native import matrices, simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.filters import in_dot_groups
from interpreter.backends.native.kernels.schedule import Choice, Chunk, Method, Problem, Schedule, Sums, Tile
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.matrices import LINE_BYTES, LINES, Matrix
from interpreter.backends.native.memory import View, dense_strides
from interpreter.backends.native.strided import walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32, Type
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
    @property
    def depth(self) -> int:
        """Whatever lies past the end of a pixel's inputs meets weights of 0."""
        return -(-super().depth // LINE_BYTES) * LINE_BYTES

    @property
    def block(self) -> int:
        return _BLOCK

    def pack(self, target: Target, weights: Array) -> Array:
        runs = in_dot_groups(weights.reshape(self.channels, -1, self.run), self.dot_depth)
        one_run = replace(self, run=self.depth, taps=())
        return Tiling.pack(one_run, target, in_dot_groups(runs.reshape(self.channels, -1), self.depth))


def if_suited(problem: Problem) -> Choice | None:
    target = problem.target
    if problem.element != INT8 or not suit_matrices(target, problem.channels, problem.run, problem.runs):
        return None
    depth = simd.dot_depth(target, INT8)
    tiling = MatrixTiling(INT8, problem.channels, target.lanes, _SIDE, _TILE, depth, problem.run, problem.taps)
    chunk = min(_CHUNK_BYTES // tiling.depth // _BLOCK, _MOST_BLOCKS) * _BLOCK
    return Choice(InMatrices(), tiling, problem.filters, chunk=chunk)


def _line_size(tiling: Tiling) -> int:
    """The distance from one pixel's copied inputs to the next.

    An odd number of cache lines spreads them over all the cache's sets.
    """
    return tiling.depth | LINE_BYTES


@dataclass(frozen=True)
class InMatrices(Method):
    """Multiplies in matrix registers, unless a chunk has only one tile.

    The lines that fill up a chunk's last block may hold anything, since their sums are never read.
    """

    def argument_types(self) -> dict[str, Type]:
        return {"lines": INT8, "sums_of_two_blocks": INT32}

    def scratch(self, schedule: Schedule) -> dict[str, View]:
        return {
            "lines": View.scratch(INT8, schedule.chunk * _line_size(schedule.tiling)),
            "sums_of_two_blocks": View.scratch(INT32, 2 * _BLOCK * _PANEL),
        }

    def around_all_chunks(self, pixels: Expr) -> AbstractContextManager[None]:
        return matrices.configured(pixels > _TILE)

    def begin_chunk(self, chunk: Chunk) -> Sums:
        lines = chunk.arguments["lines"]
        room = chunk.arguments["sums_of_two_blocks"]
        count = chunk.pixels
        code = count.code
        tiling = chunk.schedule.tiling
        line = code.size(_line_size(tiling))
        steps = code.size(tiling.depth // LINE_BYTES)
        with code.when(count > _TILE):
            for first in code.loop(count, _TILE):
                pixels = list(map(code.index, range(_TILE)))
                sources = [chunk.inputs_of(first, at) for at in pixels]
                self._copy(tiling, sources, [lines + (first + at) * line for at in pixels])

        def sums_at(pixel: Expr) -> Pointer:
            return room + (pixel & 2 * _BLOCK - 1) * _PANEL

        def sums(tile: Tile) -> list[list[Expr]]:
            first, sources, fields, panel, ahead = tile
            block = _Block(panel, len(fields), line, ahead)
            within = first & _BLOCK - 1
            places = [
                [sums_at(first) + (y * _PANEL + x * tiling.lanes) for x in range(len(fields))] for y in range(_TILE)
            ]
            with code.when(count <= _TILE):
                zeros = [code.constant(INT32.times(tiling.lanes), 0)] * len(fields)
                for of_pixel, totals in zip(places, tiling.accumulate([zeros] * _TILE, sources, panel)):
                    for place, total in zip(of_pixel, totals):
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
            starts = list(map(chunk.epilogue.start, fields))
            return [[start + place.load(tiling.lanes) for start, place in zip(starts, of_pixel)] for of_pixel in places]

        return sums

    def _copy(self, tiling: Tiling, sources: Sequence[Pointer], lines: Sequence[Pointer]) -> None:
        """Each run is read up to a whole word, as a tile of vectors reads it."""
        code = lines[0].code
        run = -(-tiling.run // tiling.dot_depth) * tiling.dot_depth
        in_line = dense_strides((*(axis.size for axis in tiling.taps), run))
        axes = [(size, strides * _TILE + (step,) * _TILE) for (size, strides), step in zip(tiling.taps, in_line)]
        for runs in walk(code, [*sources, *lines], axes):
            for at, count in code.pieces(run, LINE_BYTES):
                for source, destination in zip(runs[:_TILE], runs[_TILE:]):
                    (destination + at).store((source + at).load(count))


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
