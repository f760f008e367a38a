"""COCO, YOLO, Pascal VOC and lists as readers: as tools export them, and damaged."""

import json
import random

import numpy as np
import pytest

from pipeline import JobRefused
from pipeline.data.opening import open_dataset
from pipeline.data.sources.base import FAULTS
from pipeline.job.file import as_job
from tests.support.damage import damaged
from tests.support.feeding import encode

A, B = (encode(np.full((10, 20), value, np.uint8)) for value in (1, 2))
CAT, DOG = [2, 1, 8, 4], [10, 5, 10, 5]
"""Left, top, width and height. Both are on the first picture, and the second has nothing."""
LINES = "0 0.3 0.3 0.4 0.4\n1 0.75 0.75 0.5 0.5\n"


def coco(prefix="", first=1, more=(), **changes):
    return json.dumps(
        {
            "images": [
                {"id": at, "file_name": f"{prefix}{n}.png", "height": 10, "width": 20} for at, n in ((9, "b"), (4, "a"))
            ],
            "categories": [
                *more,
                *({"id": at, "name": n, "supercategory": "cat"} for at, n in enumerate(("cat", "dog"), first)),
            ],
            "annotations": [
                {"image_id": 4, "category_id": at, "bbox": box, "area": 9, "iscrowd": 0, "segmentation": [[1, 2]]}
                | changes
                for at, box in enumerate((CAT, DOG), first)
            ],
        },
        indent=1,
    )


def voc(name, objects=True, number="{}", size="<size><width>20</width><height>10</height></size>"):
    inner = [
        f"<object>\n<name> {kind} </name><difficult>0</difficult><part><name>head</name></part><bndbox>"
        + "".join(
            f"<{e}>{number.format(v)}</{e}>" for e, v in zip(("xmin", "ymin", "xmax", "ymax"), (x, y, x + w, y + h))
        )
        + "</bndbox></object>"
        for kind, (x, y, w, h) in (("cat", CAT), ("dog", DOG))
    ]
    return f"<annotation>\n<filename>{name}</filename>{size}{''.join(inner * objects)}</annotation>"


def pictures(folder):
    return {f"{folder}a.png": A, f"{folder}b.png": B}


def windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


SAME = {  # the first name is the data
    "coco": {"annotations/instances_val2017.json": coco(), **pictures("val2017/")},
    "coco on windows": {"d.json": windows(coco("in\\")), **pictures("in/")},
    "coco from cvat": {
        "annotations/instances_default.json": coco(iscrowd=False, area="9"),
        **pictures("images/default/"),
    },
    "coco from roboflow": {
        "_annotations.coco.json": coco(more=[{"id": 0, "name": "cat", "supercategory": "none"}]),
        **pictures(""),
    },
    "coco from label studio": {"result.json": coco("C:\\upload\\3\\", first=0), **pictures("images/")},
    "yolo": {
        "d.yaml": "path: .\nval: images/val\nnames:\n  0: cat\n  1: dog",
        "labels/val/a.txt": LINES,
        **pictures("images/val/"),
    },
    "yolo on windows": {
        "d.yml": windows("path: C:\\me\\pets\nval: images\\val # ours\nnames: [cat, dog]\n"),
        "labels/val/a.txt": windows(LINES.replace(" ", "\t") + "\n"),
        "labels/val/b.txt": windows(""),
        **pictures("images/val/"),
    },
    "yolo from roboflow": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'dog']\nroboflow:\n  v: 1",
        "valid/labels/a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.5\n1.0 7.5e-1 .75 0.5 0.5",
        **pictures("valid/images/"),
    },
    "yolo from cvat": {
        "data.yaml": "val: val.txt\npath: .\nnames: {0: cat, 1: dog}",
        "val.txt": "data/images/val/a.png\ndata/images/val/b.png\n",
        "labels/val/a.txt": LINES,
        **pictures("images/val/"),
    },
    "yolo from labelimg": {
        "d.yaml": "val: in\nnames: [cat, dog]",
        "in/a.txt": LINES,
        "in/classes.txt": "cat\ndog",
        **pictures("in/"),
    },
    "voc": {
        "Annotations/": None,
        "Annotations/a.xml": voc("a.png"),
        "Annotations/b.xml": voc("b.png", False),
        **pictures("JPEGImages/"),
    },
    "voc from labelimg, renamed": {
        "in/": None,
        "in/a.xml": windows('<?xml version="1.0" encoding="utf-8"?>\n' + voc("b.png", number=" {:.2f} ")),
        "in/b.XML": voc("old.jpg", False, size="<size><width> </width></size>").encode("utf-16"),
        **pictures("in/"),
    },
    "voc by the names within": {
        "x/": None,
        "x/1.xml": voc("C:\\in\\a.png"),
        "x/2.xml": voc("b", False),
        **pictures("images/"),
    },
}


