"""The register tile at the heart of every matrix product: a few pixels by a few vectors of output channels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import CACHE_LINE, Code, Expr, Pointer
from interpreter.backends.native.kernels.filters import in_dot_groups, in_lanes, lane_channels
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.targets import Dot, Target
from interpreter.backends.native.types import INT8, Type
from interpreter.ir.types import Array

_TILE_OVERHEAD = 0.4
"""What loading the weights costs, in pixels."""
_PREFETCHED_SHARE = 4
"""A block fetches ahead at most one byte for so many that it uses."""
_MANY_PIXELS = 100
"""Beyond which the last tile hardly counts, and one size lets more shapes share their code."""


@dataclass(frozen=True)
class Tiling:
    """Output channels are cut into panels of `vectors` vectors, and each panel is computed `pixels` at a time."""

    element: Type
    channels: int
    lanes: int
    vectors: int
    pixels: int
    dot_depth: int
    run: int
    """Each sum is over runs of this many neighbouring inputs..."""
    taps: tuple[Axis, ...]
    """...which start at these offsets from its pixel."""
    most_unrolled: int = 10

    @classmethod
    def of(
        cls, target: Target, element: Type, channels: int, run: int, taps: Sequence[Axis] = (), pixels: int = 0
    ) -> Self:
        """The tile shrinks a little where that suits the number of `pixels` in a row."""
        lanes = min(target.lanes_for(channels), target.lanes * 32 // max(element.bits, 32))
        vectors = min(target.registers // 8, -(-channels // lanes))
        # Each pixel also takes an address register, of which x86 has few.
        most = 8 if vectors <= target.registers // 16 else 6
        sizes = range(most, most - 3, -1) if most - 2 <= pixels < _MANY_PIXELS else [most]
        fused = element.is_float or target.dot is Dot.FUSED_PAIRS
        if fused and vectors == 2 and 2 * lanes < channels <= 3 * lanes:
            vectors, sizes = 3, [4]  # a second panel would be a single vector, which waits on its loads
        size = min(sizes, key=lambda size: -(-pixels // size) * (size + _TILE_OVERHEAD))
        return cls(element, channels, lanes, vectors, size, simd.dot_depth(target, element), run, tuple(taps))

    @property
    def depth(self) -> int:
        """Packed weights for each channel."""
        return math.prod(axis.size for axis in self.taps) * -(-self.run // self.dot_depth) * self.dot_depth

    @property
    def block(self) -> int:
        """The pixels that share one pass over a panel's weights, in whole tiles."""
        return self.pixels

    @property
    def padded_channels(self) -> int:
        return -(-self.channels // self.lanes) * self.lanes

    def lane_channels(self, target: Target, vectors: int | None = None) -> Array:
        """The channel of each lane in so many vectors, by default in all."""
        return lane_channels(target, self.element, self.lanes, vectors or self.padded_channels // self.lanes)

    def pack(self, target: Target, weights: Array) -> Array:
        """Rearranges the weights from [channel, ..., input] to [panel, ..., step, lane, product]."""
        grouped = in_dot_groups(weights.astype(self.element.numpy).reshape(self.channels, -1, self.run), self.dot_depth)
        words = np.ascontiguousarray(grouped).reshape(self.channels, -1).view(f"V{self.dot_depth * self.element.bytes}")
        order = self.lane_channels(target)
        width = self.vectors * self.lanes
        panels = [in_lanes(words, order[at : at + width]).T.ravel() for at in range(0, len(order), width)]
        return np.concatenate(panels).view(self.element.numpy)

    def panels(self, code: Code) -> Iterator[tuple[Expr, int, int]]:
        """Each panel's first channel, number of channels and number of vectors."""
        for first, count in code.pieces(self.channels, self.vectors * self.lanes):
            yield first, count, -(-count // self.lanes)

    def accumulate(
        self,
        starts: Sequence[Sequence[Expr]],
        sources: Sequence[Pointer],
        weights: Pointer,
        ahead: "Prefetcher | None" = None,
    ) -> list[list[Expr]]:
        """For each source pixel, its `starts` plus its products with a panel's weights.

        A run is read up to a multiple of `dot_depth`, and the inputs past its end meet weights of 0.
        """
        code = weights.code
        width = self.lanes * self.dot_depth
        vectors = len(starts[0])
        sums = [list(map(code.variable, start)) for start in starts]
        steps = -(-self.run // self.dot_depth)
        step_size = vectors * width
        unrolled = max(
            count for count in range(1, self.most_unrolled + 1) if steps % count == 0 and count * vectors <= 10
        )
        loops = [(axis.size, axis.strides[0]) for axis in self.taps] + [(steps // unrolled, unrolled * self.dot_depth)]
        used = code.variable(code.index(0))
        for pixels in walk(code, sources, [(size, (stride,) * len(sources)) for size, stride in loops]):
            panel = weights + used.get()
            if ahead:
                ahead.fetch(unrolled)
            for step in range(unrolled):
                factors = [(panel + (step * step_size + at * width)).load(width) for at in range(vectors)]
                for pixel, totals in zip(pixels, sums):
                    x = simd.broadcast_operand(pixel + step * self.dot_depth, self.lanes)
                    for total, factor in zip(totals, factors):
                        total.set(simd.pinned(simd.dot(total.get(), x, factor)))
            used.set(used.get() + unrolled * step_size)
        return [[total.get() for total in totals] for totals in sums]


class Prefetcher:
    """Brings `size` bytes into the cache at an even pace while some tiles pass, since a burst would stall them."""

    def __init__(self, start: Pointer, size: int, tiles: Expr, tiling: Tiling) -> None:
        code = start.code
        steps = tiling.depth // tiling.dot_depth
        self._start = start.cast(INT8)
        self._done = code.variable(code.index(0))
        self._most = tiling.vectors * tiling.lanes * 4 * tiling.pixels // tiling.block // _PREFETCHED_SHARE
        self._pace = (code.size(-(-size // steps)) / tiles + 1).at_most(self._most)
        """Bytes for each step of a tile."""

    def fetch(self, steps: int) -> None:
        for at in range(0, steps * self._most, CACHE_LINE):
            (self._start + self._done.get() + at).prefetch()
        self._done.set(self._done.get() + self._pace * steps)
