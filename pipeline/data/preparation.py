"""What the preprocessing keys do to the samples of one input."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interpreter.ir.types import Array
from pipeline.data import geometry
from pipeline.data.forms import Form, Misfit, Picture
from pipeline.job.data_options import InputOptions

_MAX_RESIZED_PIXELS = 1 << 28


@dataclass(frozen=True)
class Preparation:
    """`arranged`, `normalized` and `in_model_order` are applied in turn. They raise `Misfit`."""

    options: InputOptions
    form: Form
    from_images: bool

    @property
    def normalizes(self) -> bool:
        return bool(self.options.mean or self.options.std)

    @cached_property
    def _picture(self) -> Picture | None:
        return self.form.picture(None if self.from_images else self.options.layout)

    @cached_property
    def _is_spatial(self) -> bool:
        """Whether samples are handled as images, with their channels last."""
        options = self.options
        per_channel = self._picture is not None and self._picture.channels in {len(options.mean), len(options.std)} - {
            1
        }
        reorders = options.layout or options.channel_order == "bgr"
        return bool(self.from_images or options.resize or options.crop or reorders or per_channel)

    def arranged(self, values: Array) -> Array:
        """Everything that moves values and leaves their meaning."""
        if not self._is_spatial:
            return values
        options = self.options
        images = self._coloured(values) if self.from_images else self._channels_last(values)
        if options.resize:
            images = geometry.resized(images, *self._resized_to(options.resize, images), options.resize_method)
        if options.crop:
            images = geometry.centre_cropped(images, *self._size(options.crop, images))
        if self.from_images:
            images = self._checked(images)
        if options.channel_order == "bgr" and images.shape[-1] != 1:
            if images.shape[-1] not in (3, 4):
                raise Misfit(f"has {images.shape[-1]} channels, which have no BGR order")
            images = images[..., [2, 1, 0, 3][: images.shape[-1]]]
        return images

    def normalized(self, values: Array) -> Array:
        """Several means or deviations go along the last axis."""
        if not self.normalizes:
            return values
        real = values.astype(np.float32)
        for key, operation in (("mean", np.subtract), ("std", np.divide)):
            if numbers := getattr(self.options, key):
                if len(numbers) > 1 and real.shape[1:][-1:] != (len(numbers),):
                    real = real.reshape(len(real), *self.form.fitted(real.shape[1:]))
                if len(numbers) > 1 and real.shape[1:][-1:] != (len(numbers),):
                    raise Misfit(f"has the shape {list(values.shape[1:])}, but --{key} has {len(numbers)} numbers")
                operation(real, np.array(numbers, np.float32), out=real)
        return real

    def in_model_order(self, values: Array) -> Array:
        if self._is_spatial and self._picture is not None and self._picture.channels_first:
            values = np.moveaxis(values, -1, 1)
        return values.reshape(len(values), *self.form.fitted(values.shape[1:]))

    def _coloured(self, pixels: Array) -> Array:
        return geometry.with_channels(pixels, self._picture.channels) if self._picture else pixels

    def _checked(self, pixels: Array) -> Array:
        height, width = pixels.shape[1:3]
        if self._picture is None:  # a flat input: its size tells the colours
            return geometry.with_channels(pixels, 1 if self.form.size == height * width else 3)
        wanted = self._picture.height, self._picture.width
        if any(size not in (-1, actual) for size, actual in zip(wanted, (height, width))):
            sizes = "x".join("?" if size < 0 else str(size) for size in wanted)
            remedy = "add --crop model" if self.options.resize and not self.options.crop else "add --resize model"
            raise Misfit(f"is an image of {height}x{width}, but the input takes {sizes}; {remedy}")
        return pixels

    def _channels_last(self, values: Array) -> Array:
        picture, sample = self._picture, values.shape[1:]
        is_first = self.options.layout == "chw" if self.options.layout else bool(picture and picture.channels_first)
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

    def _resized_to(self, size: str, images: Array) -> tuple[int, int]:
        if not size.isdigit():
            return self._size(size, images)
        shorter = max(min(images.shape[1:3]), 1)
        height, width = (side * int(size) // shorter for side in images.shape[1:3])
        if height * width > _MAX_RESIZED_PIXELS:
            raise Misfit(f"is {images.shape[1]}x{images.shape[2]}, too narrow to resize by its shorter side")
        return height, width

    def _size(self, size: str, images: Array) -> tuple[int, int]:
        if size != "model":
            height, _, width = size.partition("x")
            return int(height), int(width or height)
        if (picture := self._picture) is None:
            raise Misfit("cannot be brought to the model's size, since the input has no height and width; give HxW")
        return (
            images.shape[1] if picture.height < 0 else picture.height,
            images.shape[2] if picture.width < 0 else picture.width,
        )
