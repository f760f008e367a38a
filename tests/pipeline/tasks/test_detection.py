import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import pipeline
from interpreter import load, save
from pipeline import JobRefused
from pipeline.runners.metadata import metadata_of
from tests.support.builder import Builder
from tests.support.detecting import SIDE, as_ssd, blank, pycocotools, replay, replayer
from tests.support.metadata import boxes as box_role
from tests.support.metadata import image, tensor, with_metadata


def random_case(seed, rows=24, found=130):
    """Boxes lie on a coarse grid and scores are few, so both tie; a fifth of the objects are crowds."""
    rng = np.random.default_rng(seed)

    def on_grid(*shape):
        corners = rng.integers(0, 5, (*shape, 2))
        return np.concatenate([corners, corners + rng.integers(1, 5, (*shape, 2))], -1) / 8

    sizes, boxes, objects = rng.choice([64, 128, 256], (rows, 2)), on_grid(rows, found), []
    classes = rng.choice(4, (rows, found), p=[0.85, 0.05, 0.05, 0.05])
    for row, (height, width) in enumerate(sizes):
        labelled = on_grid(count := rng.integers(0, 9))
        kinds = rng.integers(0, 3, count)
        boxes[row, :count], classes[row, :count] = labelled + rng.integers(0, 2, (count, 4)) / 64, kinds
        labelled = np.hstack([labelled[:, :2], labelled[:, 2:] - labelled[:, :2]]) * [width, height, width, height]
        areas, crowds = labelled[:, 2] * labelled[:, 3] * rng.choice([0.5, 1], count), rng.random(count) < 0.2
        objects.append(
            {"bbox": labelled.tolist(), "category": kinds.tolist(), "area": areas.tolist(), "iscrowd": crowds.tolist()}
        )
    scores = rng.integers(1, 8, (rows, found)) / 16 + (np.arange(found) < 6) * rng.integers(0, 3, (rows, found)) / 4
    return sizes, objects, boxes, classes, scores


