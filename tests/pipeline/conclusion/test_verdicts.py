"""No broken model passes, and no figure is shown that means nothing."""

import numpy as np
import pytest
from PIL import Image

import pipeline
from interpreter import save
from pipeline import JobRefused
from tests.support.builder import Builder
from tests.support.evaluating import echo


def one_hot(classes, count):
    return np.eye(count, dtype=np.float32)[classes]


def test_a_segmenter_is_judged_by_its_classes_and_not_by_its_pixels(bench):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, (40, 12, 12), p=[0.7, 0.28, 0.01, 0.01])
    # The candidate is blind to the two rare classes, and makes up for it on the common ones.
    baseline = np.where((labels < 2) & (rng.random(labels.shape) < 0.04), 1 - labels, labels)
    found = bench.compare(one_hot(baseline, 4), one_hot(labels * (labels < 2), 4), labels)
    assert found["metrics"]["pixel_accuracy_drop"] < 0
    assert found["verdict"] == "worse"
    assert found["metrics"]["mean_iou_drop_low"] > 0.3
    assert {lost["class"] for lost in found["classes_lost"]} == {2, 3}
    assert "top1_match" not in found["metrics"]


@pytest.mark.parametrize("kind", ["one answer", "random answers"])
def test_nothing_is_concluded_from_a_baseline_at_chance(bench, kind):
    rng = np.random.default_rng(0)
    labels, answers = rng.integers(0, 10, 500), rng.integers(0, 10, 500) * (kind == "random answers")
    columns = {"a": one_hot(answers, 10), "b": one_hot(answers, 10) / 2, "y": labels}
    summary = bench.run({"a": echo([10]), "b": echo([10])}, columns, label="y", require=["top1_drop<=0.01", "top1>0"])
    assert summary["comparisons"][0]["verdict"] == "inconclusive"
    assert [check["met"] for check in summary["requirements"]] == [False, True]
    assert summary["warnings"][0].startswith("a ")
    assert "othing can be concluded" in (bench.out / "summary.md").read_text()


def test_a_weak_model_of_many_classes_is_not_taken_for_chance(bench):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 100, 1000)
    answers = np.where(rng.random(1000) < 0.05, labels, rng.integers(0, 100, 1000))
    assert not bench.run({"a": echo([100])}, {"a": one_hot(answers, 100), "y": labels}, label="y")["warnings"]


def test_nothing_is_concluded_if_every_row_is_bad(bench):
    columns = {"a": one_hot([0, 1, 2], 3), "b": one_hot([0, 1, 2], 3), "y": [7, 8, 9]}
    summary = bench.run({"a": echo([3]), "b": echo([3])}, columns, label="y", max_errors=3, require="lost==0")
    assert summary["comparisons"][0]["verdict"] == "inconclusive"
    assert not summary["requirements"][0]["met"]


def test_no_significant_difference_says_what_loss_is_still_possible(bench):
    labels = np.arange(20) % 4
    found = bench.compare(one_hot(labels, 4), one_hot(np.r_[1, labels[1:]], 4), labels)
    assert found["verdict"] == "no significant difference"
    assert f"up to {100 * found['metrics']['top1_drop_high']:.2f} points" in (bench.out / "summary.md").read_text()


def test_scores_are_compared_with_indices_of_another_size_as_masks(bench):
    classes = np.random.default_rng(0).integers(0, 3, (6, 4, 4))
    larger = classes.repeat(2, axis=1).repeat(2, axis=2)
    models = {"a": echo([4, 4, 3]), "b": echo([8, 8, 3], op="ARG_MAX")}
    summary = bench.run(models, {"a": one_hot(classes, 3), "b": one_hot(larger, 3)})
    assert summary["comparisons"][0]["metrics"]["mean_iou_agreement"] == 1
    assert "mae" not in summary["comparisons"][0]["metrics"]


def masked_folder(folder, mask, finds):
    """Pictures of 8 by 8 with `mask`, and a model that gives class 1 on the first `finds` of its 4 lines."""
    for part, picture in (("images", np.zeros((8, 8, 3), np.uint8)), ("masks", mask)):
        (folder / part).mkdir()
        for name in "ab":
            Image.fromarray(picture).save(folder / part / f"{name}.{'jpg' if part == 'images' else 'png'}")
    b = Builder()
    b.input((1, 4, 4, 3), "uint8", name="image")
    save(b.finish(b.op("ABS", one_hot(np.int64(np.arange(16) < 4 * finds).reshape(1, 4, 4), 2))), folder / "net.circle")
    paths = {"model": "net.circle", "data": "images", "masks": "masks", "out": "out"}
    return {key: folder / name for key, name in paths.items()} | {"label": "label", "resize": "model", "workers": 0}


THREE_LINES = np.uint8(np.arange(64).reshape(8, 8) < 24)


@pytest.mark.parametrize(
    "mask",
    [THREE_LINES, THREE_LINES * 255, THREE_LINES > 0, np.dstack([THREE_LINES * 255] * 3), np.dstack([THREE_LINES] * 3)],
    ids=["numbers", "white", "bits", "white rgb", "numbers in rgb"],
)
def test_masks_of_two_classes_are_read_however_they_are_saved(tmp_path, mask):
    summary = pipeline.run(masked_folder(tmp_path, mask, finds=0) | {"mask_resolution": "label"})
    assert summary["models"][0]["metrics"]["pixel_accuracy"] == 0.625
    assert summary["models"][0]["metrics"]["mean_iou"] == 0.3125


def test_ignoring_the_only_class_of_the_foreground_is_refused(tmp_path):
    with pytest.raises(JobRefused, match="would leave out every pixel of class 1"):
        pipeline.run(masked_folder(tmp_path, THREE_LINES * 255, finds=0) | {"ignore_label": 255})


@pytest.mark.parametrize(("resolution", "accuracy"), [("output", 1), ("label", 7 / 8)])
def test_masks_are_scored_at_the_resolution_asked_for(tmp_path, resolution, accuracy):
    summary = pipeline.run(masked_folder(tmp_path, THREE_LINES, finds=1) | {"mask_resolution": resolution})
    assert summary["models"][0]["metrics"]["pixel_accuracy"] == accuracy
