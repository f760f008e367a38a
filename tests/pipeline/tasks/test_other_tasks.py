import io

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics as sk

from pipeline import JobFailed, JobRefused
from pipeline.job.plugins import Plugins
from tests.support.evaluating import echo


@pytest.mark.parametrize(("targets", "mean"), [(1, 0), (3, 0), (1, 1e9)])
def test_regression_matches_scikit_learn(bench, rng, targets, mean):
    labels = mean + rng.normal(size=(200, targets)) * np.arange(1, targets + 1)
    outputs = labels + rng.normal(0, 0.5, labels.shape)
    found = bench.measure(outputs, labels if targets > 1 else labels[:, 0], shard_rows=70)
    assert found["mae"] == pytest.approx(sk.mean_absolute_error(labels, outputs))
    assert found["rmse"] == pytest.approx(sk.mean_squared_error(labels, outputs) ** 0.5)
    assert found["r2"] == pytest.approx(sk.r2_score(labels, outputs))


def test_whole_amounts_against_one_linear_unit_are_a_regression(bench):
    assert bench.measure(np.array([[50.0], [71], [65]]), [52, 71, 64])["mae"] == 1


def test_a_large_output_is_one_target(bench, rng):
    labels = rng.normal(size=(20, 9, 9))
    outputs = (labels + rng.normal(0, 0.5, labels.shape)).astype(np.float32)
    assert bench.measure(outputs, labels.reshape(20, 81))["r2"] == pytest.approx(
        sk.r2_score(labels.ravel(), outputs.ravel())
    )


def test_regressors_are_compared_row_by_row(bench, rng):
    labels = rng.normal(size=(100, 1))
    a, b = (labels + rng.normal(0, noise, labels.shape) for noise in (0.2, 0.5))
    comparison = bench.compare(a, b, labels, require=["label.mae<0.3", "a.label.mae<0.3"])
    expected = stats.ttest_rel(abs(b - labels)[:, 0], abs(a - labels)[:, 0]).confidence_interval()
    assert comparison["verdict"] == "worse"
    assert [comparison["metrics"][f"mae_rise_{end}"] for end in ("low", "high")] == pytest.approx(list(expected))
    assert [(check["model"], check["met"]) for check in bench.summary()["requirements"]] == [("b", False), ("a", True)]


def test_a_regression_label_must_be_finite(bench):
    with pytest.raises(JobFailed, match=r"row 1 .*NaN or infinite"):
        bench.measure(np.ones((3, 1), np.float32), [0.5, np.inf, 2.5])


def png_of(image):
    sink = io.BytesIO()
    image.save(sink, "PNG")
    return sink.getvalue()


def png(mask):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(list(range(256)) * 3)
    return png_of(image)


@pytest.mark.parametrize("form", ["scores", "classes first", "classes", "flat masks", "palette images"])
def test_segmentation_matches_scikit_learn(bench, rng, form):
    masks = rng.integers(0, 4, (20, 5, 6))
    scores = (rng.normal(size=(20, 5, 6, 4)) + np.eye(4)[masks]).astype(np.float32)
    masks[rng.random(masks.shape) < 0.1] = masks[3] = 255
    outputs = np.moveaxis(scores, -1, 1) if form == "classes first" else scores
    labels = {"flat masks": masks.reshape(20, 30), "palette images": list(map(png, masks))}.get(form, masks)
    found = bench.measure(outputs, labels, "ARG_MAX" if form == "classes" else None, ignore_label=255, shard_rows=7)
    truth, predictions = masks[masks != 255], scores.argmax(axis=-1)[masks != 255]
    assert found["pixel_accuracy"] == sk.accuracy_score(truth, predictions)
    assert found["mean_iou"] == pytest.approx(sk.jaccard_score(truth, predictions, average="macro"))
    assert bench.table()["pixel_accuracy"][3] is None


def test_segmentation_by_a_sigmoid_and_against_one_hot_masks(bench, rng):
    masks, scores = rng.integers(0, 2, (6, 4, 5)), rng.normal(size=(6, 4, 5, 2)).astype(np.float32)
    assert bench.measure(scores[..., :1], masks, "LOGISTIC")["pixel_accuracy"] == np.mean((scores[..., 0] > 0) == masks)
    assert bench.measure(scores, np.eye(2)[masks])["pixel_accuracy"] == np.mean(scores.argmax(axis=-1) == masks)


@pytest.mark.parametrize("geometry", [{"resize": "model"}, {"resize": "4", "crop": "model"}])
def test_masks_of_their_photos_size_follow_them(bench, rng, geometry):
    masks = [np.kron(rng.integers(0, 3, (4, 4 + 2 * wide)), np.ones((3, 3), int)) for wide in (0, 1, 2)]
    photos = [png_of(Image.fromarray((255 * np.eye(3)[mask]).astype(np.uint8))) for mask in masks]
    columns = {"a": photos, "y": list(map(png, masks))}
    summary = bench.run({"a": echo([4, 4, 3])}, columns, label="y", resize_method="nearest", **geometry)
    assert summary["models"][0]["metrics"]["mean_iou"] == 1


def test_masks_that_do_not_fit_say_what_to_do(bench):
    scores = np.zeros((2, 4, 5, 3), np.float32)
    with pytest.raises(JobFailed, match="--ignore-label 255"):
        bench.measure(scores, np.full((2, 4, 5), 255))
    with pytest.raises(JobRefused, match="at their pictures' size or at the output's"):
        bench.measure(scores, np.zeros((2, 8, 10), int))


@pytest.fixture
def metrics_file(bench):
    (bench.folder / "mine.py").write_text(
        "def own_score(output, label):\n    score = float(output[label])\n    output[:] = 0\n    return score\n"
        "def scaled(output, label):\n    return output.sum() / label['by']\n"
        "def top1(output, label):\n    return 0\n"
    )
    yield f"{bench.folder / 'mine.py'}:"
    Plugins().load()


def test_a_users_metric_is_averaged_compared_and_gated(bench, rng, metrics_file):
    a, labels = rng.random((40, 3)), rng.integers(0, 3, 40)
    comparison = bench.compare(a, a / 2, labels, metric=[metrics_file + "own_score"], require=["own_score_drop<0.01"])
    expected, summary = a[np.arange(40), labels], bench.summary()
    assert summary["models"][0]["metrics"]["own_score"] == pytest.approx(expected.mean())
    assert comparison["metrics"]["own_score_drop"] == pytest.approx(expected.mean() / 2)
    assert not summary["requirements"][0]["met"]
    assert (bench.table()["metric_own_score"], bench.table()["output"]) == (expected.tolist(), a.tolist())


def test_a_users_metric_takes_labels_of_any_kind_and_may_fail_a_row(bench, metrics_file):
    columns = {"a": np.ones((3, 2), np.float32), "y": [{"by": 1}, {"by": None}, {"by": 4}]}
    summary = bench.run({"a": echo([2])}, columns, label="y", metric=[metrics_file + "scaled"], max_errors=1)
    assert summary["models"][0]["metrics"]["scaled"] == 1.25
    assert "scaled did not give a number: TypeError" in bench.table("errors")["reason"][0]


def test_a_users_metric_cannot_replace_one_of_ours(bench, metrics_file):
    with pytest.raises(JobRefused, match="has a metric top1 already"):
        bench.measure(np.eye(2, dtype=np.float32), [0, 1], metric=[metrics_file + "top1"])
