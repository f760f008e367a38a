"""Chooses how many rows go through each step at a time. Those rows are a *slice*.

With few rows, the activations stay in the cache. With many, each weight is read less often. In a network whose images
shrink while its weights grow, both matter. So its early steps take the slice in several parts, and its late steps take
all of it at once.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native.memory import Block, arrange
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
    groups: Sequence[range]
    """The runs of steps that take one row at a time."""

    @classmethod
    def of(cls, steps: Sequence[Launch], ports: Collection[Block]) -> Self:
        """Takes as many rows as stay in the second-level cache.

        Where the weights do not stay there, more rows share each pass.
        """
        groups = _groups(steps)
        lifetimes = _lifetimes(steps, ports, groups)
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
        for group in groups:
            spared[group.start + 1 : group.stop] = 0  # the early steps must not end within it
        early = int(np.argmax(spared)) if spared.max() > weights.sum() * _LEAST_SPARED else 0
        # What the parts leave for the late steps must outlive all of them.
        lasting = {block: range(life.stop) for block, life in of_rows.items() if life.start < early < life.stop}
        return cls(early, int(parts[early]) if early else 1, rows, lifetimes | lasting, groups)

    @property
    def rows(self) -> int:
        return self.parts * self.part_rows

    def rows_of(self, block: Block) -> int:
        """The number of rows that the block must have room for."""
        life = self.lifetimes.get(block)
        return self.part_rows if life is not None and life.stop <= self.early else self.rows

    def turns(self, steps: int) -> list[tuple[int, int, int]]:
        """Each step's number, first row and number of rows, in the order in which a slice takes them."""
        parts = [(range(self.early), first, self.part_rows) for first in range(0, self.rows, self.part_rows)]
        return [turn for part in (*parts, (range(self.early, steps), 0, self.rows)) for turn in self._turns(*part)]

    def _turns(self, steps: range, first: int, rows: int) -> Iterator[tuple[int, int, int]]:
        group_of = {step: group for group in self.groups for step in group}
        for group, members in itertools.groupby(steps, group_of.get):
            if group is None:
                yield from ((step, first, rows) for step in members)
            else:
                yield from ((step, row, 1) for row in range(first, first + rows) for step in group)


def _groups(steps: Sequence[Launch]) -> list[range]:
    runs = itertools.groupby(range(len(steps)), lambda at: steps[at].group)
    positions = (list(run) for group, run in runs if group is not None)
    return [range(run[0], run[-1] + 1) for run in positions]


def _lifetimes(steps: Sequence[Launch], ports: Collection[Block], groups: Sequence[range]) -> dict[Block, range]:
    """In a group, the next row goes back to the first step. So a block with rows is alive during all of its steps."""
    group_of = {step: group for group in groups for step in group}
    lives: dict[Block, range] = {}
    for at, step in enumerate(steps):
        for block in (view.block for view in step.views):
            if block.data is None and block not in ports:
                during = group_of[at] if at in group_of and not block.shared else range(at, at + 1)
                lives[block] = range(lives.get(block, during).start, during.stop)
    return lives


def _weight_bytes(steps: Sequence[Launch]) -> Array:
    """For each step, the bytes of the constants that it is the last to read."""
    readers = {x.block: at for at, step in enumerate(steps) for x in step.views}
    sizes = np.zeros(len(steps), np.int64)
    for block, at in readers.items():
        sizes[at] += 0 if block.data is None else block.data.nbytes
    return sizes
