"""Products of bytes whose weights have a zero point, and so may not fit a signed byte.

An offset is subtracted from the weights to make them fit. Each of a pixel's sums is then corrected by adding the offset
times the sum of that pixel's inputs.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, vector_of
from interpreter.backends.native.kernels.schedule import Choice, Chunk, Method, Schedule, Sums, Tile
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import INT8, INT32, Type

_MOST_PIXELS = 8
"""The most pixels in a tile."""


def on_bytes(choice: Choice) -> Choice:
    """Adapts a choice to inputs that come as bytes, and corrects for the weights' offset if they need one."""
    offset = choice.filters.byte_offset
    choice = replace(choice, filters=choice.filters.on_bytes())
    if not offset:
        return choice
    constants = {**choice.constants, "offset": View.of_constant(np.array([offset], np.int32))}
    return replace(choice, method=WithOffset(choice.method), constants=constants)


@dataclass(frozen=True)
class WithOffset(Method):
    """Completes the sums of another method."""

    inner: Method

    def argument_types(self) -> dict[str, Type]:
        return {"offset": INT32, "lacks": INT32, **self.inner.argument_types()}

    def scratch(self, schedule: Schedule) -> dict[str, View]:
        return {"lacks": View.scratch(INT32, schedule.chunk + _MOST_PIXELS), **self.inner.scratch(schedule)}

    def around_all_chunks(self, pixels: Expr) -> AbstractContextManager[None]:
        return self.inner.around_all_chunks(pixels)

    def begin_chunk(self, chunk: Chunk) -> Sums:
        self._store_what_each_pixel_lacks(chunk)
        incomplete = self.inner.begin_chunk(chunk)

        def sums(tile: Tile) -> list[list[Expr]]:
            lacks = chunk.arguments["lacks"] + tile.first
            return [[total + (lacks + at).load() for total in totals] for at, totals in enumerate(incomplete(tile))]

        return sums

    def _store_what_each_pixel_lacks(self, chunk: Chunk) -> None:
        code = chunk.pixels.code
        tiling = chunk.schedule.tiling
        offset = chunk.arguments["offset"]
        lacks = chunk.arguments["lacks"]
        lanes = code.target.lanes_for(-(-tiling.run // 4))
        zero = code.constant(INT32.times(lanes), 0)
        side = min(lanes, _MOST_PIXELS)
        for first in code.loop(chunk.pixels, tiling.pixels):
            totals = [code.variable(zero) for _ in range(tiling.pixels)]
            sources = [chunk.inputs_of(first, code.index(pixel)) for pixel in range(tiling.pixels)]
            for runs in walk(code, sources, [(size, strides * len(sources)) for size, strides in tiling.taps]):
                for at, present in code.pieces(tiling.run, 4 * lanes):
                    ones = vector_of([code.constant(INT8, lane < present) for lane in range(4 * lanes)])
                    for total, run in zip(totals, runs):
                        total.set(simd.dot(total.get(), (run + at).load(4 * lanes, -(-present // 4) * 4), ones))
            vectors = [*(total.get() for total in totals), *[zero] * side]
            for pixel in range(0, tiling.pixels, side):
                (lacks + first + pixel).store(simd.across_each(vectors[pixel : pixel + side]) * offset.load())
