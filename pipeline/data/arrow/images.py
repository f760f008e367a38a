"""Encoded images to arrays. Pillow is imported only when there is one to decode."""

import io
import re
import struct
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array

IMAGE_CELL = pa.struct({"bytes": pa.large_binary(), "path": pa.string()})
IMAGE_SUFFIXES = (
    *("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "pbm", "pnm"),
    "avif",
    "heic",  # not decoded, but better a bad row than one that is passed over
)
MAX_PIXELS = 250_000_000

# Pillow's other formats are rare, and some of them would claim raw bytes or start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(">II5s4x")
_PNG_CHUNK = struct.Struct(">I4s")
_PLAIN_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB", b"\x08\x06\0\0\0": "RGBA"}
_DEEP_COLOURS = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_PIXELS_SHOWN_EXACTLY = 96
_ORIENTATION = 0x0112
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


def is_deep(content: bytes) -> bool:
    """Whether it is an image of more than 8 bits a channel."""
    try:
        with _opened(content) as image:
            return image.mode[0] in "IF" or bool(_deep_colours(image))
    except ValueError:
        return False


def pixel_count(content: bytes) -> int:
    """The number of pixels, read from the header alone. It is 0 for a file that is not an image."""
    try:
        if content.startswith(_PNG_START):
            width, height, _ = _PNG_HEADER.unpack_from(content, len(_PNG_START))
            return int(width * height)
        with _opened(content) as image:
            return int(image.width * image.height)
    except (ValueError, struct.error):
        return 0


def decode(content: bytes, max_pixels: int, stored: bool = False, deep: bool = False, exif: bool = True) -> Array:
    """Upright pixels as uint8 `(height, width, channels)`: grey, RGB or RGBA. Raises ValueError.

    Args:
        content: The file.
        max_pixels: A larger image is not decoded.
        stored: Give what the file holds, as a mask needs: palette indices, all 16 bits, no lone channel axis.
        deep: Leave pixels of more than 8 bits their own values and type.
        exif: Turn the picture as its EXIF block says. Otherwise it stays as it is stored.
    """
    if not stored and (pixels := _decode_plain_png(content, max_pixels)) is not None:
        return pixels
    with _opened(content) as image:
        if image.width * image.height > max_pixels:
            raise ValueError(
                f"its {image.width} by {image.height} pixels are over the limit of {max_pixels:,}; "
                "raise --max-image-pixels if it really is this large"
            )
        if deep and (colours := _deep_colours(image)):
            return _both_bytes(image, content, exif, *colours.groups())
        if image.format == "JPEG" and image.mode == "RGB" and not (exif and _is_turned(image)):
            with suppress(ValueError):  # Pillow decides what becomes of a file with flaws
                return _decode_jpeg(content, image.height, image.width)
        image.decodermaxblock = len(content)
        upright = _upright(image, exif)
        if stored or (deep and upright.mode[0] in "IF"):
            pixels = np.asarray(upright)
            pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
            return pixels if stored else pixels[..., None]
        return np.atleast_3d(_eight_bit(upright))


def thumbnail(content: bytes, side: int, exif: bool = True) -> tuple[bytes, tuple[int, int]] | None:
    """A PNG, or a larger JPEG, that fits a square, and the image's own height and width. None if it is damaged."""
    from PIL import Image

    try:
        pixels = decode(content, MAX_PIXELS, exif=exif)
    except ValueError:
        return None
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])
    encoded = io.BytesIO()
    image.thumbnail((side, side))
    image.save(encoded, "PNG" if side <= _PIXELS_SHOWN_EXACTLY else "JPEG")
    return encoded.getvalue(), (pixels.shape[0], pixels.shape[1])


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    from PIL import Image, UnidentifiedImageError

    # Pillow's own limit is a global, which would overrule the job's.
    with _PIXEL_LIMIT_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # on flaws in EXIF blocks
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
                yield image
        except UnidentifiedImageError:
            raise ValueError(f"its {len(content):,} bytes are none of {', '.join(_FORMATS)}") from None
        except Exception as error:  # on damaged files Pillow's parsers raise nearly any type
            raise ValueError(str(error) or type(error).__name__) from error
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _decode_jpeg(content: bytes, height: int, width: int) -> Array:
    """Decodes with the library that Pillow uses too, but straight into an array, which saves a quarter of the time."""
    import simplejpeg

    pixels = np.empty((height, width, 3), np.uint8)
    return np.asarray(simplejpeg.decode_jpeg(content, "RGB", buffer=pixels, strict=True))


def _is_turned(image: Any) -> bool:
    try:
        return bool(image.getexif().get(_ORIENTATION, 1) != 1)
    except Exception:  # a malformed EXIF block may raise anything
        return True


def _upright(image: Any, exif: bool) -> Any:
    from PIL import ImageOps

    image.load()
    if exif:
        with suppress(Exception):  # viewers, too, show the picture as it is stored if its EXIF block is malformed
            ImageOps.exif_transpose(image, in_place=True)
    return image


def _deep_colours(image: Any) -> re.Match[str] | None:
    """The channels and the byte order, if it has several channels of 16 bits."""
    arguments = image.tile[0].args if image.tile else None
    return _DEEP_COLOURS.fullmatch(str(arguments[0] if isinstance(arguments, tuple) else arguments))


def _both_bytes(image: Any, content: bytes, exif: bool, channels: str, order: str) -> Array:
    """Pillow keeps only the high byte of 16-bit colours. Told the other byte order, it keeps the low one."""
    from PIL import Image

    high = np.asarray(_upright(image, exif), np.uint16)
    is_big = order == "B" or (order == "N" and sys.byteorder == "big")
    mode = "RGBA" if channels == "LA" else f"{channels};16{'L' if is_big else 'B'}"
    again: Any = Image.open(io.BytesIO(content), formats=_FORMATS)
    again.tile = [t._replace(args=(mode, *t.args[1:]) if isinstance(t.args, tuple) else mode) for t in again.tile]
    low = np.asarray(_upright(again, exif))
    return np.asarray(high << 8 | (low[..., [1, 1, 1, 3]] if channels == "LA" else low))


def _eight_bit(image: Any) -> Array:
    if image.mode in ("L", "RGB", "RGBA"):
        return np.asarray(image)
    if image.mode[0] in "IF":  # Pillow's `convert` would clip these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > _SIXTEEN_BITS:
            raise ValueError(
                "its pixels are floats or signed or 32-bit numbers, which have no 8 bits; add --deep-pixels"
            )
        return np.asarray(values >> 8, np.uint8)
    return np.asarray(image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"))


def _decode_plain_png(content: bytes, max_pixels: int) -> Array | None:
    """Hand an 8-bit PNG with nothing but pixels straight to Pillow's decoder; None for any other content.

    For a small image, Pillow's parsing in Python would add half as much time again.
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
