"""Float products whose filters would leave half a vector idle, as 8 or 24 filters do with 16 lanes.

Each channel gets two lanes, one for the even inputs and one for the odd ones, and the two are added at the end.
"""

from dataclasses import dataclass

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.schedule import Choice, Chunk, Method, Problem, Sums, Tile
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import FLOAT32, INT64

_SHORTEST_RUN = 8
"""With fewer inputs, adding up the two lanes costs more than they save."""
_DEEPEST = 1024
"""Up to here the weights stay in the cache, so they are neither fetched ahead nor kept narrow."""
_UNROLLED_INPUTS = 10


def if_suited(problem: Problem) -> Choice | None:
    target = problem.target
    half = target.lanes // 2
    vectors = -(-problem.channels // half)
    if problem.element != FLOAT32 or problem.groups > 1 or half < 4 or vectors not in (1, 3):
        return None
    if problem.run < _SHORTEST_RUN or problem.depth > _DEEPEST:
        return None
    pixels = min(8, (target.registers - vectors - 1) // vectors)
    tiling = Tiling(FLOAT32, problem.channels, half, vectors, pixels, 2, problem.run, problem.taps)
    return Choice(HalfVectors(), tiling, problem.filters)


@dataclass(frozen=True)
class HalfVectors(Method):
    def begin_chunk(self, chunk: Chunk) -> Sums:
        code = chunk.pixels.code
        tiling = chunk.schedule.tiling
        lanes = 2 * tiling.lanes

        def sums(tile: Tile) -> list[list[Expr]]:
            starts = [_in_even_lanes(chunk.epilogue.start(fields)) for fields in tile.fields]
            totals = [list(map(code.variable, starts)) for _ in tile.sources]
            used = code.variable(code.index(0))
            for runs in walk(code, tile.sources, [(size, strides * len(totals)) for size, strides in tiling.taps]):
                for first, count in code.pieces(tiling.run, _UNROLLED_INPUTS):
                    for at in range(0, count, 2):
                        weights = [(tile.panel + used.get() + v * lanes).load(lanes) for v in range(len(starts))]
                        for run, of_pixel in zip(runs, totals):
                            x = _pair(run + first + at, lanes, is_whole=at + 1 < count)
                            for total, factor in zip(of_pixel, weights):
                                total.set(simd.pinned(simd.dot(total.get(), x, factor)))
                        used.set(used.get() + len(starts) * lanes)
            return [[_lanes_added_in_pairs(total.get()) for total in of_pixel] for of_pixel in totals]

        return sums


def _pair(source: Pointer, lanes: int, *, is_whole: bool) -> Expr:
    """Two inputs, over and over. The last input of an odd run goes with 0, since its neighbour may be infinite."""
    if is_whole:
        return source.cast(INT64).load().splat(lanes // 2).reinterpreted(FLOAT32)
    return source.load().splat(lanes).shuffle(lane + lane % 2 * lanes for lane in range(lanes))


def _in_even_lanes(x: Expr) -> Expr:
    return x.shuffle(lane // 2 + lane % 2 * x.lanes for lane in range(2 * x.lanes))


def _lanes_added_in_pairs(x: Expr) -> Expr:
    return (x + x.shuffle(lane ^ 1 for lane in range(x.lanes))).shuffle(range(0, x.lanes, 2))
