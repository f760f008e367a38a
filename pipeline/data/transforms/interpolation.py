"""Resampling of images as `(rows, height, width, channels)`: by Pillow, or bilinear as in TensorFlow or OpenCV."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

from interpreter.ir.types import Array, round_half_away
from pipeline.data.arrow.blocks import stacked
from pipeline.data.forms import Misfit

_Axis: TypeAlias = tuple[Array, Array, Array]
"""For each new pixel: the old one before it, the old one after it, and the weights of the two."""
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
    if method in ("tensorflow", "opencv"):
        result = _bilinear(images, height, width, method)
    else:
        result = _pillow(images, height, width, method)
    if images.dtype.kind in "iu" and result.dtype != images.dtype and (whole or method != "tensorflow"):
        bounds = np.iinfo(images.dtype)
        return np.clip(round_half_away(result), bounds.min, bounds.max).astype(images.dtype)
    return result


def _bilinear(images: Array, height: int, width: int, method: str) -> Array:
    """Resizes without smoothing. The result is float32, except that OpenCV keeps bytes."""
    precision = np.float32 if method == "tensorflow" else np.float64
    above, below, y = neighbours(_places(images.shape[1], height, precision), images.shape[1])
    left, right, x = neighbours(_places(images.shape[2], width, precision), images.shape[2])
    in_fixed_point = method == "opencv" and images.dtype == np.uint8
    down = above, below, _weights(y, in_fixed_point)
    across = left, right, _weights(np.where(in_fixed_point & (left == right), 0, x), in_fixed_point)
    if _is_worth_generated_code(images):
        from pipeline.data.transforms import filters  # it imports LLVM

        if filters.can_interpolate(images.shape[3], width):
            return stacked([filters.bilinear(image, down, across) for image in images])
    return (_in_fixed_point if in_fixed_point else _in_floats)(images, down, across)


def _weights(shares: Array, in_fixed_point: bool) -> Array:
    weights = np.array([1 - shares, shares])
    return np.rint(weights * _OPENCV_ONE).astype(np.int32) if in_fixed_point else weights


def _in_floats(images: Array, down: _Axis, across: _Axis) -> Array:
    above, below, (_, y) = down
    left, right, (_, x) = across
    lines = []
    for rows in (images[:, above], images[:, below]):
        first = rows[:, :, left].astype(np.float32)
        lines.append(first + (rows[:, :, right].astype(np.float32) - first) * x[:, None])
    return np.asarray(lines[0] + (lines[1] - lines[0]) * y[:, None, None])


def _in_fixed_point(images: Array, down: _Axis, across: _Axis) -> Array:
    """OpenCV's arithmetic on bytes: weights of 11 bits, and sums that drop 4 bits between the two directions."""
    above, below, line_weights = down
    left, right, (left_weights, right_weights) = across
    total = 2
    for rows, weight in zip((images[:, above], images[:, below]), line_weights):
        line = rows[:, :, left] * left_weights[:, None] + rows[:, :, right] * right_weights[:, None]
        total = total + ((line >> 4) * weight[:, None, None] >> 16)
    return np.asarray(total >> 2, np.uint8)


def _is_worth_generated_code(images: Array) -> bool:
    return bool(images.dtype == np.uint8 and images[0].size >= _LEAST_VALUES_FOR_GENERATED_CODE)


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


def _pillow(images: Array, height: int, width: int, method: str) -> Array:
    """Resizes with Pillow's filters, which smooth the picture when they shrink it."""
    from PIL import Image

    resampling = Image.Resampling["BOX" if method == "area" else method.upper()]

    def resize(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane).resize((width, height), resampling))

    if _is_worth_generated_code(images):
        from pipeline.data.transforms import filters  # it imports LLVM

        if filters.can_filter(images.shape[1:], height, width, method):
            return stacked([filters.filtered(image, height, width, method) for image in images])
    if images.dtype == np.uint8 and images.shape[-1] == 3:
        return np.stack([resize(image) for image in images])
    planes = np.moveaxis(images if images.dtype == np.uint8 else images.astype(np.float32), -1, 1)
    return np.moveaxis(np.array([[resize(plane) for plane in image] for image in planes]), 1, -1)
