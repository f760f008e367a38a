import io

import cv2
import numpy as np
import pytest
from PIL import Image

from interpreter.backends.native import host_target
from interpreter.backends.native.targets import TARGETS
from pipeline.data.arrow.images import decode
from pipeline.data.transforms import filters, interpolation
from pipeline.data.transforms.interpolation import resized
from tests.support.builder import Builder
from tests.support.evaluating import Bench, echo
from tests.support.oracle import FLOAT_TOLERANCE, litert_rows

SIZES = [((37, 53), (16, 16)), ((32, 48), (16, 24)), ((9, 7), (20, 31)), ((480, 640), (224, 224)), ((1, 5), (3, 2))]


def picture(size, channels=3):
    return np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("before", "after"), SIZES)
def test_opencvs_bytes(before, after, channels):
    pixels = picture(before, channels)
    expected = cv2.resize(pixels, after[::-1]).reshape(*after, channels)
    np.testing.assert_array_equal(resized(pixels[None], *after, "opencv")[0], expected)


@pytest.mark.parametrize(("before", "after"), SIZES)
def test_opencvs_floats(before, after):
    values = picture(before) / np.float32(255)
    np.testing.assert_allclose(resized(values[None], *after, "opencv")[0], cv2.resize(values, after[::-1]), atol=1e-4)


@pytest.mark.parametrize(("before", "after"), SIZES)
def test_tensorflows_floats(before, after):
    tf = pytest.importorskip("tensorflow")
    ours = resized(picture(before)[None], *after, "tensorflow", whole=False)[0]
    np.testing.assert_array_equal(ours, tf.image.resize(picture(before), after).numpy())


@pytest.mark.parametrize(("before", "after"), SIZES)
def test_litert_resizes_as_tensorflow_does(before, after):
    """Its kernel sums in another order, but is always at hand."""
    b = Builder()
    x, values = b.input((1, *before, 3)), np.float32(picture(before))[None]
    y = b.op("RESIZE_BILINEAR", x, list(after), out=b.tensor((1, *after, 3)), half_pixel_centers=True)
    expected = litert_rows(b.finish(y), [values[None]])[0][0]
    np.testing.assert_allclose(resized(values, *after, "tensorflow"), expected, rtol=0, atol=255 * FLOAT_TOLERANCE)


def test_a_letterbox_keeps_the_aspect_ratio_and_centres(tmp_path):
    bench = Bench(tmp_path)
    bench.run({"a": echo([4, 4, 1])}, {"a": np.full((1, 4, 8, 1), 9, np.float32)}, resize="model", letterbox=114)
    assert np.reshape(bench.table()["output"], (4, 4))[:, 0].tolist() == [114, 9, 9, 114]


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos", "area"])
@pytest.mark.parametrize("target", ["best", "avx2", "portable"])
def test_generated_code_gives_pillows_pixels(method, target, rng, monkeypatch):
    if not (chosen := TARGETS.get(target) or host_target()).runs_here:
        pytest.skip(f"this CPU does not run {target}")
    monkeypatch.setattr(filters, "_target", lambda: chosen)
    resampling = Image.Resampling["BOX" if method == "area" else method.upper()]
    monkeypatch.setattr(interpolation, "_LEAST_VALUES_FOR_GENERATED_CODE", 0)
    corners = [((1, 1), (3, 5)), ((2, 700), (2, 3)), ((50, 60), (50, 20)), ((50, 60), (20, 60)), ((2000, 12), (30, 7))]
    smallest = [((16, 22), (17, 23)), ((17, 23), (16, 22)), ((15, 22), (40, 40)), ((40, 40), (40, 21))]
    sizes = [*SIZES, *corners, *smallest, *rng.integers(4, 200, (150, 2, 2)).tolist()]
    for before, after in sizes:
        pixels = picture(before) // 128 * 255 if before[0] % 2 else picture(before)  # edges make bicubic overshoot
        expected = Image.fromarray(pixels).resize(after[::-1], resampling)
        np.testing.assert_array_equal(resized(pixels[None], *after, method)[0], expected, f"{before} to {after}")
    assert sum(filters.can_filter((*before, 3), *after, method) for before, after in sizes) > len(sizes) / 2


@pytest.mark.parametrize("target", ["best", "portable"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_generated_code_gives_opencvs_bytes_and_numpys_floats(channels, target, rng, monkeypatch):
    monkeypatch.setattr(filters, "_target", lambda: TARGETS.get(target) or host_target())
    for before, after in [((9, 7), (20, 4)), ((1, 1), (3, 5)), *rng.integers(4, 90, (40, 2, 2)).tolist()]:
        pixels = np.stack([picture(before, channels), ~picture(before, channels)])[:, ::-1]
        monkeypatch.setattr(interpolation, "_LEAST_VALUES_FOR_GENERATED_CODE", 10**9)
        on_numpy = [resized(pixels, *after, method, whole=False) for method in ("opencv", "tensorflow")]
        monkeypatch.setattr(interpolation, "_LEAST_VALUES_FOR_GENERATED_CODE", 0)
        for method, expected in zip(("opencv", "tensorflow"), on_numpy):
            np.testing.assert_array_equal(resized(pixels, *after, method, whole=False), expected, strict=True)
        np.testing.assert_array_equal(on_numpy[0][1], np.atleast_3d(cv2.resize(pixels[1], after[::-1])))


def test_the_nearest_pixels_are_pillows(rng):
    for before, after in [*SIZES, *rng.integers(1, 300, (200, 2, 2)).tolist()]:
        expected = Image.fromarray(pixels := picture(before)).resize(after[::-1], Image.Resampling.NEAREST)
        np.testing.assert_array_equal(resized(pixels[None], *after, "nearest")[0], expected, f"{before} to {after}")


@pytest.mark.parametrize("channels", [1, 2, 4, 5])
def test_each_channel_is_resized_as_a_grey_picture(channels):
    pixels = picture((250, 170), channels)
    planes = [Image.fromarray(plane).resize((90, 70), Image.Resampling.BICUBIC) for plane in np.moveaxis(pixels, -1, 0)]
    np.testing.assert_array_equal(resized(pixels[None], 70, 90, "bicubic")[0], np.stack(planes, axis=-1))


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}]
)
def test_a_jpeg_has_pillows_pixels(options):
    for size in ((1, 1), (17, 2), (33, 47), (64, 64)):
        Image.fromarray(picture(size)).save(file := io.BytesIO(), "JPEG", **options)
        np.testing.assert_array_equal(decode(file.getvalue(), 10**6), Image.open(file))
