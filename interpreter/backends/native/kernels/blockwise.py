"""Quantized activations times int4 weights in blocks. A block's whole sum, times its scale, joins a float total."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import Fields, WholeSums
from interpreter.backends.native.kernels.expansion import Expansion
from interpreter.backends.native.kernels.filters import Coded
from interpreter.backends.native.kernels.multiplying import one_group
from interpreter.backends.native.kernels.product import appending
from interpreter.backends.native.kernels.schedule import Chunk, Fetch, Method, Schedule, Sums, Tile
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.numerics.xnnpack import in_bfloat16

_CHUNK_BYTES, _MAX_CHUNK = 512 << 10, 512
"""Limits on a chunk of inputs, which stays in the second-level cache and shares the cost of expanding a panel."""
_RUN, _MOST_UNROLLED = 16, 64
"""Inputs that a tile takes without a loop, and the longest block that is spelt out as such runs."""


@dataclass(frozen=True)
class ScaledSums(WholeSums):
    """Floats in the lanes of integer sums. There are no fields."""

    total = FLOAT32
    result = FLOAT32
    words = 0

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        return super().finish([total.reinterpreted(INT32) for total in sums], fields).reinterpreted(FLOAT32)


@dataclass(frozen=True)
class BlockExpansion(Expansion):
    """The codes stay whole numbers. A line of scales for each block follows them: bfloat16, and expanded float32."""

    scale_lines: int

    @property
    def channel_bytes(self) -> int:
        return super().channel_bytes + self.scale_lines * INT16.bytes

    @property
    def expanded_size(self) -> int:
        return super().expanded_size + self.scale_lines * FLOAT32.bytes // self.element.bytes

    def expand(self, stored: Pointer, panel: Pointer, width: int) -> None:
        super().expand(stored, panel, width)
        narrow = (stored.cast(self.element) + self.stored_lines * width).cast(INT16)
        wide = (panel + self.expanded_lines * width).cast(INT32)
        channels = width // self.dot_depth
        for at in stored.code.loop(self.scale_lines * channels, channels):
            (wide + at).store((narrow + at).load(channels).to(INT32, unsigned=True) << 16)


@dataclass(frozen=True)
class Blockwise(Method):
    blocks: int

    def begin_chunk(self, chunk: Chunk) -> Sums:
        code = chunk.pixels.code
        tiling = chunk.schedule.tiling
        blocks = self.blocks
        size = tiling.run // blocks
        lanes = tiling.lanes
        part = replace(tiling, run=_RUN if size <= _MOST_UNROLLED else size)

        def sums(tile: Tile) -> list[list[Expr]]:
            _, sources, fields, panel, ahead = tile
            width = len(fields) * lanes
            scales = (panel + tiling.depth * width).cast(FLOAT32)
            totals = [[code.variable(code.constant(FLOAT32.times(lanes), 0)) for _ in fields] for _ in sources]
            for block in code.loop(blocks):
                whole = [[code.constant(INT32.times(lanes), 0)] * len(fields)] * len(sources)
                for skipped in range(0, size, part.run):
                    at = block * size + skipped
                    whole = part.accumulate(whole, [x + at for x in sources], panel + at * width, ahead)
                for vector in range(len(fields)):
                    scale = (scales + block * width + vector * lanes).load(lanes)
                    for of_pixel, of_block in zip(totals, whole):
                        total = of_pixel[vector]
                        total.set(simd.accumulated(total.get(), of_block[vector].to(FLOAT32), scale))
            return [[total.get() for total in of_pixel] for of_pixel in totals]

        return sums


def multiply_in_blocks(program: Program, coded: Coded, x: View, result: View) -> None:
    """`x` is [vector, input] and `result` is [vector, channel]."""
    target = program.target
    channels, depth = coded.codes.shape
    blocks = coded.scales.shape[1]
    plain = Tiling.of(target, x.element, channels, depth)
    # Each sum takes two registers, and the operands take the last quarter.
    tiling = replace(plain, vectors=min(plain.vectors, 2), pixels=target.registers * 3 // 16)
    expansion = BlockExpansion(x.element, 4, 1, depth // tiling.dot_depth, False, False, tiling.dot_depth, blocks)
    chunk = max(min(_CHUNK_BYTES // (depth * x.element.bytes), _MAX_CHUNK) // tiling.pixels, 1) * tiling.pixels
    schedule = Schedule(tiling, Blockwise(blocks), chunk, Fetch.WEIGHTS | Fetch.RESULTS, expansion)
    constants = {"weights": _packed(target, tiling, expansion, coded), "fields": View.scratch(INT32, 1)}
    appending(program, ScaledSums(), schedule, constants)(one_group(x), one_group(result))


def scaled_sums(coded: Coded) -> Array:
    """The sum of each channel's real weights."""

    def make() -> Iterator[Array]:
        for span in coded.codes.slabs():
            scales = in_bfloat16(coded.scales.read(span))
            yield (coded.codes.read(span).reshape(*scales.shape, -1).sum(2) * scales).sum(1).astype(np.float32)

    return coded.codes.kept(("scaled sums", coded.scales.origin), make).view(np.float32)


def _packed(target: Target, tiling: Tiling, expansion: BlockExpansion, coded: Coded) -> View:
    width = tiling.vectors * tiling.lanes

    def make() -> Iterator[Array]:
        for span in coded.codes.slabs(width):
            codes = coded.codes.read(span)
            scales = in_bfloat16(coded.scales.read(span)).view(np.uint32) >> 16
            for at in range(0, len(codes), width):
                panel = replace(tiling, channels=len(codes[at : at + width]))
                steps = panel.pack(target, codes[at : at + width]).reshape(expansion.steps, -1)
                yield expansion.narrowed(steps, np.ones((1, 1)))
                in_lanes = scales[at : at + width].take(panel.lane_channels(target), 0, mode="clip")
                yield np.ascontiguousarray(in_lanes.T, np.uint16)

    return View.over(coded.codes.kept((replace(tiling, pixels=0), target.dot, expansion, coded.scales.origin), make))
