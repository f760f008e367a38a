"""Transforms that reorder a sample's axes or its colour channels."""

import math
from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.forms import Form, Misfit, Picture
from pipeline.data.transforms.base import Transform

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601 in 16-bit fixed point, so that it equals Pillow's
_OPAQUE = 255


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey, RGB or RGBA as another of the three. Alpha is dropped and not blended, as training code does."""
    present = pixels.shape[-1]
    if present == channels or channels not in (1, 3, 4):
        return pixels
    if channels == 1:
        if pixels.dtype.kind == "f":  # as TensorFlow's resize leaves them
            return np.asarray(pixels[..., :3] @ (_LUMA[:, None] / (1 << 16)), np.float32)
        grey: Array = ((pixels[..., :3] @ _LUMA + (1 << 15)) >> 16).astype(pixels.dtype)
        return grey[..., None]
    colours = np.repeat(pixels, 3, axis=-1) if present == 1 else pixels[..., :3]
    return colours if channels == 3 else np.insert(colours, 3, _OPAQUE, axis=-1)


@dataclass(frozen=True)
class Colours(Transform):
    channels: int

    def __call__(self, values: Array) -> Array:
        return with_channels(values, self.channels)


@dataclass(frozen=True)
class FitImage(Transform):
    form: Form
    remedy: tuple[str]
    """The flag that would make a picture of another size fit."""

    def __call__(self, values: Array) -> Array:
        height, width = values.shape[1:3]
        if (picture := self.form.picture()) is None:  # a flat input: its size tells the colours
            return with_channels(values, 1 if self.form.size == height * width else 3)
        if picture.height not in (-1, height) or picture.width not in (-1, width):
            sizes = "x".join("?" if size < 0 else str(size) for size in (picture.height, picture.width))
            raise Misfit(f"is an image of {height}x{width}, but the input takes {sizes}; add {self.remedy[0]} model")
        return values


class ToBgr(Transform):
    def __call__(self, values: Array) -> Array:
        if (channels := values.shape[-1]) not in (1, 3, 4):
            raise Misfit(f"has {channels} channels, which have no BGR order")
        return values if channels == 1 else values[..., [2, 1, 0, 3][:channels]]


@dataclass(frozen=True)
class ChannelsLast(Transform):
    """Tensors as images."""

    picture: Picture | None
    layout: str | None

    def __call__(self, values: Array) -> Array:
        picture = self.picture
        sample = values.shape[1:]
        is_first = self.layout == "chw" if self.layout else bool(picture and picture.channels_first)
        if len(sample) == 1 and picture is not None:
            sizes = (picture.height, picture.width)
            sample = Form((picture.channels, *sizes) if is_first else (*sizes, picture.channels)).fitted(sample)
        if len(sample) > 3 and math.prod(sample[:-3]) == 1:
            sample = sample[-3:]
        if len(sample) == 3 and sample[0] == 1 and picture is not None and picture.channels == 1 != sample[2]:
            sample = sample[1:]
        if len(sample) == 2:
            return values.reshape(len(values), *sample, 1)
        if len(sample) != 3:
            raise Misfit(f"has the shape {list(sample)}, which is no image's, so the image options cannot apply")
        images = values.reshape(len(values), *sample)
        return np.moveaxis(images, 1, -1) if is_first else images


@dataclass(frozen=True)
class Reshape(Transform):
    """Into the input's own shape."""

    form: Form
    channels_first: bool = False

    def __call__(self, values: Array) -> Array:
        if self.channels_first:
            values = np.moveaxis(values, -1, 1)
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], axis=-1)
        return values.reshape(len(values), *self.form.fitted(values.shape[1:]))
