"""Non-maximum suppression, alone and at the end of a detector."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, RowError
from tests.support.examples.custom import DETECTOR_OPTIONS, custom
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, run
from tests.support.shared import SHARED, needs_shared
from tests.support.tensors import ROWS, Fed, fed, generators, one_node


@given(generators(), st.integers(0, 40), st.integers(0, 30), st.sampled_from([None, 0.0, 0.5]), st.booleans())
def test_non_max_suppression(rng, count, limit, sigma, coarse):
    """Coarse values give tied scores, empty boxes, and overlaps right on the threshold."""
    boxes, scores = rng.random((ROWS, count, 4), np.float32), rng.random((ROWS, count), np.float32) - 0.2
    if coarse:
        boxes, scores = np.round(boxes * 8) / 8, np.round(scores * 4) / 4
    thresholds = Fed(rng.choice(np.float32([0.1, 0.25, 0.5, 1]), ROWS)), Fed(np.float32([-np.inf, 0, 0.25]))
    if sigma is None:
        op, rest, out = "NON_MAX_SUPPRESSION_V4", [], ["int32", "int32"]
    else:
        op, rest, out = "NON_MAX_SUPPRESSION_V5", [sigma], ["int32", "float32", "int32"]
    assert_matches_litert(*one_node(op, Fed(boxes), Fed(scores), limit, *thresholds, *rest, out=out))


def test_a_negative_sigma_fails_its_row(rng):
    operands = fed(rng, (2, 4)), fed(rng, (2,)), 2, 0.5, 0.0, Fed(np.float32([0, 1, -1]))
    with pytest.raises(RowError, match=r"row 2: .* sigma is negative"):
        run(*one_node("NON_MAX_SUPPRESSION_V5", *operands, out=["int32", "float32", "int32"]))


def detector(*operands, **changes):
    options = custom("TFLite_Detection_PostProcess", **DETECTOR_OPTIONS | changes)
    return one_node("CUSTOM", *operands, out=["float32"] * 4, **options)


def assert_detections_match(model, inputs, per_detection=1, written=1):
    """LiteRT leaves the slots that it does not use as it finds them, so of those only our zeros are checked."""
    *want, counts = litert_rows(model, inputs)
    for output in want:
        for row, count in zip(output, counts):
            slots = np.arange(row.shape[1])
            row[:, (slots // per_detection >= count) | (slots % per_detection >= written)] = 0
    assert_same_outputs(run(model, inputs), [*want, counts], tolerance=0)


@given(generators(), st.integers(1, 9), st.integers(1, 4), st.booleans(), st.booleans(), st.booleans())
@example(np.random.default_rng(457), 4, 1, False, True, False)  # a row runs dry, with its classes full, before others
def test_detection_postprocess(rng, classes, per_detection, background, regular, quantized):
    count = int(rng.integers(1, 40))
    encodings = rng.integers(256, size=(ROWS, 1, count, rng.choice([4, 6])), dtype=np.uint8)
    scores = rng.integers(6, size=(ROWS, 1, count, classes + background), dtype=np.uint8)  # ties everywhere
    anchors = rng.integers(0, 256, (ROWS, count, 4), np.uint8)
    coded = [(encodings, 0.03, 128), (scores, 0.125, 0), (anchors, 0.004, 0)]
    operands = [
        Fed(codes, scale=scale, zero_point=zero) if quantized else Fed((np.float32(codes) - zero) * scale)
        for codes, scale, zero in coded
    ]
    module, inputs = detector(
        *operands,
        num_classes=classes,
        max_detections=int(rng.integers(1, 25)),
        max_classes_per_detection=per_detection,
        detections_per_class=int(rng.integers(1, 6)),
        use_regular_nms=regular,
    )
    assert_detections_match(module, inputs, *((1, 1) if regular else (per_detection, min(per_detection, classes))))


_ANCHORS = np.float32([[0.5, x, 1, 1] for x in (0.5, 0.6, 10.5, 20.5)])  # the first two overlap
_STILL = np.zeros((1, 4, 4), np.float32)


@pytest.mark.parametrize("regular", [False, True])
def test_rows_with_no_one_and_three_objects(regular):
    scores = np.zeros((3, 1, 4, 4), np.float32)
    scores[0, 0, :, 0] = 1
    scores[1, 0, :2, 2] = 0.7, 0.9
    scores[2, 0, [0, 2, 3], [1, 3, 1]] = 0.6, 0.8, 0.7
    module, inputs = detector(_STILL, Fed(scores), _ANCHORS, use_regular_nms=regular)
    boxes, classes, found, counts = run(module, inputs)
    assert counts.tolist() == [[0], [1], [3]]
    assert classes[:, 0].tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [2, 0, 0, 0]]
    np.testing.assert_allclose(found[:, 0], [[0, 0, 0, 0], [0.9, 0, 0, 0], [0.8, 0.7, 0.6, 0]])
    assert boxes[2, 0].tolist() == [[0, 10, 1, 11], [0, 20, 1, 21], [0, 0, 1, 1], [0, 0, 0, 0]]
    assert_detections_match(module, inputs)


def test_a_box_of_negative_size_fails_its_row():
    with pytest.raises(RowError, match=r"row 1: .* negative size"):
        run(*detector(_STILL, _STILL, Fed([_ANCHORS, -_ANCHORS])))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"num_classes": 2}, "4 scores a box for 2 classes"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold must be above 0"),
        ({"max_detections": -1}, "must be positive"),
        ({"max_detections": 2**40}, "over the limit"),
        ({"max_detections": "ten"}, "'max_detections' must be of type int"),
        ({"y_scale": None}, "'y_scale' is missing"),
    ],
)
def test_bad_options_are_refused(changes, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(detector(_STILL, Fed([_STILL]), _ANCHORS, **changes)[0], "numpy", "none")


def test_damaged_options_are_a_model_error():
    module, inputs = detector(_STILL, Fed([_STILL]), _ANCHORS)
    (node,) = module.graphs[0]
    sound, refusals = node.options["data"], 0
    for at in range(len(sound)):
        node.options["data"] = sound[:at]
        with pytest.raises(ModelError):
            run(module, inputs)
        node.options["data"] = sound[:at] + b"\xff" + sound[at + 1 :]
        try:
            Interpreter(module, "numpy", "none")
        except ModelError:
            refusals += 1
    assert refusals > len(sound) / 2  # the rest merely changed a number


@needs_shared
def test_a_real_quantized_detector(rng):
    images = rng.integers(256, size=(2, 1, 6, 6, 3), dtype=np.uint8).repeat(50, 2).repeat(50, 3)
    assert_detections_match(SHARED / "models" / "ssd_mobilenet_v1_coco_uint8.tflite", [images])