def annotations(objects):
    return [
        {"image_id": row, "category_id": labelled.pop("category"), **labelled}
        for row, cell in enumerate(objects)
        for labelled in (dict(zip(cell, values)) for values in zip(*cell.values()))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_is_pycocotools_with_ties_and_crowds(bench, seed, monkeypatch):
    monkeypatch.setattr("pipeline.predictors.objects.coco_results._ROWS_AT_ONCE", 3)
    sizes, objects, boxes, classes, scores = random_case(seed)
    columns = {"image": [blank(*size) for size in sizes], "y": objects}
    keys = {"label": "y", "decoder": "ssd", "box_format": "coco", "shard_rows": 5 + seed}
    summary = pipeline.run(replay(bench, {"a": as_ssd(boxes, classes, scores)}, columns, **keys))
    sized = np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1) * np.tile(sizes[:, None, ::-1], 2)
    found = [
        {"image_id": row, "category_id": int(classes[row, at]), "bbox": sized[row, at].tolist(), "score": score}
        for (row, at), score in np.ndenumerate(scores)
    ]
    for results in (found, json.loads((bench.out / "detections.json").read_text())):
        expected = pycocotools(annotations(objects), results, range(len(sizes)))
        assert {key: summary["models"][0]["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert 0.02 < expected["ap"] < 0.9


def test_keypoint_precision_is_pycocotools(bench):
    rng, rows = np.random.default_rng(0), 30
    points = rng.random((rows, 6, 17, 2)) * rng.uniform(0.1, 0.5, (rows, 6, 1, 1)) + rng.random((rows, 6, 1, 2)) / 2
    objects = []
    for pose in points * 256:
        pose = pose[: rng.integers(0, 5)]
        seen = rng.integers(0, 3, (len(pose), 17, 1)) * (rng.random((len(pose), 1, 1)) < 0.8)
        low, size = pose.min(axis=1), np.ptp(pose, axis=1)
        objects.append(
            {
                "bbox": np.hstack([low, size]).tolist(),
                "category": [0] * len(pose),
                "area": size.prod(axis=1).tolist(),
                "iscrowd": (rng.random(len(pose)) < 0.1).tolist(),
                "keypoints": np.dstack([pose * (seen > 0), seen]).reshape(-1, 51).tolist(),
            }
        )
    guessed = np.float32(points + rng.normal(0, 0.012, points.shape))
    table = np.zeros((rows, 6, 56), np.float32)
    table[..., :51] = np.concatenate([guessed[..., ::-1], np.ones((rows, 6, 17, 1))], -1).reshape(rows, 6, 51)
    table[..., 55] = rng.integers(1, 9, (rows, 6)) / 8
    columns = {"image": [blank(256, 256)] * rows, "y": objects}
    summary = pipeline.run(replay(bench, {"a": {"poses": table}}, columns, label="y", box_format="coco"))
    found = [
        {"image_id": row, "category_id": 0, "score": float(score)}
        | {"keypoints": np.c_[guessed[row, at] * 256.0, np.ones(17)].ravel().tolist()}
        for (row, at), score in np.ndenumerate(table[..., 55])
    ]
    truth = [
        annotation | {"num_keypoints": np.count_nonzero(annotation["keypoints"][2::3])}
        for annotation in annotations(objects)
    ]
    expected = pycocotools(truth, found, range(rows), "keypoints")
    assert summary["task"]["name"] == "keypoints"
    assert {key: summary["models"][0]["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert 0.05 < expected["ap"] < 0.9


def test_a_planted_loss_is_worse_for_any_sharding_and_its_class_is_named(bench):
    sizes, objects, boxes, classes, scores = random_case(0, rows=60, found=8)
    models = {"a": as_ssd(boxes, classes, scores), "b": as_ssd(boxes, np.where(classes == 1, 3, classes), scores)}
    columns, keys = {"image": [blank(*size) for size in sizes], "y": objects}, {"decoder": "ssd", "box_format": "coco"}
    first, second = (
        pipeline.run(replay(bench, models, columns, label="y", shard_rows=rows, **keys))["comparisons"]
        for rows in (7, 60)
    )
    assert first == second
    assert first[0]["verdict"] == "worse"
    assert [lost["class"] for lost in first[0]["classes_lost"]] == [1]
    assert not {"top1_match", "mae", "cosine"} & {key for comparison in first for key in comparison["metrics"]}
    assert (bench.out / "detections_b.json").exists()


def test_without_labels_detections_are_held_against_the_baselines(bench):
    boxes = np.tile([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]], (12, 1, 1))
    classes, scores = np.tile([0, 1], (12, 1)), np.full((12, 2), 0.9)
    models = {
        "a": as_ssd(boxes, classes, scores),
        "swapped": as_ssd(boxes[:, ::-1], classes[:, ::-1], scores),
        "half": as_ssd(boxes, classes * 2, scores),
    }
    summary = pipeline.run(replay(bench, models, {"image": [blank()] * 12}, decoder="ssd"))
    agreement = {
        comparison["candidate"]: value
        for comparison in summary["comparisons"]
        if (value := comparison["metrics"].get("ap_agreement"))
    }
    assert agreement == pytest.approx({"swapped": 1, "half": 0.5})


WANTED = np.array([[20, 10, 60, 40], [100, 30, 20, 30]], float)
"""Left, top, width and height in a picture of 64 by 128, which a letterbox halves and moves down by 16."""
CENTRED = np.hstack([(WANTED[:, :2] + WANTED[:, 2:] / 2) / 2 + [0, 16], WANTED[:, 2:] / 2])
CORNERS = np.hstack([CENTRED[:, :2] - CENTRED[:, 2:] / 2, CENTRED[:, :2] + CENTRED[:, 2:] / 2])


def detections(bench, outputs, module=None, **keys):
    models, modules = {"a": {name: rows[None] for name, rows in outputs.items()}}, module and {"a": module}
    pipeline.run(replay(bench, models, {"image": [blank(64, 128)]}, modules, letterbox=0, **keys))
    found = json.loads((bench.out / "detections.json").read_text())
    return [detection["category_id"] for detection in found], np.array([detection["bbox"] for detection in found])


def yolo_table(version, scale):
    """The two objects, a weaker double of the first, and nothing in all other anchors."""
    table = np.zeros((84 * (3 if version == 5 else 1), 14 + (version == 5)))
    table[[5, 40, 6], :4] = np.vstack([CENTRED, CENTRED[0] + [1, 0, 0, 0]]) / scale
    table[[5, 40, 6], [-10 + 7, -10 + 2, -10 + 7]] = 0.9, 0.8, 0.7
    table[:, 4] += version == 5
    return table


@pytest.mark.parametrize("scale", [1, SIDE], ids=["pixels", "fractions"])
@pytest.mark.parametrize(("version", "fields_first"), [(5, False), (5, True), (8, False), (8, True)])
def test_yolo_boxes_go_back_to_the_pictures_pixels(bench, version, fields_first, scale):
    table = yolo_table(version, scale)
    classes, boxes = detections(bench, {"y": table.T if fields_first else table}, decoder=f"yolov{version}")
    assert classes == [7, 2]
    np.testing.assert_allclose(boxes, WANTED, atol=1e-3)


def test_a_quantized_yolo_is_recognized_and_decoded(bench):
    outputs = {"y": yolo_table(5, SIDE)}
    module = replayer({"y": outputs["y"][None]}, dtype="int8", scale=1 / 128, zero_point=-128)
    classes, boxes = detections(bench, outputs, module)
    assert classes == [7, 2]
    np.testing.assert_allclose(boxes, WANTED, atol=1e-3)


@pytest.mark.parametrize(("version", "fields_first"), [(5, False), (5, True), (8, True)])
def test_a_threshold_on_codes_keeps_what_one_on_real_values_does(bench, version, fields_first, rng):
    steps = rng.integers(0, 128, (3, *yolo_table(version, 1).shape))
    steps[..., 4:] *= rng.random(steps[..., 4:].shape) < 0.3
    steps[1, :, 4:] = 0  # nothing passes in this row
    outputs = {"y": (steps.swapaxes(1, 2) if fields_first else steps) / 128}
    found = []
    for module in (replayer(outputs), replayer(outputs, dtype="int8", scale=1 / 128, zero_point=-128)):
        keys = {"task": "detection", "decoder": f"yolov{version}", "min_score": 0.5, "overwrite": True}
        pipeline.run(replay(bench, {"a": outputs}, {"image": [blank()] * 3}, {"a": module}, **keys))
        found.append(bench.table()["detections"])
    assert found[0] == found[1] and [bool(row) for row in found[0]] == [True, False, True]


def test_a_yolo_that_suppresses_by_itself_is_taken_at_its_word(bench):
    table = np.zeros((300, 6))
    table[:3] = np.c_[CORNERS[[0, 1, 0]] / SIDE, [0.9, 0.8, 0.7], [7, 2, 7]]
    classes, boxes = detections(bench, {"y": table}, decoder="yolov8")
    assert classes == [7, 2, 7]
    np.testing.assert_allclose(boxes, WANTED[[0, 1, 0]], atol=1e-3)


SSD = {
    "boxes": np.vstack([CORNERS, [0, 0, 9, 9]])[:, [1, 0, 3, 2]] / SIDE,
    "classes": np.array([7, 2, 1]),
    "scores": np.array([0.9, 0.8, 0.7]),
    "count": np.array([2]),
}


@pytest.mark.parametrize("order", ["boxes classes scores count", "scores boxes count classes"])
def test_ssd_outputs_are_told_apart_in_both_orders(bench, order):
    classes, boxes = detections(bench, {f"y{at}": SSD[role] for at, role in enumerate(order.split())}, decoder="ssd")
    assert classes == [7, 2]
    np.testing.assert_allclose(boxes, WANTED, atol=1e-3)


def test_metadata_says_which_output_is_which_and_how_boxes_are_laid_out(bench):
    outputs = {"y0": SSD["count"], "y1": SSD["scores"], "y2": SSD["classes"], "y3": np.vstack([CENTRED, [1] * 4])}
    roles = [tensor("number of detections"), tensor("score"), tensor("category")]
    roles.append(box_role(index=(0, 1, 2, 3), type="center", coordinate_type="pixel"))
    module = replayer({name: rows[None] for name, rows in outputs.items()})
    classes, boxes = detections(bench, outputs, with_metadata(module, inputs=[image(), *[tensor()] * 4], outputs=roles))
    assert classes == [7, 2]
    np.testing.assert_allclose(boxes, WANTED, atol=1e-3)


def test_a_users_function_decodes(bench):
    classes, boxes = detections(bench, {"y": CORNERS}, decoder=lambda y: (y, [0.9, 0.8], [7, 2]))
    assert classes == [7, 2]
    np.testing.assert_allclose(boxes, WANTED, atol=1e-3)


def test_an_unknown_detector_is_not_guessed(bench):
    columns = {"image": [blank()], "y": [{"bbox": [[1, 1, 9, 9]], "category": [0]}]}
    with pytest.raises(JobRefused, match=r"cannot tell how to decode .* give --decoder ssd"):
        pipeline.run(replay(bench, {"a": {"y": np.ones((1, 7, 9))}}, columns, label="y"))


def constant_detector(path):
    """Whatever the picture, a dog in its upper left quarter and a cat in its lower right."""
    b = Builder()
    b.input((1, SIDE, SIDE, 3), "uint8", name="image")
    parts = {"boxes": [[[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]], "classes": [[0.0, 1.0]], "scores": [[0.9, 0.8]]}
    outputs = [b.op("ABS", values, out=b.tensor(np.shape(values), name=name)) for name, values in parts.items()]
    roles = [box_role(), tensor("category", labels=["dog", "Cat"], value_labels=True), tensor("score")]
    save(with_metadata(b.finish(*outputs), inputs=[image()], outputs=roles), path)


def write_coco(folder):
    objects = [(7, 90, [0, 0, 50, 20]), (7, 3, [50, 20, 50, 20]), (9, 3, [50, 20, 50, 20])]
    content = {
        "images": [{"id": at, "file_name": f"{name}.png"} for at, name in ((9, "b"), (7, "a"), (30, "c"))],
        "categories": [{"id": 3, "name": "cat"}, {"id": 90, "name": "dog"}],
        "annotations": [dict(zip(("image_id", "category_id", "bbox"), labelled)) for labelled in objects],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def write_yolo(folder):
    (folder / "labels").mkdir()
    (folder / "labels/a.txt").write_text("1 0.25 0.25 0.5 0.5\n0 0.75 0.75 0.5 0.5\n")
    (folder / "labels/b.txt").write_text("0 0.75 0.75 0.5 0.5\n")
    (folder / "data.yaml").write_text("val: images\nnames: [cat, dog]\n")
    return folder / "data.yaml"


def write_voc(folder):
    (folder / "Annotations").mkdir()
    dog, cat = ("dog", (1, 1, 50, 20)), ("cat", (51, 21, 100, 40))
    for name, objects in {"a": [dog, cat], "b": [cat], "c": []}.items():
        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = f"{name}.png"
        for kind, corners in objects:
            ElementTree.SubElement(found := ElementTree.SubElement(root, "object"), "name").text = kind
            box = ElementTree.SubElement(found, "bndbox")
            for side, value in zip(("xmin", "ymin", "xmax", "ymax"), corners):
                ElementTree.SubElement(box, side).text = str(value)
        ElementTree.ElementTree(root).write(folder / f"Annotations/{name}.xml")
    return folder / "Annotations"


@pytest.mark.parametrize("write", [write_coco, write_yolo, write_voc])
def test_each_form_of_labels_is_matched_by_name(tmp_path, write):
    (tmp_path / "set/images").mkdir(parents=True)
    for name in "abc":
        Image.new("RGB", (100, 40)).save(tmp_path / f"set/images/{name}.png")
    constant_detector(tmp_path / "net.tflite")
    job = {"model": tmp_path / "net.tflite", "data": write(tmp_path / "set"), "out": tmp_path / "out", "workers": 0}
    summary = pipeline.run(job | {"label": "label", "resize": "model", "backend": "numpy"})
    # Equal scores are taken in the order of the pictures' ids, and the right ones come first.
    assert summary["models"][0]["metrics"]["ap75"] == pytest.approx(1)
    assert summary["rows"] == {"total": 3, "ok": 3, "failed": 0}


@pytest.mark.parametrize("written", [json.dumps, repr], ids=["json", "python"])
def test_what_ultralytics_appends_to_a_model_is_read(tmp_path, written):
    save(replayer({"y": np.zeros((1, 6, 84))}), path := tmp_path / "yolo.tflite")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "metadata.json", written({"author": "Ultralytics", "task": "detect", "names": {0: "a", 1: "b"}})
        )
    told = metadata_of(load(path), None)
    assert (told.head.task, told.outputs["y"].labels, told.inputs["image"].std) == ("detect", ("a", "b"), (255,))
