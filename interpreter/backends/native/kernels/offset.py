"""Products of bytes whose weights have a zero point, and so fit a signed byte only once an offset is taken off.

The offset times the sum of a pixel's inputs is what all its sums then lack.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, vector_of
from interpreter.backends.native.kernels.epilogue import Fields
from interpreter.backends.native.kernels.product import Product, Sums
from interpreter.backends.native.kernels.tile import Prefetcher
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import INT8, INT32

MOST_PIXELS = 8
"""The most pixels in a tile."""


@dataclass(frozen=True)
class OffsetProduct(Product):
    """Its own arguments: the offset, and room for what each pixel of a chunk lacks and for `MOST_PIXELS` more.

    Those of the product whose sums it completes follow.
    """

    def declare_extra_arguments(self, code: Code) -> list[Pointer]:
        return [*code.arguments(INT32, INT32), *super().declare_extra_arguments(code)]

    def begin_chunk(
        self, extra_arguments: Sequence[Pointer], source: Callable[[Expr, Expr], Pointer], count: Expr
    ) -> Sums:
        offset, lacks, *others = extra_arguments
        code = count.code
        tiling = self.tiling
        lanes = code.target.lanes_for(-(-tiling.run // 4))
        zero = code.constant(INT32.times(lanes), 0)
        side = min(lanes, MOST_PIXELS)
        for first in code.loop(count, tiling.pixels):
            totals = [code.variable(zero) for _ in range(tiling.pixels)]
            sources = [source(first, code.index(pixel)) for pixel in range(tiling.pixels)]
            for runs in walk(code, sources, [(size, strides * len(sources)) for size, strides in tiling.taps]):
                for at, present in code.pieces(tiling.run, 4 * lanes):
                    ones = vector_of([code.constant(INT8, lane < present) for lane in range(4 * lanes)])
                    for total, run in zip(totals, runs):
                        total.set(simd.dot(total.get(), (run + at).load(4 * lanes, -(-present // 4) * 4), ones))
            vectors = [*(total.get() for total in totals), *[zero] * side]
            for pixel in range(0, tiling.pixels, side):
                (lacks + first + pixel).store(simd.across_each(vectors[pixel : pixel + side]) * offset.load())
        incomplete = super().begin_chunk(others, source, count)

        def sums(
            first: Expr, sources: Sequence[Pointer], fields: Sequence[Fields], panel: Pointer, ahead: Prefetcher | None
        ) -> list[list[Expr]]:
            pixels = incomplete(first, sources, fields, panel, ahead)
            return [[total + (lacks + first + at).load() for total in totals] for at, totals in enumerate(pixels)]

        return sums
