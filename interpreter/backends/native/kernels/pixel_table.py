"""Where each pixel's inputs and results lie, so that a tile can go on across lines, images and rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native.memory import Layout, View, aligned_copy
from interpreter.backends.native.types import INT64
from interpreter.ir.types import Array, Shape


@dataclass(frozen=True)
class PixelTable:
    """Gives an entry of offsets, one in each layout, for each position along their leading axes, row after row."""

    layouts: tuple[Layout, ...]
    spans: Shape
    """How many positions an entry covers along each of those axes. The last entry may overlap the one before it."""
    extra: int = 0
    """So many times the last entry is repeated."""

    @classmethod
    def of(cls, source: View, others: Sequence[View], spans: Shape, extra: int = 0) -> tuple[Self, Shape]:
        """The source has column 0. Also returns each other view's column, or 0 if all pixels have one place in it."""
        shape = others[-1].shape[: len(spans)]
        first, *rest = (
            Layout(
                INT64,
                shape,
                view.strided(shape, view.strides[: len(shape)]).broadcast_to(shape).strides,
                view.block.row_stride,
            )
            for view in (source, *others)
        )
        moving = list(dict.fromkeys(layout for layout in rest if layout.row_stride or any(layout.strides)))
        return cls((first, *moving), spans, extra), tuple(1 + moving.index(x) if x in moving else 0 for x in rest)

    def __call__(self, rows: int) -> Array:
        positions = [np.minimum(np.arange(0, size, n), size - n) for n, size in zip(self.spans, self.layouts[-1].shape)]
        entries = np.stack([layout.offsets(positions, rows) for layout in self.layouts], axis=1)
        return aligned_copy(np.pad(entries, [(0, self.extra), (0, 0)], mode="edge"))
