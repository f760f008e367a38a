"""Describes the shapes that an input takes, and decides whether a row's shape fits them."""

import math
from dataclasses import dataclass, replace
from typing import Self

from interpreter import TensorSpec
from interpreter.ir.types import Shape


class Misfit(ValueError):
    """Rows are sound in themselves, but not what an input takes."""


@dataclass(frozen=True)
class Picture:
    """An input seen as an image. A size of -1 is free."""

    height: int
    width: int
    channels: int
    channels_first: bool = False


@dataclass(frozen=True)
class Form:
    signature: Shape
    """-1 for a size that the data decides."""

    @classmethod
    def of(cls, spec: TensorSpec) -> Self:
        """A free leading dimension is taken as the model's batch, of which a row is one; see `unbatched`."""
        signature = spec.shape_signature + (2,) * (spec.dtype.kind == "c")
        is_batch = spec.shape_signature[:1] == (-1,) and spec.shape[0] == 1
        return cls((1, *signature[1:]) if is_batch else signature)

    def unbatched(self, spec: TensorSpec) -> Self:
        """The input's form, with its leading dimension left to the data if the model leaves it free."""
        return replace(self, signature=(*spec.shape_signature[:1], *self.signature[1:]))

    @property
    def size(self) -> int | None:
        return None if -1 in self.signature else math.prod(self.signature)

    def accepts(self, shape: Shape) -> bool:
        return self._fitted(shape) is not None

    def accepts_rows(self, shape: Shape) -> bool:
        """Whether it accepts what lies along the first axis of `shape`."""
        return bool(shape) and self.accepts(shape[1:])

    def fitted(self, shape: Shape) -> Shape:
        """The model's shape for a sample's. Only sizes of 1 and flatness may differ, so that no axes are mixed up."""
        if (fitted := self._fitted(shape)) is not None:
            return fitted
        count = math.prod(shape)
        wanted = _without_ones(self.signature)
        has = f"{count:,} values" if len(shape) == 1 else f"the shape {list(shape)}" if shape else "one value"
        remedy = f", which is {self.size:,}" if self.size and len(shape) == 1 < len(wanted) else ""
        if count == self.size and len(given := _without_ones(shape)) == len(wanted) == 3:
            orders = {(*given[1:], given[0]): "chw", (given[2], *given[:2]): "hwc"}
            remedy = f"; the axes are in another order, so add --layout {orders[wanted]}" if wanted in orders else ""
        if count == self.size and not remedy:
            remedy = "; the axes are in another order, and reshaping would scramble them"
        raise Misfit(f"has {has}, but the input takes {show_shape(self.signature)}{remedy}")

    def _fitted(self, shape: Shape) -> Shape | None:
        wanted = _without_ones(self.signature)
        given = list(shape)
        while len(given) > len(wanted) and 1 in given:
            # Outer ones go first: an inner 1 is more likely a free size.
            del given[0 if given[0] == 1 else -1 if given[-1] == 1 else given.index(1)]
        if len(given) == len(wanted) and all(size in (-1, actual) for size, actual in zip(wanted, given)):
            sizes = iter(given)
            return tuple(1 if size == 1 else next(sizes) for size in self.signature)
        if given[:1] == [0] and wanted[:1] == (-1,):  # an empty list cannot show its inner sizes
            return tuple(max(size, 0) for size in self.signature)
        count = math.prod(shape)
        fixed = abs(math.prod(wanted))
        is_flat = len(_without_ones(shape)) <= 1
        if self.size is not None:
            return self.signature if count == fixed and (is_flat or len(wanted) <= 1) else None
        if len(shape) == 1 and wanted.count(-1) == 1 and fixed and count % fixed == 0:
            return tuple(count // fixed if size < 0 else size for size in self.signature)
        return None

    def picture(self, data_layout: str | None = None) -> Picture | None:
        """Where the sizes do not tell the order of the axes, it is the other one than the data's."""
        sizes = self.signature[1:] if len(self.signature) in (3, 4) and self.signature[0] == 1 else self.signature
        if len(sizes) == 2 and 1 not in sizes:
            return Picture(sizes[0], sizes[1], 1)
        if len(sizes) != 3:
            return None
        is_first = sizes[2] not in (1, 3) and (sizes[0] in (1, 3) or (sizes[2] != 4 and data_layout == "hwc"))
        return Picture(sizes[1], sizes[2], sizes[0], True) if is_first else Picture(sizes[0], sizes[1], sizes[2])


def show_shape(signature: Shape) -> str:
    return f"[{', '.join('?' if size < 0 else str(size) for size in signature)}]"


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
