"""Resizing, cropping and colours, on blocks of images as `(rows, height, width, channels)`."""

import numpy as np

from interpreter.ir.types import Array, round_half_away
from pipeline.data.forms import Misfit

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601 in 16-bit fixed point, so that it equals Pillow's
_OPAQUE = 255


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey, RGB or RGBA as another of the three. Alpha is dropped and not blended, as training code does."""
    present = pixels.shape[-1]
    if present == channels or channels not in (1, 3, 4):
        return pixels
    if channels == 1:
        grey: Array = ((pixels[..., :3] @ _LUMA + (1 << 15)) >> 16).astype(np.uint8)
        return grey[..., None]
    colours = np.repeat(pixels, 3, axis=-1) if present == 1 else pixels[..., :3]
    return colours if channels == 3 else np.insert(colours, 3, _OPAQUE, axis=-1)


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


def centre_cropped(images: Array, height: int, width: int) -> Array:
    spare_rows, spare_columns = images.shape[1] - height, images.shape[2] - width
    if min(spare_rows, spare_columns) < 0:
        raise Misfit(f"is {images.shape[1]}x{images.shape[2]}, too small to crop to {height}x{width}; add --resize")
    top, left = round(spare_rows / 2), round(spare_columns / 2)
    return images[:, top : top + height, left : left + width]
