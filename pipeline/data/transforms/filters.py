"""Pillow's filters for RGB photographs, on generated code. The pixels are the same as Pillow's."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from interpreter.backends import native
from interpreter.backends.native.resampling import WEIGHT_BITS, Taps, resampled
from interpreter.ir.types import Array

_MOST_ASPECT = 100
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
}
"""How far each reaches, in pixels, and its weight at a distance."""


def can_filter(old_height: int, old_width: int, height: int, width: int, method: str) -> bool:
    """Some releases of Pillow change the height of a tall picture first, which rounds differently."""
    is_tall = old_height > _MOST_ASPECT * old_width or old_height - height > max(2 * (old_width - width), 0)
    is_huge = max(old_height, old_width, height, width) > _LONGEST_SIDE
    return method in _FILTERS and not is_tall and not is_huge and native.is_supported_host()


def filtered(picture: Array, height: int, width: int, method: str) -> Array:
    down = _taps(picture.shape[0], height, method)
    return resampled(picture, down, _taps(picture.shape[1], width, method), _target())


@lru_cache(maxsize=512)
def _taps(old_size: int, size: int, method: str) -> Taps:
    """A filter is stretched when the picture shrinks, so that it smooths."""
    reach, weight_at = _FILTERS[method]
    scale = old_size / size
    stretch = max(scale, 1.0)
    centres = (np.arange(size) + 0.5) * scale
    firsts = np.maximum((centres - reach * stretch + 0.5).astype(np.int64), 0)
    counts = np.minimum((centres + reach * stretch + 0.5).astype(np.int64), old_size) - firsts
    taps = np.arange(2 * math.ceil(reach * stretch) + 1)
    weights = weight_at((taps + firsts[:, None] - centres[:, None] + 0.5) * (1 / stretch)) * (taps < counts[:, None])
    totals = weights.cumsum(axis=1)[:, -1:]  # in order, since `sum` would round differently
    scaled = np.divide(weights, totals, out=weights, where=totals != 0) * (1 << WEIGHT_BITS)
    return Taps(firsts, counts, (scaled + np.copysign(0.5, scaled)).astype(np.int32))
