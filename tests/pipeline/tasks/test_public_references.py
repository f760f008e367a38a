"""Figures that LiteRT's reference kernels, Pillow and pycocotools give for public models on pictures of COCO."""

import numpy as np
import pytest

import pipeline
from interpreter import load
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared

MASKS = {"data": "images", "masks": "masks", "ignore_label": 255}
CASES = {
    "ssd_mobilenet_v1_coco_uint8": ({"data": "instances.json"}, {"ap": 0.1363, "ap50": 0.2350}),
    "movenet_lightning_int8": ({"data": "person_keypoints.json", "letterbox": 0}, {"ap": 0.0624}),
    "deeplabv3_dm05_pascal_uint8": (MASKS, {"mean_iou": 0.4477, "pixel_accuracy": 0.9365}),
    "deeplabv3_257_f32": (MASKS, {"mean_iou": 0.2569, "pixel_accuracy": 0.9270}),
}


def run(tmp_path, models, keys):
    paths = {key: SHARED / "datasets/coco_open" / keys[key] for key in ("data", "masks") if key in keys}
    fixed = {"label": "label", "resize": "model", "outputs": "none", "workers": 0, "out": tmp_path}
    return pipeline.run({"models": models, **keys, **paths, **fixed})


@pytest.mark.parametrize("name", CASES)
def test_the_reference_figures_are_met(tmp_path, name):
    keys, expected = CASES[name]
    metrics = run(tmp_path, [SHARED / f"models/{name}.tflite"], keys | {"target": "litert-reference"})["models"][0][
        "metrics"
    ]
    assert {key: round(metrics[key], 4) for key in expected} == expected


def test_a_segmenter_that_sees_only_people_is_worse(tmp_path):
    blind = load(path := SHARED / "models/deeplabv3_257_f32.tflite")
    bias = [node for node in blind.graphs[0] if node.op == "CONV_2D"][-1].inputs[2]
    bias.data = np.where(np.isin(np.arange(21), (0, 15)), bias.data, np.float32(-1000))
    (comparison,) = run(tmp_path, [path, blind], MASKS)["comparisons"]
    assert comparison["verdict"] == "worse"
    assert "person" not in [lost["name"] for lost in comparison["classes_lost"]]
