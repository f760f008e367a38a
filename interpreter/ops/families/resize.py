"""Bilinear and nearest-neighbour resizing. Positions are computed at the reference's precision, which moves some."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, DType, Shape, round_half_away
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import ANY, F32, I8, I16, QUANTIZED, U8, Trait, operator
from interpreter.ops.families.pooling import same_codes


@dataclass(frozen=True)
class Neighbours:
    """Along one axis, for each position of the result: the two input positions that it mixes, and their weights."""

    lower: Array
    upper: Array
    lower_weight: Array
    upper_weight: Array


@dataclass(frozen=True)
class Resize:
    """A checked resize. Its methods take the model's axis: 1 or 2."""

    input: Shape
    shape: Shape
    align_corners: bool
    half_pixel_centers: bool
    is_narrow: bool
    """Whether codes are interpolated as XNNPACK does: with weights from floats, and with halves up."""

    @classmethod
    def of(cls, op: Op) -> Self:
        x = op.input(0)
        require(x.rank == 4 and min(x.shape[1:3]) > 0, "its input must be images: of rank 4, and not empty")
        if not same_codes(x, op.output):
            raise NoIntegerKernel
        size = op.input(1).ints()
        require(len(size) == 2 and min(size) > 0, f"its size must be a positive height and width, not {list(size)}")
        shape = (x.shape[0], *size, x.shape[3])
        return cls(
            x.shape,
            shape,
            op.options["align_corners"],
            op.options["half_pixel_centers"],
            op.rounding is Rounding.NARROW,
        )

    @property
    def fraction_bits(self) -> int:
        """The fraction bits of the weights with which integers are interpolated."""
        return 11 if self.is_narrow else 10

    def nearest(self, axis: int) -> Array:
        positions = self._positions(axis)
        chosen = round_half_away(positions) if self.align_corners else positions
        return np.minimum(chosen.astype(np.intp), self.input[axis] - 1)

    def neighbours(self, axis: int) -> Neighbours:
        """The neighbours along the axis, with float32 weights."""
        positions = self._positions(axis) - np.float32(0.5 * self.half_pixel_centers)
        lower, upper = self._inside(axis, np.floor(positions)), self._inside(axis, np.ceil(positions))
        weight = positions - lower.astype(np.float32)
        return Neighbours(lower, upper, 1 - weight, weight)

    def integer_neighbours(self, axis: int) -> Neighbours:
        """The neighbours along the axis, with integer weights that add up to 2**fraction_bits."""
        source, target = self._spans(axis)
        one = 1 << self.fraction_bits
        if self.is_narrow:
            stride = np.float32(source) / np.float32(target)
            places = (
                np.arange(self.shape[axis], dtype=np.float32) * stride + (stride / 2 - 0.5) * self.half_pixel_centers
            )
            places = places.clip(0, self.input[axis] - 1)
            weight = np.rint((places - np.floor(places)) * one).astype(np.int64)
            return Neighbours(
                self._inside(axis, places), self._inside(axis, np.floor(places) + 1), one - weight, weight
            )
        step = (one * source + target // 2) // target
        positions = np.arange(self.shape[axis]) * step + (step // 2 - one // 2) * self.half_pixel_centers
        lower, upper = self._inside(axis, positions // one), self._inside(axis, -(-positions // one))
        weight = positions - lower * one
        return Neighbours(lower, upper, one - weight, weight)

    def _spans(self, axis: int) -> tuple[int, int]:
        corner = self.align_corners and self.shape[axis] > 1
        return self.input[axis] - corner, self.shape[axis] - corner

    def _positions(self, axis: int) -> Array:
        source, target = self._spans(axis)
        centers = np.arange(self.shape[axis], dtype=np.float32) + np.float32(0.5 * self.half_pixel_centers)
        return centers * (np.float32(source) / np.float32(target))

    def _inside(self, axis: int, positions: Array) -> Array:
        return positions.astype(np.intp).clip(0, self.input[axis] - 1)


@operator("RESIZE_NEAREST_NEIGHBOR", dtypes=ANY, traits=Trait.MOVES)
def resize_nearest_neighbor(op: Op) -> Execute:
    resize = Resize.of(op)
    op.returns(resize.shape)
    lines, columns = resize.nearest(1), resize.nearest(2)
    return lambda x, _: x.take(columns, axis=3).take(lines, axis=2)


@operator("RESIZE_BILINEAR", dtypes=(F32, *QUANTIZED), traits=Trait.PICKS)
def resize_bilinear(op: Op) -> Execute:
    resize = Resize.of(op)
    dtype = op.input(0).dtype
    require(not (resize.align_corners and resize.half_pixel_centers), "it aligns both corners and pixel centres")
    op.returns(resize.shape)
    if dtype in (I8, I16) or resize.is_narrow:
        return _in_fixed_point(resize, dtype)
    lines, columns = resize.neighbours(1), resize.neighbours(2)
    left, right = (np.repeat(w[:, None], resize.shape[3], axis=1) for w in (columns.lower_weight, columns.upper_weight))

    def execute(x: Array, _: Array) -> Array:
        # Four products in the reference's order, since uint8 codes depend on the last bit.
        above = x.take(lines.lower, axis=2) * lines.lower_weight[:, None, None]
        below = x.take(lines.upper, axis=2) * lines.upper_weight[:, None, None]
        total = _weighted(above, columns.lower, 3, left)
        total += _weighted(below, columns.lower, 3, left)
        total += _weighted(above, columns.upper, 3, right)
        total += _weighted(below, columns.upper, 3, right)
        return np.add(total, 0.5, out=total).astype(np.uint8) if dtype is U8 else total

    return execute


def _in_fixed_point(resize: Resize, dtype: DType) -> Execute:
    wide = np.int64 if dtype is I16 else np.int32
    bits = 2 * resize.fraction_bits
    lines = resize.integer_neighbours(1)
    columns = resize.integer_neighbours(2)

    def mixed(x: Array, neighbours: Neighbours, axis: int) -> Array:
        shape = (-1, *[1] * (x.ndim - axis - 1))
        total = _weighted(x, neighbours.lower, axis, neighbours.lower_weight.astype(wide).reshape(shape))
        total += _weighted(x, neighbours.upper, axis, neighbours.upper_weight.astype(wide).reshape(shape))
        return total

    def execute(x: Array, _: Array) -> Array:
        total = mixed(mixed(x.astype(wide), columns, 3), lines, 2)
        if not resize.is_narrow:
            total -= total < 0  # halves go away from zero
        total += 1 << bits - 1
        total >>= bits
        return total.astype(dtype.numpy)

    return execute


def _weighted(x: Array, positions: Array, axis: int, weights: Array) -> Array:
    taken: Array = x.take(positions, axis)
    taken *= weights
    return taken
