import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from pipeline import JobFailed, JobRefused
from tests.support.builder import Builder
from tests.support.evaluating import echo


def photographs(count=6, side=24, channels=3):
    noise = np.random.default_rng(0).normal(size=(count, side, side, channels))
    return np.clip(128 + 300 * gaussian_filter(noise, (0, 1.5, 1.5, 0)), 0, 255).astype(np.uint8)


def files(pictures):
    def png(pixels):
        Image.fromarray(pixels.squeeze()).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    return pa.array(map(png, pictures), pa.binary())


def doubling(channels=3, channels_first=False, gain=1.0):
    """Super-resolution by repeating each pixel."""
    b = Builder()
    x = b.op("MUL", b.input((1, 12, 12, channels), name="x"), gain)
    y = b.op("RESIZE_NEAREST_NEIGHBOR", x, [24, 24], out=b.tensor((1, 24, 24, channels)))
    return b.finish(b.op("TRANSPOSE", y, [0, 3, 1, 2], out=b.tensor((1, channels, 24, 24))) if channels_first else y)


def oracle(labels, outputs, **keys):
    psnr = [peak_signal_noise_ratio(a, b, **keys) for a, b in zip(labels, outputs)]
    return psnr, [structural_similarity(a, b, channel_axis=-1, **keys) for a, b in zip(labels, outputs)]


def small_and_doubled(large):
    small = large[:, ::2, ::2]
    return small, small.repeat(2, axis=1).repeat(2, axis=2)


@pytest.mark.parametrize(
    ("channels", "channels_first", "keys"),
    [
        (3, False, {}),
        (3, True, {"std": 255}),
        (3, False, {"mean": "120,115,100", "std": "58,57,60", "channel_order": "bgr"}),
        (1, False, {"mean": 127.5, "std": 127.5}),
    ],
)
def test_super_resolution_is_recognized_and_scored_as_by_scikit_image(bench, channels, channels_first, keys):
    large = photographs(channels=channels)
    small, doubled = small_and_doubled(large)
    model = doubling(channels, channels_first)
    summary = bench.run({"m": model}, {"m": files(small), "y": files(large)}, label="y", **keys)
    psnr, ssim = oracle(large, doubled)
    results = bench.table()
    assert (results["psnr"], results["ssim"]) == (pytest.approx(psnr, abs=1e-9), pytest.approx(ssim, abs=1e-9))
    metrics = summary["models"][0]["metrics"]
    assert (summary["task"]["name"], summary["doubts"]) == ("image", {})
    assert (metrics["psnr"], metrics["ssim"]) == pytest.approx((np.mean(psnr), np.mean(ssim)))
    np.testing.assert_array_equal(Image.open(io.BytesIO(results["prediction"][0])), doubled[0].squeeze())


@pytest.mark.parametrize(("low", "span"), [(0, 1), (-1, 2), (0, 255)])
def test_labels_of_floats_keep_their_range(bench, low, span):
    large = (photographs() / 255 * span + low).astype(np.float32)
    small, doubled = small_and_doubled(large)
    bench.run({"m": doubling()}, {"m": small, "y": large}, label="y", task="image")
    psnr, ssim = oracle(large.astype(float), doubled.astype(float), data_range=span)
    results = bench.table()
    assert (results["psnr"], results["ssim"]) == (pytest.approx(psnr), pytest.approx(ssim))
    shown = np.asarray(Image.open(io.BytesIO(results["prediction"][0])))
    np.testing.assert_array_equal(shown, small_and_doubled(photographs())[1][0])


def test_pixels_that_are_the_codes_of_the_input_are_those_of_the_output(bench):
    pictures = files(photographs())
    model = echo((24, 24, 3), "uint8", scale=1 / 128, zero_point=128)
    summary = bench.run({"m": model}, {"m": pictures, "y": pictures}, label="y")
    assert (summary["models"][0]["metrics"]["psnr"], summary["models"][0]["metrics"]["ssim"]) == (100, 1)


def test_a_darker_candidate_is_worse_and_the_report_shows_its_pictures(bench):
    large = photographs()
    models = {"good": doubling(), "dark": doubling(gain=0.9)}
    columns = {"x": files(small_and_doubled(large)[0]), "y": files(large)}
    summary = bench.run(models, columns, label="y", require=["psnr_drop<=0.1"])
    assert (summary["comparisons"][0]["verdict"], summary["requirements"][0]["met"]) == ("worse", False)
    assert "Rows that lost most" in (bench.out / "report.html").read_text()


def test_a_picture_on_another_scale_is_in_doubt(bench):
    large = photographs()
    columns = {"m": files(small_and_doubled(large)[0]), "y": files(large)}
    assert "check --mean and --std" in bench.run({"m": doubling(gain=1 / 255)}, columns, label="y")["doubts"]["m"]


def test_without_labels_it_writes_the_pictures(bench):
    small, doubled = small_and_doubled(photographs())
    assert "image" in bench.run({"m": doubling()}, {"m": files(small)})["notes"][0]
    bench.run({"m": doubling()}, {"m": files(small)}, task="image")
    np.testing.assert_array_equal(Image.open(io.BytesIO(bench.table()["prediction"][2])), doubled[2])
    assert "data:image/png" in (bench.out / "report.html").read_text()


def test_what_is_no_picture_or_has_another_size_is_named(bench):
    small = files(small_and_doubled(photographs())[0])
    with pytest.raises(JobFailed, match="the label is 12x12 and the output 24x24"):
        bench.run({"m": doubling()}, {"m": small, "y": small}, label="y", task="image")
    with pytest.raises(JobRefused, match="no picture's"):
        bench.run({"m": echo((5,))}, {"m": np.ones((2, 5), "f4")}, task="image")


def test_without_labels_the_baseline_is_the_truth_in_any_layout(bench):
    small, doubled = small_and_doubled(photographs())
    models = {"a": doubling(channels_first=True), "b": doubling(gain=0.5)}
    [judged] = bench.run(models, {"x": files(small)}, task="image")["comparisons"]
    psnr, _ = oracle(doubled, np.rint(doubled / 2).astype(np.uint8))
    assert judged["metrics"]["psnr_agreement"] == pytest.approx(np.mean(psnr))
