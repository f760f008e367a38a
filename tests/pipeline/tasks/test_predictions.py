"""Jobs without labels."""

import io
import json
from unittest.mock import ANY

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import pipeline
from tests.support.builder import Builder
from tests.support.detecting import SIDE, as_ssd, blank, png, replay
from tests.support.evaluating import echo
from tests.support.running import call

SCORES = np.float32([[0, 2, 1], [3, 0, 0], [0, 5, 1], [0, 1, 4]])


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names.txt").write_text("cat\n<b>dog\nemu\n")
    return tmp_path / "names.txt"


def flags_of(job):
    return [job["models"][0]["path"], "--data", job["data"], "--out", job["out"], "--workers", 0]


def test_a_classifier_gives_classes_names_and_counts(bench, names, capsys):
    job = bench.job({"m": echo((3,))}, {"m": SCORES})
    status, printed, _ = call(capsys, "run", *flags_of(job), "--top-k", 2, "--labels-file", names)
    results = bench.table()
    assert (status, list(results)) == (0, ["row", "output", "prediction", "prediction_name", "top", "row_digest"])
    assert (results["prediction"], results["prediction_name"]) == ([1, 0, 1, 2], ["<b>dog", "cat", "<b>dog", "emu"])
    assert results["top"][3] == [{"class": 2, "name": "emu", "score": 4}, {"class": 1, "name": "<b>dog", "score": 1}]
    assert bench.summary()["models"][0]["predicted"]["classes"][0] == {"class": 1, "name": "<b>dog", "count": 2}
    assert ["1", "<b>dog", "2", "50.00%"] in [line.split() for line in printed.splitlines()]
    page = (bench.out / "report.html").read_text()
    assert ("&lt;b&gt;dog 5.00" in page, "<b>dog" in page) == (True, False)


def test_predictions_do_not_depend_on_labels(bench, names):
    keys = {"top_k": 2, "labels_file": names}
    bench.run({"m": echo((3,), op="SOFTMAX")}, {"m": SCORES}, **keys)
    without = bench.table()
    del without["row_digest"]  # the label is part of a row's content
    bench.run({"m": echo((3,), op="SOFTMAX")}, {"m": SCORES, "y": [0, 0, 1, 2]}, label="y", **keys)
    assert {key: bench.table()[key] for key in without} == without
    assert bench.table()["correct"] == [False, True, True, True]


def test_an_output_of_unknown_meaning_is_stored_raw_with_the_flag_that_decodes_it(bench):
    [note] = bench.run({"m": echo((3,))}, {"m": SCORES})["notes"]
    assert list(bench.table()) == ["row", "output", "row_digest"]
    assert "--task classification, regression or retrieval would decode them" in note
    bench.run({"m": echo((3,))}, {"m": SCORES}, task="classification")
    assert bench.table()["prediction"] == [1, 0, 1, 2]
    bench.run({"m": echo((3,))}, {"m": SCORES}, task="retrieval")
    assert bench.table()["embedding"][1] == [1, 0, 0]


def test_a_detector_gives_boxes_in_the_pixels_of_the_picture(bench, names):
    boxes = np.float32([[[0.25, 0.5, 0.75, 1.0], [0, 0, 0.5, 0.5]]])
    outputs = as_ssd(boxes, np.float32([[2, 0]]), np.float32([[0.75, 0.125]]))
    keys = {"decoder": "ssd", "labels_file": names, "outputs": ["none"]}
    summary = pipeline.run(replay(bench, {"m": outputs}, {"image": [blank(100, 200)]}, **keys))
    assert bench.table() == {
        "row": [0],
        "row_digest": [ANY],
        "detections": [
            [
                {"box": [50, 50, 150, 100], "score": 0.75, "class": 2, "name": "emu"},
                {"box": [0, 0, 100, 50], "score": 0.125, "class": 0, "name": "cat"},
            ]
        ],
    }
    assert summary["models"][0]["predicted"]["classes"] == [{"class": 2, "name": "emu", "count": 1}]
    assert "emu 0.75" in (bench.out / "report.html").read_text()


@pytest.mark.parametrize("keys", [{"resize": "model"}, {"resize": "model", "letterbox": 0}])
def test_a_segmenter_gives_a_mask_of_the_size_of_the_picture(bench, keys):
    b = Builder()
    model = b.finish(b.op("SOFTMAX", b.input((1, SIDE, SIDE, 3), name="x"), beta=1.0))
    classes = np.zeros((SIDE, 2 * SIDE), np.uint8)
    classes[:, SIDE:] = 2
    pictures = pa.array([png(255 * np.eye(3, dtype=np.uint8)[classes])])
    summary = bench.run({"m": model}, {"image": pictures}, **keys)
    np.testing.assert_array_equal(Image.open(io.BytesIO(bench.table()["mask"][0])), classes)
    assert summary["models"][0]["predicted"]["unit"] == "pixels"


def test_a_dry_run_gives_each_choice_with_its_reason_and_writes_nothing(bench, names, capsys):
    job = bench.job({"m": echo((3,), op="SOFTMAX")}, {"scores": SCORES})
    status, printed, _ = call(capsys, "run", *flags_of(job), "--labels-file", names, "--dry-run", "--json")
    choices = {choice["subject"]: (choice["value"], choice["reason"]) for choice in json.loads(printed)["choices"]}
    assert (status, bench.out.exists()) == (0, False)
    assert choices["task"] == ("classification", "the output 'y' is a softmax")
    assert choices["names of the classes"][1] == "--labels-file"
    assert "'scores'" in choices["input 'x' of m"][0]
    assert all(reason for _, reason in choices.values())
