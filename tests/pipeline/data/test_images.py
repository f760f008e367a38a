"""Deep pixels, EXIF blocks, and the short way to a resized photograph."""

import io

import cv2
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

from pipeline.data.binding.binding import clipping_tally
from tests.support.feeding import encode, feed, tensor

DEEP = np.array([[0, 100], [255, 4095]], np.uint16)
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
FILES = {
    "png": encode(DEEP),
    "pgm": encode(DEEP, "PPM"),
    "tiff": encode(DEEP, "TIFF"),
    "big-endian tiff": encode(DEEP.astype(">u2"), "TIFF"),
    "int32 tiff": encode(DEEP.astype(np.int32), "TIFF"),
    "float tiff": encode(DEEP.astype(np.float32), "TIFF"),
}


def table(*contents):
    return pa.table({"image": contents})


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float32"])
def test_deep_pixels_reach_a_wide_input_as_they_are(model, kind, dtype):
    fed = feed(model(x=tensor((1, 2, 2), dtype)), table(FILES[kind]))
    assert (fed.x[0].tolist(), fed.binding.warnings(clipping_tally())) == (DEEP.tolist(), [])


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [3, 4])
def test_deep_colours_keep_both_bytes(model, rng, suffix, channels):
    pixels = rng.integers(0, 1 << 16, (5, 7, channels), np.uint16)
    content = cv2.imencode(suffix, pixels[..., [2, 1, 0, 3][:channels]])[1].tobytes()
    assert np.array_equal(feed(model(x=tensor((1, 5, 7, channels), "uint16")), table(content)).x[0], pixels)


def test_a_function_and_a_wide_normalization_get_deep_pixels(model):
    fed = feed(model(x=tensor((1, 2, 2), "int8", scale=32.5)), table(FILES["png"]), preprocess="numpy:copy")
    assert fed.x[0].tolist() == [[0, 3], [8, 126]]
    assert feed(model(x=tensor((1, 2, 2))), table(FILES["png"]), std=4095).x.max() == 1
    assert feed(model(x=tensor((1, 1, 1, 1))), table(FILES["png"]), resize="model").x.item() == 1113


def test_what_is_made_for_bytes_gets_the_high_byte_and_is_refused_if_that_is_black(model):
    real, codes, data = model(x=tensor((1, 2, 2))), model(x=tensor((1, 2, 2), "uint8")), table(FILES["png"])
    for fed, expected in ((feed([real, codes], data), 15), (feed(real, data, std=255), np.float32(15 / 255))):
        assert {inputs["x"][0].max() for inputs in fed.models} == {expected}
        assert "whose highest 8 are nearly black" in fed.binding.open_questions[0]
    fed = feed(real, data, deep_pixels=False)
    assert (fed.x.max(), fed.binding.open_questions) == (15, [])
    assert feed(real, data, std=64, deep_pixels=True).x.max() == 4095 / 64


def test_mixed_depths_refuse_the_job(model):
    fed = feed(model(x=tensor((1, 2, 2))), table(FILES["png"], encode(np.ones((2, 2), np.uint8))))
    assert "images of 8 bits and of more" in fed.binding.open_questions[0]


def exif(orientation):
    block = Image.Exif()
    block[0x0112], block[0x010F], block[0x011A] = orientation, "a maker", 72.0
    return block.tobytes()


@pytest.mark.parametrize("orientation", range(10))
def test_pictures_are_turned_as_pillow_turns_them(model, orientation):
    content = encode(PIXELS, "JPEG", exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(feed(model(x=tensor((1, -1, -1, 3))), table(content)).x[0], expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_no_exif_block_spoils_a_picture(model, rng, kind):
    blocks = [exif(6)[:length] for length in range(7, len(exif(6)))]
    for at in range(6, len(exif(6))):
        blocks += [exif(6)[:at] + bytes([byte]) + exif(6)[at + 1 :] for byte in (0, 2, 5, 255)]
    fed = feed(model(x=tensor((1, -1, -1, 3))), table(*(encode(PIXELS, kind, exif=block) for block in blocks)))
    sums = {pixels.sum() for pixels in fed.models[0]["x"]}
    assert (fed.errors, sums) == ({}, {np.sum(Image.open(io.BytesIO(encode(PIXELS, kind))))})


def test_avif_is_read(model, tmp_path):
    (tmp_path / "a.avif").write_bytes(encode(PIXELS, "AVIF"))
    assert np.array_equal(feed(model(x=tensor((1, 12, 18, 3))), tmp_path).x[0], Image.open(tmp_path / "a.avif"))


@pytest.mark.parametrize(
    "keys", [{"resize": "model"}, {"resize": 7, "crop": "model"}, {"resize": "6x6", "resize_method": "lanczos"}]
)
def test_resizing_while_decoding_gives_the_same_pixels_and_sizes(model, keys):
    contents = [
        encode(PIXELS, "JPEG", exif=exif(6)),
        encode(PIXELS, "JPEG"),
        encode(PIXELS),
        encode(PIXELS[..., 0], "JPEG"),
    ]
    path = model(x=tensor((1, 6, 6, 3), "uint8"))
    short = feed(path, table(*contents), **keys)
    long = feed([{"path": path, **keys}, {"path": model(x=tensor((1, 3, 3, 3))), "resize": "model"}], table(*contents))
    assert short.binding.picture_feed(*short.binding.feeds).first_resize
    assert np.array_equal(short.x, long.x)
    [sizes] = short.binding.inputs(short.dataset.head(short.binding.columns)).picture_sizes.values()
    assert sizes.tolist() == [[18, 12], [12, 18], [12, 18], [12, 18]]