def read(folder, files, **keys):
    """The data set, and its rows."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    data = next(iter(files))
    job = {"model": "unused", "data": folder / data, "out": "unused", "data_format": "voc" if data[-1] == "/" else None}
    dataset = open_dataset(as_job(job | keys), [], "unused")
    dataset.identity()
    return dataset, [
        row for batch in dataset.read(0, dataset.rows, dataset.schema.names, 9) for row in batch.to_pylist()
    ]


@pytest.mark.parametrize("form", SAME)
def test_every_export_gives_the_same_objects(tmp_path, form):
    dataset, (first, second) = read(tmp_path, SAME[form])
    assert [(row["image"]["bytes"], row[FAULTS]) for row in (first, second)] == [(A, None), (B, None)]
    names, boxes = dataset.categories("label"), np.array(first["label"]["bbox"])
    assert list(names.values()) == [names[category] for category in first["label"]["category"]] == ["cat", "dog"]
    if form.startswith("voc"):
        boxes[:, 2:] -= boxes[:, :2]
    if form.startswith("yolo"):
        boxes = (np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * [20, 10, 20, 10]).round(9)
    assert (boxes.tolist(), second["label"]["bbox"], list(dataset.warnings)) == ([CAT, DOG], [], [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2 0.5 0.5 0.1 0.1", "the class 2 is not among"),
        ("0 5 5 10 10", "not in fractions"),
        ("0 0.5 0.5 0.1 0.1 0.9", "it has 6 numbers"),
        ("0 0,5 0,5 0,1 0,1", "'0,5'"),
        ("0 0.1 0.1 nan 0.1 0.5 0.5", "not in fractions"),
    ],
)
def test_a_bad_line_of_yolos_costs_its_picture(tmp_path, line, reason):
    _, (first, second) = read(tmp_path, SAME["yolo"] | {"labels/val/b.txt": f"\n{line}"})
    assert first[FAULTS] is None
    assert "b.txt, line 2: " in second[FAULTS]
    assert reason in second[FAULTS]


def test_yolos_keypoints_without_visibility_get_one(tmp_path):
    files = {"d.yaml": "val: images/val\nkpt_shape: [2, 2]", "labels/val/a.txt": "0 .5 .5 .5 .5 .25 .75 0 0"}
    assert read(tmp_path, SAME["yolo"] | files)[1][0]["label"]["keypoints"] == [[0.25, 0.75, 1, 0, 0, 0]]


def test_what_is_left_out_gets_a_warning(tmp_path):
    dataset, _ = read(tmp_path / "coco", {"d.json": coco(category_id=7), **pictures("")})
    assert dataset.warnings[0].startswith("2 of the 2 annotations in d.json are left out")
    dataset, _ = read(tmp_path / "voc", SAME["voc"] | {"JPEGImages/c.png": A})
    assert dataset.warnings == ["pictures without an XML file are left out: 1, of which the first is c.png"]


def test_a_stale_name_does_not_take_anothers_picture(tmp_path):
    _, rows = read(tmp_path, SAME["voc"] | {"Annotations/c.xml": voc("a.png")})
    assert [row[FAULTS] for row in rows] == [None, None, f"there is no file {tmp_path}/JPEGImages/c.(one image)"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d.json": coco()}, "no picture 'a.png' .* --images"),
        ({"d.json": coco(image_id="4")}, "no annotation belongs to an image"),
        ({"d.json": coco(bbox="1234")}, "the bbox '1234' is no list"),
        ({"d.json": "[]"}, "it has no `images`; for another tool's export"),
        ({"d.json": coco().encode("utf-16")}, "save it as UTF-8"),
        ({"d.yaml": "nc: 1"}, "add `val:`"),
        ({"d.yaml": "val: in\nnames: coco.names"}, "its `names` are no list"),
        ({"d.yaml": 'val: "in\\val"'}, "a backslash in double quotes"),
        ({"d.yaml": "val: in", **pictures("in/")}, "the pictures have no labels"),
        ({"in/": None, "in/annotations.xml": "<annotations/>"}, "for CVAT's XML, give --data the folder"),
        ({"in/": None, "in/a.xml": voc("a.png", number="{},5")}, "cannot read a.xml"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(JobRefused, match=message):
        read(tmp_path, files)


def test_a_list_may_pair_pictures_with_masks(tmp_path):
    dataset, [row] = read(tmp_path, {"d.txt": "a.png b.png", **pictures("")})
    assert (row["image"]["bytes"], row["label"]["bytes"], dataset.annotations) == (A, B, ["label"])


YOLO = {
    "d.yaml": "val: in\nnc: 2\nkpt_shape: [1, 2]\nnames:\n  0: cat\n  1: dog\n",
    "in/a.txt": "0 .5 .5 .1 .1 1 1\n",
} | pictures("in/")
FUZZED = {
    "coco": ({"d.json": coco(keypoints=[1, 2, 2]), **pictures("")}, "d.json"),
    "yolo's data file": (YOLO, "d.yaml"),
    "yolo's list": (SAME["yolo from cvat"], "val.txt"),
    "yolo's boxes": (SAME["yolo"], "labels/val/a.txt"),
    "yolo's keypoints": (YOLO, "in/a.txt"),
    "voc": (SAME["voc"], "Annotations/a.xml"),
    "list of numbers": ({"d.txt": "a.png 0\nb.png 1\n", **pictures("")}, "d.txt"),
    "list of names": ({"d.txt": 'path\tlabel\n"a.png"\tcat\nb.png\tsea lion\n', **pictures("")}, "d.txt"),
    "table": ({"d.csv": 'path,label\n"a.png",0\nb.png,"1"\n', **pictures("")}, "d.csv"),
}


@pytest.mark.parametrize("form", FUZZED)
def test_a_damaged_file_gives_rows_or_a_refusal(tmp_path, form):
    (files, name), rng, outcomes = FUZZED[form], random.Random(0), set()
    for _ in range(250):
        try:
            _, rows = read(tmp_path, files | {name: damaged(files[name].encode(), rng)})
            outcomes |= {"bad row" if row[FAULTS] else "row" for row in rows}
        except JobRefused:
            outcomes.add("refusal")
    assert "row" in outcomes
    assert len(outcomes) > 1
