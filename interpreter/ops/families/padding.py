"""Operators that surround or interleave a tensor with filler."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.contract.registry import ANY, Trait, operator


@dataclass(frozen=True)
class Padding:
    """How many elements go ahead of and behind each axis."""

    before: Shape
    after: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        """Reads it from a PAD, PADV2 or MIRROR_PAD."""
        return cls.given_by(op.input(1), op.input(0).rank)

    @classmethod
    def given_by(cls, amounts: Tensor, rank: int) -> Self:
        require(amounts.shape == (rank, 2), f"{amounts.name!r} must have shape {[rank, 2]}, not {list(amounts.shape)}")
        flat = amounts.ints()
        require(min(flat, default=0) >= 0, f"{amounts.name!r} holds a negative amount: {list(flat)}")
        return cls(flat[::2], flat[1::2])

    def around(self, shape: Shape) -> Shape:
        return tuple(map(sum, zip(self.before, shape, self.after)))

    def apply(self, x: Array, filler: Array) -> Array:
        """`filler` has one element a row. Only the borders are filled, so that each element is written once."""
        x, filler = same_rows(x, per_row(filler, x.ndim - 1))
        padded = np.empty((len(x), *self.around(x.shape[1:])), x.dtype)
        inside: tuple[slice, ...] = (slice(None),)
        for before, dim, after in zip(self.before, x.shape[1:], self.after):
            if before or after:
                padded[(*inside, slice(before))] = padded[(*inside, slice(before + dim, None))] = filler
            inside += (slice(before, before + dim),)
        padded[inside] = x
        return padded


def per_row(scalars: Array, rank: int) -> Array:
    """An operand with one element, of any rank, shaped to broadcast against rows of `rank`."""
    return scalars.reshape(len(scalars), *[1] * rank)


def zero_of(tensor: Tensor) -> Array:
    """One row with the element that stands for 0 in `tensor`."""
    if tensor.quantization is None or not tensor.quantization.zero_point.any():
        return np.full(1, b"" if tensor.dtype.numpy.hasobject else 0, tensor.dtype.numpy)
    low, high = tensor.dtype.bounds
    require(low <= tensor.zero_point <= high, f"the zero point of {tensor.name!r} is no {tensor.dtype}")
    return np.full(1, tensor.zero_point, tensor.dtype.numpy)


def constant_filler(op: Op) -> Array:
    """What PAD or PADV2 fills with, as one row of the result's type."""
    given = op.optional(2)
    return zero_of(op.output) if given is None else given.constant().reshape(1).astype(op.output.dtype.numpy)


def is_bare_code(filler: Tensor, result: Tensor) -> bool:
    """Ahead of a quantized max pool, TICO writes the least code as a plain int64."""
    plain_integer = filler.is_constant and filler.dtype.is_integer and not filler.is_quantized
    return plain_integer and result.is_quantized and filler.dtype is not result.dtype


def _check_filler(op: Op, filler: Tensor) -> None:
    """A filler is one element in the result's own encoding; any other has to be converted by way of float."""
    require(filler.size == 1, f"{filler.name!r} must hold one value, not {filler.size}")
    if is_bare_code(filler, op.output):
        (code,) = filler.ints()
        least, greatest = op.output.dtype.bounds
        require(least <= code <= greatest, f"its filler {code} is no {op.output.dtype}")
        return
    rescaled = filler.is_quantized and op.output.is_quantized and filler.quantization != op.output.quantization
    if rescaled or filler.dtype is not op.output.dtype:
        raise NoIntegerKernel


@operator("PAD", "PADV2", dtypes=ANY, traits=Trait.MOVES)
def pad(op: Op) -> Execute:
    padding = Padding.of(op)
    given = op.optional(2)
    if given is not None:
        _check_filler(op, given)
    zero = zero_of(op.output)
    op.returns(padding.around(op.input(0).shape))
    return lambda x, _, filler=None: padding.apply(x, zero if filler is None else filler)


@operator("MIRROR_PAD", dtypes=ANY, traits=Trait.MOVES)
def mirror_pad(op: Op) -> Execute:
    shape = op.input(0).shape
    padding = Padding.of(op)
    reflect = op.options["mode"] == "REFLECT"
    fits = all(max(a, b) <= max(dim - reflect, 0) for a, b, dim in zip(padding.before, padding.after, shape))
    require(fits, f"its padding is wider than what there is to mirror in {list(shape)}")
    op.returns(padding.around(shape))
    widths = [(0, 0), *zip(padding.before, padding.after)]
    return lambda x, _: np.pad(x, widths, "reflect" if reflect else "symmetric")


@operator("DILATE", dtypes=ANY)
def dilate(op: Op) -> Execute:
    x = op.input(0)
    steps = op.input(1).ints()
    require(len(steps) == x.rank and min(steps, default=1) > 0, f"it needs {x.rank} positive dilations: {list(steps)}")
    _check_filler(op, op.input(2))
    shape = [max((dim - 1) * step + 1, 0) for dim, step in zip(x.shape, steps)]
    op.returns(shape)

    def execute(x: Array, _: Array, filler: Array) -> Array:
        result = np.empty((max(len(x), len(filler)), *shape), x.dtype)
        result[...] = per_row(filler, len(shape))
        result[(slice(None), *(slice(None, None, step) for step in steps))] = x
        return result

    return execute
