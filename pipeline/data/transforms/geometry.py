"""Resizing and cropping."""

from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array, round_half_away
from pipeline.data.forms import Misfit, Picture
from pipeline.data.transforms.base import Geometric, Placement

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

    def __call__(self, values: Array) -> Array:
        return resized(values, *self._wanted(*values.shape[1:3]), self.method)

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
        to = self.place(Placement(*values.shape[1:3]))
        return values[:, -int(to.top) :, -int(to.left) :][:, : to.height, : to.width]

    def place(self, before: Placement) -> Placement:
        height, width = self._wanted(before.height, before.width)
        if before.height < height or before.width < width:
            raise Misfit(f"is {before.height}x{before.width}, too small to crop to {height}x{width}; add --resize")
        return before.framed(height, width, -round((before.height - height) / 2), -round((before.width - width) / 2))


def resized(images: Array, height: int, width: int, method: str) -> Array:
    """Pillow's filters, which smooth when they shrink. Integers stay integers."""
    if images.shape[1:3] == (height, width):
        return images
    if not images.size:
        raise Misfit("is empty, and cannot be resized")
    from PIL import Image

    resampling = Image.Resampling["BOX" if method == "area" else method.upper()]

    def resize(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane).resize((width, height), resampling))

    if images.dtype == np.uint8 and images.shape[-1] == 3:
        return np.stack([resize(image) for image in images])
    planes = np.moveaxis(images if images.dtype == np.uint8 else images.astype(np.float32), -1, 1)
    result = np.moveaxis(np.array([[resize(plane) for plane in image] for image in planes]), 1, -1)
    if images.dtype.kind in "iu" and result.dtype != images.dtype:
        bounds = np.iinfo(images.dtype)
        return np.clip(round_half_away(result), bounds.min, bounds.max).astype(images.dtype)
    return result
