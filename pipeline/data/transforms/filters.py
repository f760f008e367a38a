"""Resizes 8-bit photographs with generated code, to the same pixels as Pillow, OpenCV or TensorFlow."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import PIL

from interpreter.backends import native
from interpreter.backends.native.pictures.bilinear import LEAST_WIDTH, MOST_CHANNELS, Neighbours, interpolated
from interpreter.backends.native.pictures.filtering import (
    LEAST_LINE_BYTES,
    LEAST_LINES,
    WEIGHT_BITS,
    Taps,
    with_height,
    with_width,
)
from interpreter.ir.types import Array

_MOST_ASPECT = 100
"""Pillow's releases differ in how they resize a picture that is so many times as high as it is wide."""
_CHOOSES_ORDER = int(PIL.__version__.partition(".")[0]) >= 13
"""Whether Pillow changes the height first where that is less work. The order decides how the pixels are rounded."""
_LONGEST_SIDE = 1 << 14
"""Larger pictures are left to Pillow, which bounds the tables of weights that are kept."""
_target = cache(native.host_target)


def _bicubic(distance: Array) -> Array:
    x = np.abs(distance)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0))


_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "area": (0.5, lambda distance: ((distance > -0.5) & (distance <= 0.5)) * 1.0),
    "bilinear": (1.0, lambda distance: np.maximum(1 - np.abs(distance), 0)),
    "bicubic": (2.0, _bicubic),
    "lanczos": (3.0, lambda distance: np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)),
}
"""How far each reaches, in pixels, and its weight at a distance."""


def can_filter(shape: tuple[int, ...], height: int, width: int, method: str) -> bool:
    """Whether `filtered` takes a picture of that shape."""
    old_height, old_width, channels = shape
    return (
        method in _FILTERS
        and channels <= MOST_CHANNELS
        and min(old_height, height) >= LEAST_LINES
        and min(old_width, width) * channels >= LEAST_LINE_BYTES
        and max(old_height, old_width, height, width) <= _LONGEST_SIDE
        and old_height <= _MOST_ASPECT * old_width
        and native.is_supported_host()
    )


def filtered(picture: Array, height: int, width: int, method: str) -> Array:
    old_height, old_width, _ = picture.shape
    down = _taps(old_height, height, method)
    across = _taps(old_width, width, method)
    if _CHOOSES_ORDER and old_height - height > max(2 * (old_width - width), 0):
        return with_width(with_height(picture, down, _target()), across, _target())
    return with_height(with_width(picture, across, _target()), down, _target())


def can_interpolate(channels: int, width: int) -> bool:
    return channels <= MOST_CHANNELS and width >= LEAST_WIDTH and native.is_supported_host()


def bilinear(picture: Array, down: tuple[Array, Array, Array], across: tuple[Array, Array, Array]) -> Array:
    """Each axis has the fields of a `Neighbours`."""
    return interpolated(picture, Neighbours(*down), Neighbours(*across), _target())


@lru_cache(maxsize=512)
def _taps(old_size: int, size: int, method: str) -> Taps:
    """A filter is stretched when the picture shrinks, so that it smooths."""
    reach, weight_at = _FILTERS[method]
    scale = old_size / size
    stretch = max(scale, 1.0)
    centres = (np.arange(size) + 0.5) * scale
    firsts = np.maximum((centres - reach * stretch + 0.5).astype(np.int64), 0)
    stops = np.minimum((centres + reach * stretch + 0.5).astype(np.int64), old_size)
    # All windows get the length of the longest, with weights of 0, so that the CPU can predict the loop over them.
    length = int((stops - firsts).max())
    pixels = np.minimum(firsts, old_size - length)[:, None] + np.arange(length)
    is_covered = (pixels >= firsts[:, None]) & (pixels < stops[:, None])
    weights = weight_at((pixels - centres[:, None] + 0.5) * (1 / stretch)) * is_covered
    totals = weights.cumsum(axis=1)[:, -1:]  # in order, since `sum` would round differently
    scaled = np.divide(weights, totals, out=weights, where=totals != 0) * (1 << WEIGHT_BITS)
    return Taps(pixels[:, 0].copy(), (scaled + np.copysign(0.5, scaled)).astype(np.int32))
