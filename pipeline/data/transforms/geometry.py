"""Resizing, letterboxing and cropping."""

from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.forms import Misfit, Picture
from pipeline.data.transforms.base import Geometric, Placement
from pipeline.data.transforms.interpolation import resized

_MAX_RESIZED_PIXELS = 1 << 28


@dataclass(frozen=True)
class _Sizing(Geometric):
    size: str
    """HEIGHTxWIDTH, one number, or `model`."""
    picture: Picture | None

    def _wanted(self, height: int, width: int) -> tuple[int, int]:
        if self.size != "model":
            first, _, second = self.size.partition("x")
            return int(first), int(second or first)
        if (picture := self.picture) is None:
            raise Misfit("cannot be brought to the model's size, since the input has no height and width; give HxW")
        return height if picture.height < 0 else picture.height, width if picture.width < 0 else picture.width


@dataclass(frozen=True)
class Resize(_Sizing):
    method: str
    whole: bool
    """Whether integers must stay integers, also by a method that gives floats."""

    def __call__(self, values: Array) -> Array:
        return resized(values, *self._wanted(*values.shape[1:3]), self.method, whole=self.whole)

    def place(self, before: Placement) -> Placement:
        return before.stretched(*self._wanted(before.height, before.width))

    def _wanted(self, height: int, width: int) -> tuple[int, int]:
        if not self.size.isdigit():
            return super()._wanted(height, width)
        down, across = (side * int(self.size) // max(min(height, width), 1) for side in (height, width))
        if down * across > _MAX_RESIZED_PIXELS:
            raise Misfit(f"is {height}x{width}, too narrow to resize by its shorter side")
        return down, across


class Crop(_Sizing):
    """Keeps the centre."""

    def __call__(self, values: Array) -> Array:
        to = self.place(Placement.of(*values.shape[1:3]))
        return values[:, -int(to.top) :, -int(to.left) :][:, : to.height, : to.width]

    def place(self, before: Placement) -> Placement:
        height, width = self._wanted(before.height, before.width)
        if before.height < height or before.width < width:
            raise Misfit(f"is {before.height}x{before.width}, too small to crop to {height}x{width}; add --resize")
        return before.framed(height, width, -round((before.height - height) / 2), -round((before.width - width) / 2))


@dataclass(frozen=True)
class Letterbox(Resize):
    """Keeps the aspect ratio, centres, and pads."""

    value: float

    def __call__(self, values: Array) -> Array:
        height, width = self._frame(*values.shape[1:3])
        inner = self._wanted(*values.shape[1:3])
        images = super().__call__(values)
        top = (height - inner[0]) // 2
        left = (width - inner[1]) // 2
        if images.dtype.kind != "f" and np.array(self.value).astype(images.dtype) != self.value:
            raise Misfit(f"holds {images.dtype}, which cannot be padded with --letterbox {self.value:g}")
        framed = np.full((len(images), height, width, images.shape[3]), self.value, images.dtype)
        framed[:, top : top + inner[0], left : left + inner[1]] = images
        return framed

    def place(self, before: Placement) -> Placement:
        height, width = self._frame(before.height, before.width)
        inner = super().place(before)
        return inner.framed(height, width, (height - inner.height) // 2, (width - inner.width) // 2)

    def _frame(self, height: int, width: int) -> tuple[int, int]:
        return _Sizing._wanted(self, height, width)

    def _wanted(self, height: int, width: int) -> tuple[int, int]:
        scale = min(frame / max(side, 1) for frame, side in zip(self._frame(height, width), (height, width)))
        return max(1, round(height * scale)), max(1, round(width * scale))
