"""Orders the steps of many sequences, so that the rows which are still running lie together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array


@dataclass(frozen=True)
class Packing:
    """The order in which the steps of many rows are run, and stored in *packed* arrays.

    The rows are split into blocks. A block goes through all its steps before the next begins, so that its state stays
    in the cache. One step of one block is a batch, and a packed array has the batches one after another. Rows are
    sorted with the longest first, so the rows that still have steps are always at the start of their block.
    """

    lengths: Array
    """The number of steps in each row. The other fields have an entry for each batch."""
    firsts: Array
    steps: Array
    counts: Array
    offsets: Array
    """Where each batch begins in a packed array."""

    @classmethod
    def of(cls, lengths: Array, block: int) -> Self:
        """`lengths` descend, and none is 0."""
        longest = lengths[::block]
        firsts = np.repeat(np.arange(0, len(lengths), block), longest)
        steps = _ramps(longest)
        counts = np.minimum(np.searchsorted(-lengths, -steps) - firsts, block)
        return cls(lengths, firsts, steps, counts, np.cumsum(counts) - counts)

    def places(self, starts: Array) -> Array:
        """Where each packed step is, if each row's steps follow one another from its start."""
        rows = np.repeat(self.firsts, self.counts) + _ramps(self.counts)
        return np.asarray(starts[rows] + np.repeat(self.steps, self.counts))


def _ramps(lengths: Array) -> Array:
    """0, 1, ... up to each length in turn."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))
