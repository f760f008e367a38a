import io
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from pipeline import JobRefused
from pipeline.data.arrow import images
from pipeline.data.arrow.columns import arrays_of
from tests.support.feeding import encode, feed, lists, tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
IMAGE, GREY = Image.fromarray(PIXELS), PIXELS[..., 0].copy()
GREY_AS_RGB = np.stack([GREY] * 3, axis=-1)
HWC = tensor((1, 12, 18, 3))


def one(content):
    return pa.table({"image": [content]})


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(np.rot90(PIXELS).copy(), kind, exif=exif, lossless=True)


KINDS = {
    "grey": (encode(GREY), GREY_AS_RGB),
    "one bit": (encode(GREY > 127), (GREY_AS_RGB > 127) * 255),
    "palette": (encode(IMAGE.quantize(16)), IMAGE.quantize(16).convert("RGB")),
    "transparent palette": (encode(IMAGE.quantize(16), "GIF", transparency=3), IMAGE.quantize(16).convert("RGB")),
    "alpha": (encode(np.dstack([PIXELS, GREY])), PIXELS),
    "grey with alpha": (encode(PIXELS[..., :2].copy()), GREY_AS_RGB),
    "cmyk": (encode(IMAGE.convert("CMYK"), "TIFF"), PIXELS),
    "turned png": (turned("PNG"), PIXELS),
    "turned webp": (turned("WEBP"), PIXELS),
    "turned tiff": (turned("TIFF"), PIXELS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_images_of_every_kind_come_out_as_upright_rgb(model, kind):
    content, expected = KINDS[kind]
    assert np.array_equal(feed(model(x=HWC), one(content)).x[0], expected)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 12, 18), PIXELS.transpose(2, 0, 1)),
        ((1, 12, 18), IMAGE.convert("L")),
        ((1, 1, 12, 18), np.asarray(IMAGE.convert("L"))[None]),
        ((1, 12, 18, 4), IMAGE.convert("RGBA")),
        ((1, 216), np.ravel(IMAGE.convert("L"))),
        ((-1, -1, -1, 3), PIXELS),
    ],
)
def test_the_input_decides_channels_and_their_place(model, shape, expected):
    assert np.array_equal(feed(model(x=tensor(shape)), one(encode(PIXELS))).x[0], expected)


def test_the_short_way_through_a_png_equals_pillows(rng):
    content = encode(pixels := rng.integers(0, 256, (200, 150, 3), np.uint8))
    assert content.count(b"IDAT") > 1
    assert np.array_equal(images._decode_plain_png(content, 30_000), pixels)
    small = encode(PIXELS)
    for length in range(0, len(small) - 30, 13):
        with pytest.raises(ValueError, match=r"(?i)truncated|none of PNG"):
            images.decode(small[:length], 1000)


def test_an_image_of_another_size_is_not_resized_unasked(model):
    with pytest.raises(JobRefused, match="is an image of 12x18, but the input takes 6x6; add --resize model"):
        feed(model(x=tensor((1, 6, 6, 3))), one(encode(PIXELS)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"resize": "model"}, IMAGE.resize((6, 4), Image.BILINEAR)),
        ({"resize": "4x6", "resize_method": "area"}, IMAGE.resize((6, 4), Image.BOX)),
        ({"resize": 8, "resize_method": "bicubic", "crop": "model"}, IMAGE.resize((12, 8)).crop((3, 2, 9, 6))),
        ({"crop": [4, 6], "channel_order": "bgr"}, PIXELS[4:8, 6:12, ::-1]),
        ({"crop": "4x6", "mean": "1,2,3", "std": [2, 4, 8]}, (PIXELS[4:8, 6:12] - np.array([1, 2, 3])) / [2, 4, 8]),
    ],
)
def test_steps_apply_to_images_and_to_tensors_in_either_layout(model, keys, expected):
    last, first = model(x=tensor((1, 4, 6, 3))), model(x=tensor((1, 3, 4, 6)))
    planes = pa.FixedShapeTensorArray.from_numpy_ndarray(PIXELS.transpose(2, 0, 1)[None].copy())
    for data, layout in [(one(encode(PIXELS)), {}), (pa.table({"v": planes}), {"layout": "chw"})]:
        fed = feed([last, first], data, **keys, **layout)
        assert np.array_equal(fed.models[0]["x"][0], expected)
        assert np.array_equal(fed.models[1]["x"][0], np.transpose(expected, (2, 0, 1)))


