"""Encoded images to arrays. Pillow is imported only when there is one to decode."""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array

IMAGE_CELL = pa.struct({"bytes": pa.large_binary(), "path": pa.string()})
IMAGE_SUFFIXES = (
    *("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "pbm", "pnm"),
    *("avif", "heic"),  # not decoded, but better a bad row than one that is passed over
)
MAX_PIXELS = 250_000_000

# Pillow's other formats are rare, and some of them would claim raw bytes or start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(">II5s4x")
_PNG_CHUNK = struct.Struct(">I4s")
_PLAIN_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB", b"\x08\x06\0\0\0": "RGBA"}
_EXIF_ORIENTATION = 0x0112
_PIXELS_SHOWN_EXACTLY = 96
_SIXTEEN_BITS = 0xFFFF
_PIXEL_LIMIT_LOCK = threading.Lock()


def is_image_name(text: str) -> bool:
    return text.rpartition(".")[2].lower() in IMAGE_SUFFIXES


def is_image(content: bytes) -> bool:
    try:
        with _opened(content):
            return True
    except ValueError:
        return False


def decode(content: bytes, max_pixels: int, stored: bool = False) -> Array:
    """Upright pixels as uint8 `(height, width, channels)`: grey, RGB or RGBA. Raises ValueError.

    With `stored`, what the file holds instead, as a mask needs: palette indices, all 16 bits, no lone channel axis.
    """
    if not stored and (pixels := _decode_plain_png(content, max_pixels)) is not None:
        return pixels
    from PIL import ImageOps

    with _opened(content) as image:
        if image.width * image.height > max_pixels:
            raise ValueError(
                f"its {image.width} by {image.height} pixels are over the limit of {max_pixels:,}; "
                "raise --max-image-pixels if it really is this large"
            )
        image.load()
        if image.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image) if stored else np.atleast_3d(_eight_bit(image))


def thumbnail(content: bytes, side: int) -> bytes | None:
    """A PNG, or a larger JPEG, that fits a square, or None if the image cannot be read."""
    from PIL import Image

    try:
        pixels = decode(content, MAX_PIXELS)
    except ValueError:
        return None
    image, encoded = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]), io.BytesIO()
    image.thumbnail((side, side))
    image.save(encoded, "PNG" if side <= _PIXELS_SHOWN_EXACTLY else "JPEG")
    return encoded.getvalue()


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    from PIL import Image, UnidentifiedImageError

    # Pillow's own limit is a global, which would overrule the job's.
    with _PIXEL_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
                yield image
        except UnidentifiedImageError:
            raise ValueError(f"its {len(content):,} bytes are none of {', '.join(_FORMATS)}") from None
        except Exception as error:  # on damaged files Pillow's parsers raise nearly any type
            raise ValueError(str(error) or type(error).__name__) from error
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _eight_bit(image: Any) -> Array:
    if image.mode in ("L", "RGB", "RGBA"):
        return np.asarray(image)
    if image.mode[0] in "IF":  # Pillow's `convert` would clip these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > _SIXTEEN_BITS:
            raise ValueError("its pixels are floats or 32-bit numbers; give them as a column of tensors")
        return np.asarray(values >> 8, np.uint8)
    return np.asarray(image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"))


def _decode_plain_png(content: bytes, max_pixels: int) -> Array | None:
    """Hand an 8-bit PNG with nothing but pixels straight to Pillow's decoder; None for any other content.

    For a small image, Pillow's parsing in Python takes longer than the decoding.
    """
    if not content.startswith(_PNG_START):
        return None
    from PIL import Image

    try:
        width, height, encoding = _PNG_HEADER.unpack_from(content, len(_PNG_START))
        position, pieces = len(_PNG_START) + _PNG_HEADER.size, []
        while (chunk := _PNG_CHUNK.unpack_from(content, position))[1] == b"IDAT":
            position += _PNG_CHUNK.size
            pieces.append(content[position : position + chunk[0]])
            position += chunk[0] + 4
        mode = _PLAIN_PNG_MODES.get(encoding)
        if chunk[1] != b"IEND" or mode is None or not 0 < width * height <= max_pixels:
            return None
        image = Image.frombytes(mode, (width, height), b"".join(pieces), "zip", mode)
    except (struct.error, ValueError, OverflowError, MemoryError):
        return None  # the full decoder says what is wrong
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, len(mode))
