"""Resampling of images as `(rows, height, width, channels)`: by Pillow, or bilinear as in TensorFlow or OpenCV."""

from functools import lru_cache

import numpy as np

from interpreter.ir.types import Array, round_half_away
from pipeline.data.forms import Misfit

_OPENCV_ONE = 1 << 11
_LEAST_VALUES_FOR_GENERATED_CODE = 1 << 15


def resized(images: Array, height: int, width: int, method: str, *, whole: bool = True) -> Array:
    """Integers stay integers; by TensorFlow's method only if they must be `whole`."""
    if images.shape[1:3] == (height, width):
        return images
    if not images.size:
        raise Misfit("is empty, and cannot be resized")
    if method == "nearest":
        return images.take(_nearest(images.shape[1], height), axis=1).take(_nearest(images.shape[2], width), axis=2)
    if method == "opencv" and images.dtype == np.uint8:
        return _opencv_bytes(images, height, width)
    if method in ("tensorflow", "opencv"):
        places = (
            _places(size, count, np.float32 if method == "tensorflow" else np.float64)
            for size, count in zip(images.shape[1:], (height, width))
        )
        result = _bilinear(images, *places)
    else:
        result = _pillow(images, height, width, method)
    if images.dtype.kind in "iu" and result.dtype != images.dtype and (whole or method != "tensorflow"):
        bounds = np.iinfo(images.dtype)
        return np.clip(round_half_away(result), bounds.min, bounds.max).astype(images.dtype)
    return result


def _bilinear(images: Array, down: Array, across: Array) -> Array:
    """The values at those places, in float32 and without smoothing. Beyond an edge lies the edge's value."""
    above, below, y = neighbours(down, images.shape[1])
    left, right, x = neighbours(across, images.shape[2])
    lines = []
    for rows in (images[:, above], images[:, below]):
        first = rows[:, :, left].astype(np.float32)
        lines.append(first + (rows[:, :, right].astype(np.float32) - first) * x[:, None])
    return np.asarray(lines[0] + (lines[1] - lines[0]) * y[:, None, None])


@lru_cache(maxsize=512)
def _nearest(size: int, count: int) -> Array:
    """Which of `size` pixels Pillow picks for each of `count` new ones."""
    from PIL import Image

    positions = Image.fromarray(np.arange(size, dtype=np.int32)[None])
    return np.asarray(positions.resize((count, 1), Image.Resampling.NEAREST)).ravel()


def _places(size: int, count: int, kind: type[np.floating]) -> Array:
    return np.asarray((np.arange(count, dtype=kind) + 0.5) * (kind(size) / kind(count)) - 0.5, np.float32)


def neighbours(places: Array, size: int) -> tuple[Array, Array, Array]:
    """For each place along an axis: the pixel before it, the pixel after it, and the weight of the one after."""
    first = np.floor(places).astype(np.int64)
    return first.clip(0, size - 1), (first + 1).clip(0, size - 1), (places - first).astype(np.float32)


def _opencv_bytes(images: Array, height: int, width: int) -> Array:
    """Resizes in OpenCV's fixed point: weights of 11 bits, and sums that drop 4 bits between the two directions."""
    (above, below, y), (left, right, x) = (
        neighbours(_places(size, count, np.float64), size) for size, count in zip(images.shape[1:], (height, width))
    )
    x = np.where(left == right, 0, x)
    across, down = (np.rint(np.array([1 - share, share]) * _OPENCV_ONE).astype(np.int32) for share in (x, y))
    total = 2
    for rows, weight in zip((images[:, above], images[:, below]), down):
        line = rows[:, :, left] * across[0][:, None] + rows[:, :, right] * across[1][:, None]
        total = total + ((line >> 4) * weight[:, None, None] >> 16)
    return np.asarray(total >> 2, np.uint8)


def _pillow(images: Array, height: int, width: int, method: str) -> Array:
    """Resizes with Pillow's filters, which smooth the picture when they shrink it."""
    from PIL import Image

    resampling = Image.Resampling["BOX" if method == "area" else method.upper()]

    def resize(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane).resize((width, height), resampling))

    if images.dtype == np.uint8 and images[0].size >= _LEAST_VALUES_FOR_GENERATED_CODE:
        from pipeline.data.transforms import filters  # it imports LLVM

        if filters.can_filter(images.shape[1:], height, width, method):
            results = [filters.filtered(image, height, width, method) for image in images]
            return results[0][None] if len(results) == 1 else np.stack(results)
    if images.dtype == np.uint8 and images.shape[-1] == 3:
        return np.stack([resize(image) for image in images])
    planes = np.moveaxis(images if images.dtype == np.uint8 else images.astype(np.float32), -1, 1)
    return np.moveaxis(np.array([[resize(plane) for plane in image] for image in planes]), 1, -1)