def test_flat_rows_can_be_planes(model):
    assert np.array_equal(
        feed(model(x=HWC), pa.table({"v": lists([PIXELS.transpose(2, 0, 1)])}), layout="chw").x[0], PIXELS
    )


def test_floats_are_resized_as_floats(model):
    fed = feed(model(x=tensor((1, 1, 1, 1))), pa.table({"v": [[[0.1, 0.2], [0.3, 0.4]]]}), resize="1x1")
    assert fed.x.item() == pytest.approx(0.25)


def test_features_have_a_mean_each(model):
    path, table = model(x=tensor((1, 2))), pa.table({"a": [3], "b": [10]})
    assert feed(path, table, mean=[1, 2], std=[2, 4]).x.tolist() == [[1, 2]]
    with pytest.raises(JobRefused, match="--mean has 3 numbers"):
        feed(path, table, mean=[1, 2, 3])


def test_image_steps_leave_a_second_input_alone(model):
    table = pa.table({"image": [encode(PIXELS)], "age": [40]})
    [inputs] = feed(model(x=tensor((1, 6, 6, 3)), age=tensor((1, 1))), table, resize="model", std=255).models
    assert inputs["x"][0].max() <= 1
    assert inputs["age"] == [40]


def test_an_image_is_decoded_once_for_all_models(model, monkeypatch):
    table = one(encode(PIXELS))
    binding = feed([model(x=HWC), {"path": model(x=tensor((1, 4, 4))), "resize": "model"}], table).binding
    calls, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *given, **named: calls.append(1) or decode(*given, **named))
    binding.inputs(table.to_batches()[0])
    assert len(calls) == 1


def test_a_thumbnail_keeps_the_proportions():
    small, size = images.thumbnail(encode(PIXELS), side=9)
    assert (Image.open(io.BytesIO(small)).size, size) == ((9, 6), PIXELS.shape[:2])


def test_a_bad_image_costs_its_row(model):
    good = encode(PIXELS)
    header = b"IHDR" + (100_000).to_bytes(4) * 2 + good[24:29]
    huge = good[:12] + header + zlib.crc32(header).to_bytes(4) + good[33:]
    fed = feed(model(x=HWC), pa.table({"v": [good[:200], None, good, b"text", huge, encode(GREY[:2]), good]}))
    assert len(fed.x) == 2
    expected = {0: "truncated", 1: "is null", 3: "4 bytes are none of PNG", 4: "--max-image-pixels", 5: "image of 2x18"}
    assert fed.errors.keys() == expected.keys()
    assert all(words in fed.errors[row] for row, words in expected.items())


def test_masks_keep_their_palette_indices():
    mask = IMAGE.quantize(4)
    assert np.array_equal(arrays_of(one(encode(mask)).to_batches()[0], "image"), [np.asarray(mask)])


def lengths(text, name):
    return [len(text), len(name) / len(text)]


def halved(pixels):
    pixels //= 2
    return pixels


def test_the_users_function_makes_the_input(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "steps", SimpleNamespace(f=lengths, g=halved))
    fed = feed(model(x=tensor((1, 2))), pa.table({"t": ["ab", "", "abcd"]}), preprocess="steps:f")
    assert fed.x.tolist() == [[2, 0.5], [4, 0.25]]
    assert fed.errors == {1: "steps:f failed on column 't': ZeroDivisionError: division by zero"}
    fed = feed([{"path": model(x=HWC), "preprocess": "steps:g"}, model(x=HWC)], one(encode(PIXELS)))
    assert np.array_equal([inputs["x"][0] for inputs in fed.models], [PIXELS // 2, PIXELS])
    assert np.array_equal(feed(model(x=tensor((1, 12, 18))), one(encode(GREY)), preprocess="steps:g").x[0], GREY // 2)
    with pytest.raises(JobRefused, match="--preprocess takes the place of --std"):
        feed(model(x=HWC), one(encode(PIXELS)), preprocess="steps:g", std=2)
    with pytest.raises(JobRefused, match=r"what steps:g makes of column 'image' has the shape \[12, 18, 3\]"):
        feed(model(x=tensor((1, 2))), one(encode(PIXELS)), preprocess="steps:g")


@pytest.mark.parametrize("keys", [{"std": 0}, {"mean": "a"}, {"mean": "nan"}, {"resize": "big"}, {"crop": 0}])
def test_senseless_steps_are_refused(model, keys):
    with pytest.raises(JobRefused, match=next(iter(keys))):
        feed(model(x=HWC), one(encode(PIXELS)), **keys)
