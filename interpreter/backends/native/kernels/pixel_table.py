"""Where each pixel's inputs and results lie, so that a tile can go on across lines, images and rows."""

from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.memory import Layout, aligned_copy
from interpreter.ir.types import Array


@dataclass(frozen=True)
class PixelTable:
    """Gives a pair of offsets for each position along the leading axes of two layouts, row after row."""

    source: Layout
    destination: Layout
    spans: tuple[int, ...]
    """How many positions an entry covers along each of those axes. The last entry may overlap the one before it."""
    multiple: int = 1
    """The table is filled up to a multiple of this with its last entry."""

    def __call__(self, rows: int) -> Array:
        positions = [np.minimum(np.arange(0, size, n), size - n) for n, size in zip(self.spans, self.destination.shape)]
        entries = np.stack([layout.offsets(positions, rows) for layout in (self.source, self.destination)], axis=1)
        return aligned_copy(np.pad(entries, [(0, -len(entries) % self.multiple), (0, 0)], mode="edge"))
