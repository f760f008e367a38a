"""What a detector's numbers mean is read once, from its metadata, its graph and its first outputs."""

import json
from dataclasses import replace

import numpy as np
import pytest

import pipeline
from pipeline import JobRefused
from tests.support.builder import Builder
from tests.support.detecting import SIDE, blank, replay, replayer
from tests.support.metadata import tensor, with_metadata

BOX = [8.0, 16.0, 40.0, 32.0]
CENTRED = np.array([24.0, 24.0, 32.0, 16.0])
ANCHORS = 84
POINTS = np.c_[np.linspace(10, 38, 17), np.linspace(18, 30, 17), np.ones(17)]


def found(bench, outputs, told=None, module=None, **keys):
    """Each picture's confident detections, for a model with that Ultralytics metadata."""
    module = module or replayer(outputs)
    if told:
        stated = {"author": "Ultralytics", "task": "detect", "names": {0: "a", 1: "b", 2: "c"}} | told
        module = replace(module, attachments={"metadata.json": json.dumps(stated).encode()})
    rows = len(next(iter(outputs.values())))
    job = replay(bench, {"m": outputs}, {"image": [blank()] * rows}, {"m": module}, std=1, **keys)
    job["models"][0]["metadata"] = True
    pipeline.run(job)
    return [[entry for entry in row if entry["score"] > 0.5] for row in bench.table()["detections"]]


def assert_one_box(row, kind=2):
    assert [(entry["box"], entry["class"]) for entry in row] == [(pytest.approx(BOX), kind)]


def listed(box, extra=0, rows=1):
    table = np.zeros((rows, 300, 6 + extra), np.float32)
    table[:, 0, :6] = *box, 0.9, 2
    return table


def test_an_end_to_end_list_with_a_box_that_is_inside_out(bench):
    table = listed(BOX)
    table[0, 299, :5] = 30, 30, 29, 40, 1e-4
    assert_one_box(found(bench, {"y": table}, {"end2end": True})[0])


def test_an_end_to_end_segmenter(bench):
    outputs = {"y": listed(BOX, extra=32), "prototypes": np.zeros((1, 32, 4, 4))}
    assert_one_box(found(bench, outputs, {"task": "segment", "end2end": True})[0])


@pytest.mark.parametrize("told", [{"head": "RTDETRDecoder", "end2end": False}, {"description": "Ultralytics rtdetr-l"}])
def test_rt_detr_lists_centres_or_gives_a_score_for_each_class(bench, told):
    assert_one_box(found(bench, {"y": listed(CENTRED / SIDE)}, told)[0])
    queries = np.zeros((1, 300, 7))
    queries[0, 5] = *CENTRED / SIDE, 0, 0, 0.9
    assert_one_box(found(bench, {"y": queries}, told)[0])


def test_listed_centres_without_metadata_are_refused_with_the_decoder_that_fits(bench):
    outputs = {"y": listed(CENTRED / SIDE)}
    with pytest.raises(JobRefused, match="it is an rtdetr"):
        found(bench, outputs, decoder="yolov8")
    assert_one_box(found(bench, outputs, decoder="rtdetr")[0])


def test_the_units_are_the_models_and_not_each_pictures(bench):
    """The second picture's only box is so near the corner that its pixels could pass for fractions."""
    table = listed(BOX, rows=3)
    table[0] = 0
    table[2, 0, :4] = 0, 0, 1, 2
    nothing, usual, tiny = found(bench, {"y": table}, {"args": {"nms": True}})
    assert (nothing, usual[0]["box"], tiny[0]["box"]) == ([], BOX, [0, 0, 1, 2])


def test_units_that_nothing_tells_are_refused(bench):
    with pytest.raises(JobRefused, match="may be in pixels or in fractions"):
        found(bench, {"y": np.zeros((2, 300, 6))}, decoder="yolov8")


@pytest.mark.parametrize("point_unit", [1, SIDE])
@pytest.mark.parametrize("values", [2, 3])
def test_a_poses_box_and_points_each_have_their_unit(bench, point_unit, values):
    table = np.zeros((1, 5 + 17 * values, ANCHORS))
    table[0, :, 3] = *CENTRED / SIDE, 0.9, *(POINTS / [point_unit, point_unit, 1])[:, :values].ravel()
    told = {"task": "pose", "names": {0: "person"}, "kpt_shape": [17, values]}
    ((pose,),) = found(bench, {"y": table}, told)
    assert np.array(pose["keypoints"]) == pytest.approx(POINTS)
    assert_one_box(found(bench, {"y": table}, told, task="detection")[0], kind=0)


def test_without_metadata_the_graph_tells_the_scores_from_the_points(bench):
    parts = {
        "boxes": np.zeros((1, 4, ANCHORS)),
        "scores": np.zeros((1, 1, ANCHORS)),
        "points": np.ones((1, 51, ANCHORS)),
    }
    parts["boxes"][0, :, 0], parts["scores"][0, 0, 0] = CENTRED, 0.9
    b = Builder()
    b.input((1, SIDE, SIDE, 3), "uint8", name="image")
    given = [b.input((1, *rows.shape[1:]), name=f"given_{name}") for name, rows in parts.items()]
    module = b.finish(b.op("CONCATENATION", *given, out=b.tensor((1, 56, ANCHORS)), axis=1))
    assert_one_box(found(bench, parts, module=module, decoder="yolov8")[0], kind=0)


def test_an_output_that_only_has_yolos_shape_is_stored_raw(bench):
    outputs = {"y": np.random.default_rng(0).normal(size=(2, 3 * ANCHORS, 9))}
    summary = pipeline.run(replay(bench, {"m": outputs}, {"image": [blank()] * 2}))
    assert "task" not in summary and "detections" not in bench.table()


def test_mediapipes_anchors_are_read_from_the_metadata(bench):
    f = np.float32
    anchors = [{0: f(x), 1: f(0.25), 2: f(0.25), 3: f(0.5)} for x in (0.25, 0.3, 0.75)]
    rule = {0: np.int32(3), 1: np.int32(3), 2: np.int32(4), 6: f(10), 7: f(10), 8: f(5), 9: f(5)}
    rule |= {10: np.uint8(1), 11: np.uint8(1)}
    offsets, logits = np.zeros((1, 3, 4)), np.full((1, 3, 3), -9.0)
    offsets[0, 0] = 2.5, 5, 5 * np.log(0.5), 5 * np.log(2)  # y, x, height, width
    offsets[0, 1] = 2.5, 3, 5 * np.log(0.5), 5 * np.log(2)  # the same place, in another class and with a lower score
    logits[0, 0, 2], logits[0, 1, 1] = 3, 2
    outputs = {"scores": logits, "boxes": offsets}
    stated = {1: {0: {0: anchors}}, 2: rule}
    module = with_metadata(replayer(outputs), outputs=[tensor("score"), tensor("location")], anchors=stated)
    (row,) = found(bench, outputs, module=module)
    assert_one_box(row)
    assert row[0]["score"] == pytest.approx(1 / (1 + np.exp(-3)))
