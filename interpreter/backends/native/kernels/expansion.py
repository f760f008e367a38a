"""Weights of 4 or 8 bits under wider arithmetic. They stay narrow in memory, and one panel at a time is expanded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native.code import Pointer
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.types import Type
from interpreter.ir.types import Array


@dataclass(frozen=True)
class Expansion:
    """Widens weights that are stored in few bits: weight = (stored value + addend) * factor.

    A channel's weights come in blocks, which share the addend and the factor. A block is stored as lines that are one
    panel wide: the addends, the factors, and then the values, several of which are packed into each element.
    """

    element: Type
    bits: int
    blocks: int
    steps: int
    """How many steps of a tile one block of weights has."""
    adds: bool
    scales: bool
    dot_depth: int
    """The weights of one channel in a line."""

    @classmethod
    def of(cls, tiling: Tiling, codes: Weights, blocks: int, *, scales: bool) -> Self | None:
        """None if the codes are as wide as the tile's operands."""

        def make() -> Iterator[Array]:
            for span in codes.slabs():
                slab = codes.read(span).reshape(-1, codes.size // codes.channels // blocks)
                low, high = slab.min(1, initial=0), slab.max(1, initial=0)
                yield np.array([-low.min() - 1, high.max(), (high - low).max()], np.int64)

        below, above, spread = codes.kept(("ranges", blocks), make).view(np.int64).reshape(-1, 3).max(0).tolist()
        bits = 4 if spread < 16 else 8
        steps = tiling.depth // tiling.dot_depth // blocks
        if spread >= 256 or bits >= tiling.element.bits or (blocks > 1 and steps % (tiling.element.bits // bits)):
            return None
        return cls(tiling.element, bits, blocks, steps, max(below, above) >= 1 << bits - 1, scales, tiling.dot_depth)

    @property
    def fields(self) -> int:
        return self.element.bits // self.bits

    @property
    def lines(self) -> int:
        """How many lines of fields one block has."""
        return -(-self.steps // self.fields)

    @property
    def stored_lines(self) -> int:
        return self.blocks * (self.adds + self.scales + self.lines)

    @property
    def expanded_lines(self) -> int:
        return self.blocks * self.lines * self.fields

    @property
    def channel_bytes(self) -> int:
        """The bytes of one channel's weights as they are stored."""
        return self.stored_lines * self.dot_depth * self.element.bytes

    @property
    def expanded_size(self) -> int:
        """The elements that one channel's weights take once they are expanded."""
        return self.expanded_lines * self.dot_depth

    def narrowed(self, codes: Array, factors: Array) -> Array:
        """Packs a panel, from its codes as [step, element] and its factors as [block, element]."""
        whole = Type(self.element.bits).numpy
        half = 1 << self.bits - 1
        blocks = codes.reshape(self.blocks, self.steps, -1).astype(whole)
        addends = blocks.min(1, keepdims=True, initial=0) + whole.type(half) if self.adds else np.zeros(1, whole)
        fields = np.pad(blocks - addends, [(0, 0), (0, -self.steps % self.fields), (0, 0)]) & 2 * half - 1
        lines = fields[:, :: self.fields].copy()
        for field in range(1, self.fields):
            lines |= fields[:, field :: self.fields] << field * self.bits
        heads = [addends] * self.adds + [factors[:, None].astype(self.element.numpy).view(whole)] * self.scales
        return np.concatenate([*heads, lines], axis=1)

    def expand(self, stored: Pointer, panel: Pointer, width: int) -> None:
        """`width` is the elements in a line."""
        code = stored.code
        bits = self.element.bits
        heads = self.adds + self.scales
        whole = stored.cast(Type(bits))
        for block in code.loop(self.blocks):
            first = whole + block * ((heads + self.lines) * width)
            addend = first.load(width)
            factor = (first + self.adds * width).cast(self.element).load(width)
            for line in code.loop(self.lines):
                packed = (first + (line + heads) * width).load(width)
                expanded = panel + (block * self.lines + line) * (self.fields * width)
                for field in range(self.fields):
                    codes = packed << bits - (field + 1) * self.bits >> bits - self.bits
                    weights = (codes + addend if self.adds else codes).to(self.element)
                    (expanded + field * width).store(weights * factor if self.scales else weights)
