"""Chooses how many rows go through each step at a time.

Few rows keep the activations in the cache, and many share each pass over the weights. A network whose images shrink as
its weights grow wants both, so its early steps take a slice in several parts, and its late ones take it whole.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native.memory import Block, View, arrange
from interpreter.backends.native.program import Launch
from interpreter.ir.types import Array

_LEAST_BYTES, _MOST_BYTES = 256 << 10, 8 << 20
_MOST_ROWS = 96
_MOST_PARTS = 8
_ROWS_PER_TILE = 6
_LEAST_SPARED = 1 / 16
"""The share of the reads of weights that parts must spare, to be worth a longer list of turns."""


@dataclass(frozen=True)
class Slicing:
    early: int
    """So many of the first steps take the slice in parts."""
    parts: int
    part_rows: int
    lifetimes: Mapping[Block, range]
    """The steps during which each block is alive, for all but the ports and the constants."""

    @classmethod
    def of(cls, steps: Sequence[Launch], ports: Collection[Block]) -> Self:
        """Takes as many rows as stay in the second-level cache.

        Where the weights do not stay there, more rows share each pass.
        """
        lifetimes = _lifetimes(steps, ports)
        weights = _weight_bytes(steps)
        of_rows = {block: life for block, life in lifetimes.items() if not block.shared}
        budget = min(max(_LEAST_BYTES, weights.sum() // 2), _MOST_BYTES)
        rows = int(min(max(budget // max(arrange(of_rows, lambda _: 1)[1], 1), 1), _MOST_ROWS))
        rows = rows - rows % _ROWS_PER_TILE or rows
        alive = np.ones(len(steps), np.int64)
        for block, life in of_rows.items():
            alive[life.start : life.stop] += block.bytes_for(1)
        peak_from = np.maximum.accumulate(alive[::-1])[::-1]
        weights_from = np.cumsum(weights[::-1])[::-1]
        parts = np.clip(budget // (rows * peak_from), 1, min(_MOST_PARTS, _MOST_ROWS // rows))
        spared = weights_from * (1 - 1 / parts)
        early = int(np.argmax(spared)) if spared.max() > weights.sum() * _LEAST_SPARED else 0
        # What the parts leave for the late steps must outlive all of them.
        lasting = {block: range(life.stop) for block, life in of_rows.items() if life.start < early < life.stop}
        return cls(early, int(parts[early]) if early else 1, rows, lifetimes | lasting)

    @property
    def rows(self) -> int:
        return self.parts * self.part_rows

    def rows_of(self, block: Block) -> int:
        """The number of rows that the block must have room for."""
        life = self.lifetimes.get(block)
        return self.part_rows if life is not None and life.stop <= self.early else self.rows

    def turns(self, steps: int) -> list[tuple[int, int, int]]:
        """Each step's number, first row and number of rows, in the order in which a slice takes them."""
        parts = itertools.product(range(0, self.rows, self.part_rows), range(self.early))
        late = ((step, 0, self.rows) for step in range(self.early, steps))
        return [*((step, first, self.part_rows) for first, step in parts), *late]


def _lifetimes(steps: Sequence[Launch], ports: Collection[Block]) -> dict[Block, range]:
    lives: dict[Block, range] = {}
    for at, step in enumerate(steps):
        for x in step.arguments:
            if isinstance(x, View) and x.block.data is None and x.block not in ports:
                lives[x.block] = range(lives.get(x.block, range(at, at)).start, at + 1)
    return lives


def _weight_bytes(steps: Sequence[Launch]) -> Array:
    """For each step, the bytes of the constants that it is the last to read."""
    readers = {x.block: at for at, step in enumerate(steps) for x in step.arguments if isinstance(x, View)}
    sizes = np.zeros(len(steps), np.int64)
    for block, at in readers.items():
        sizes[at] += 0 if block.data is None else block.data.nbytes
    return sizes
