"""Folders as tools export them. Each holds the same samples, so a model that knows them scores 1 on each."""

import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import pipeline
from pipeline import JobRefused
from tests.support.builder import Builder

NAMES = ["red", "green", "blue"]


def png(pixels, **options):
    Image.fromarray(np.uint8(pixels)).save(sink := io.BytesIO(), "PNG", **options)
    return sink.getvalue()


RED, GREEN = (png(np.tile(np.eye(3)[kind] * 200, (32, 64, 1))) for kind in (0, 1))


def pictures(folder=""):
    return {f"{folder}a.png": RED, f"{folder}b.png": GREEN}


def classifier():
    b = Builder()
    return b.finish(b.op("MEAN", b.input((1, 32, 32, 3)), [1, 2], out=b.tensor((1, 3))))


def detector():
    """It finds a box of its picture's colour at 16, 8 to 48, 16."""
    b = Builder()
    colour = b.op("MEAN", b.input((1, 32, 32, 3)), [1, 2], out=b.tensor((1, 3)))
    weights, bias = np.zeros((7, 21, 3), "f4"), np.zeros((7, 21), "f4")
    weights[4:, 0], bias[:4, 0] = np.eye(3) / 255, [0.5, 0.375, 0.5, 0.25]
    flat = b.op("FULLY_CONNECTED", colour, weights.reshape(-1, 3), bias.ravel(), out=b.tensor((1, 147)))
    return b.finish(b.op("RESHAPE", flat, [1, 7, 21], out=b.tensor((1, 7, 21))))


def segmenter():
    b = Builder()
    return b.finish(b.op("SOFTMAX", b.input((1, 32, 32, 3)), beta=1.0))


@pytest.fixture
def run(tmp_path):
    def job(model, files, data="", **keys):
        for name, content in files.items():
            (path := tmp_path / "export" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "names.txt").write_text("\n".join(NAMES))
        fixed = {"model": model, "data": tmp_path / "export" / data, "out": tmp_path / "out", "overwrite": True}
        fixed |= {"label": "label", "labels_file": tmp_path / "names.txt", "workers": 0, "backend": "numpy"}
        summary = pipeline.run(fixed | ({} if "sample_rate" in keys else {"resize": "model"}) | keys)
        return summary, pq.read_table(tmp_path / "out/results").to_pydict()

    return job


def cvat(a, b):
    images = (f'<image id="0" name="{n}.png" width="64" height="32">{inner}</image>' for n, inner in zip("ab", (a, b)))
    return f'<?xml version="1.0"?><annotations><version>1.1</version><meta/>{"".join(images)}</annotations>'


def studio(*values):
    tasks = [
        {
            "id": at,
            "annotations": [{"was_cancelled": True, "result": []}, {"result": [{"value": value, "from_name": "x"}]}],
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}.png"},
        }
        for at, (name, value) in enumerate(zip("ab", values))
    ]
    return json.dumps(tasks)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


CLASSES = {
    "hugging face csv": {"metadata.csv": "file_name,label\nb.png,green\na.png,red", **pictures()},
    "another case in the header": {"metadata.csv": "File_Name,LABEL\na.png,0\nb.png,1", **pictures()},
    "hugging face in shards": {
        "test/metadata.jsonl": lines({"file_name": "1/a.png", "label": 0}, {"file_name": "0/b.png", "label": 1}),
        "test/1/a.png": RED,
        "test/0/b.png": GREEN,
    },
    "captions beside class folders": {
        "metadata.jsonl": lines({"file_name": "red/a.png", "text": "x"}, {"file_name": "green/b.png", "text": "y"}),
        "red/a.png": RED,
        "green/b.png": GREEN,
    },
    "a table of stems": {"labels.csv": "id,label\na,red\nb,green", **pictures("photos/")},
    "roboflow": {"valid/_classes.csv": "filename, green, red\na.png, 0, 1\nb.png, 1, 0", **pictures("valid/")},
    "cvat": {"annotations.xml": cvat('<tag label="red"/>', '<tag label="green"/>'), **pictures("images/")},
    "label studio": {"project-1.json": studio({"choices": ["red"]}, {"choices": ["green"]}), **pictures()},
    "label studio min": {
        "p.json": json.dumps(
            [
                {"image": f"/data/local-files/?d=my%20set/{name}.png", "choice": choice, "annotation_id": 1}
                for name, choice in zip("ab", NAMES)
            ]
        ),
        **pictures(),
    },
}


@pytest.mark.parametrize("files", CLASSES.values(), ids=CLASSES)
def test_classes(run, files):
    summary, results = run(classifier(), files)
    assert summary["models"][0]["metrics"]["top1"] == 1
    assert results["path"] == sorted(name for name in files if name.endswith(".png"))


COCO = json.dumps(
    {
        "images": [{"id": 7 - at, "file_name": f"{name}.png"} for at, name in enumerate("ab")],
        "categories": [{"id": at + 1, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [{"image_id": 7 - at, "category_id": at + 1, "bbox": [16, 8, 32, 8]} for at in (0, 1)],
    }
)
PERCENT = {"x": 25, "y": 25, "width": 50, "height": 25, "rotation": 0}


def yolo(folder=""):
    return {f"{folder}{name}.txt": f"{at} 0.5 0.375 0.5 0.25\n" for at, name in enumerate("ab")}


def create_ml(name, label):
    return {
        "image": f"{name}.png",
        "annotations": [{"label": label, "coordinates": {"x": 32, "y": 12, "width": 32, "height": 8}}],
    }


BOXES = {
    "roboflow coco": {"valid/_annotations.coco.json": COCO, **pictures("valid/")},
    "cvat coco": {"annotations/instances_default.json": COCO, **pictures("images/default/")},
    "label studio coco": {"result.json": COCO, **pictures("images/")},
    "roboflow yolo": {
        "data.yaml": "val: ../valid/images\nnames: [red, green, blue]",
        **pictures("valid/images/"),
        **yolo("valid/labels/"),
    },
    "cvat ultralytics": {
        "data.yaml": "path: .\ntrain: train.txt\nnames: {0: red, 1: green}",
        "train.txt": "data/images/train/a.png\ndata/images/train/b.png",
        **pictures("images/train/"),
        **yolo("labels/train/"),
    },
    "cvat yolo": {"obj.names": "red\ngreen\n", **pictures("obj_train_data/"), **yolo("obj_train_data/")},
    "label studio yolo": {"classes.txt": "red\ngreen", "notes.json": "{}", **pictures("images/"), **yolo("labels/")},
    "labelimg yolo": {"classes.txt": "red\r\ngreen\r\n", **pictures(), **yolo()},
    "labelimg createml": {f"{n}.json": json.dumps([create_ml(n, label)]) for n, label in zip("ab", NAMES)} | pictures(),
    "roboflow tensorflow": {
        "_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "a.png,64,32,red,16,8,48,16\nb.png,64,32,green,16,8,48,16",
        **pictures(),
    },
    "cvat xml": {
        "annotations.xml": cvat(
            '<box label="red" xtl="16" ytl="8" xbr="48" ybr="16"/>', '<polygon label="green" points="16,8;48,9;20,16"/>'
        ),
        **pictures("images/"),
    },
    "label studio json": {"p.json": studio(*(PERCENT | {"rectanglelabels": [name]} for name in NAMES)), **pictures()},
}


@pytest.mark.parametrize("files", BOXES.values(), ids=BOXES)
def test_boxes(run, files):
    summary, results = run(detector(), files, decoder="yolov8")
    assert summary["models"][0]["metrics"]["ap"] == pytest.approx(1)
    assert results["path"] == sorted(name for name in files if name.endswith(".png"))


@pytest.mark.parametrize("data", ["valid", "valid/labels", "valid/images"])
def test_any_folder_of_a_yolo_split_leads_to_its_pictures_and_labels(run, data):
    summary, _ = run(detector(), BOXES["roboflow yolo"], data, decoder="yolov8")
    assert summary["models"][0]["metrics"]["ap"] == pytest.approx(1)


def mask(value):
    return png(np.full((32, 64, *np.shape(value)), value))


MASKS = {
    "roboflow": {
        "_classes.csv": "Pixel Value, Class\n0, green\n1, red",
        "a_mask.png": mask(1),
        "b_mask.png": mask(0),
        **pictures(),
    },
    "cvat": {
        "labelmap.txt": "# label:color_rgb:parts:actions\nblue:0,0,0::\ngreen:9,200,3::\nred:250,50,83::\n",
        "SegmentationClass/a.png": mask([250, 50, 83]),
        "SegmentationClass/b.png": mask([9, 200, 3]),
        "SegmentationObject/a.png": mask(7),
        "SegmentationObject/b.png": mask(7),
        **pictures("JPEGImages/"),
    },
    "with boxes too": {"instances.json": COCO, "masks/a.png": mask(0), "masks/b.png": mask(1), **pictures("images/")},
    "hugging face": {
        "metadata.csv": "image_file_name,label_file_name\na.png,x.png\nb.png,y.png",
        "x.png": mask(0),
        "y.png": mask(1),
        **pictures(),
    },
}


@pytest.mark.parametrize("files", MASKS.values(), ids=MASKS)
def test_masks_are_labels_and_never_rows(run, files):
    summary, labelled = run(segmenter(), files)
    assert summary["models"][0]["metrics"]["mean_iou"] == 1
    assert run(segmenter(), files, label=None)[1]["path"] == labelled["path"]
    assert [path.rpartition("/")[2] for path in labelled["path"]] == ["a.png", "b.png"]


TONES = np.sin(2 * np.pi * np.c_[[500, 1500, 3000]] * np.arange(800) / 8000)


def clip(kind, file_format="WAV"):
    soundfile.write(sink := io.BytesIO(), TONES[kind] / 2, 8000, format=file_format)
    return sink.getvalue()


def listener():
    b = Builder()
    return b.finish(b.op("FULLY_CONNECTED", b.input((1, 800)), np.float32(TONES), out=b.tensor((1, 3))))


SPEECH_COMMANDS = {
    "testing_list.txt": "red/1_nohash_0.wav\ngreen/1_nohash_0.wav\n",
    "red/1_nohash_0.wav": clip(0),
    "green/1_nohash_0.wav": clip(1),
    "red/2_nohash_0.wav": clip(2),
    "_background_noise_/hum.wav": clip(2),
}
ESC_50 = {
    "meta/esc50.csv": "filename,fold,target,category\n1-A-0.wav,1,0,red\n1-A-1.wav,1,1,green\n",
    "audio/1-A-0.wav": clip(0),
    "audio/1-A-1.wav": clip(1),
}
LIBRISPEECH = {
    "19/198/19-198.trans.txt": "19-198-0000 RED\n19-198-0001 GREEN\n",
    "19/198/19-198-0000.flac": clip(0, "FLAC"),
    "19/198/19-198-0001.flac": clip(1, "FLAC"),
}


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        (SPEECH_COMMANDS, {}),
        (SPEECH_COMMANDS, {"data": "testing_list.txt"}),
        (ESC_50, {"group_by": "fold"}),
        (ESC_50, {"data": "meta/esc50.csv", "label": "target"}),
        (LIBRISPEECH, {"keep": "speaker"}),
    ],
)
def test_audio_sets(run, files, keys):
    summary, _ = run(listener(), files, sample_rate=8000, **keys)
    assert (summary["models"][0]["metrics"]["top1"], summary["rows"]["ok"]) == (1, 2)


def test_without_labels_every_file_gets_a_prediction_and_with_them_the_rest_is_named(run):
    files = CLASSES["hugging face csv"] | {"c.png": RED}
    assert run(classifier(), files, label=None)[1]["path"] == ["a.png", "b.png", "c.png"]
    summary, results = run(classifier(), files)
    assert results["path"] == ["a.png", "b.png"]
    assert "files without a label are left out: 1, of which the first is c.png" in summary["warnings"]


def test_a_classifier_takes_its_labels_from_the_folders_though_boxes_lie_beside(run):
    files = {"red/a.png": RED, "green/b.png": GREEN, "result.json": COCO}
    assert run(classifier(), files)[0]["models"][0]["metrics"]["top1"] == 1


def test_boxes_that_were_drawn_before_the_exif_rotation(run):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = png(np.tile([200, 0, 0], (32, 64, 1)), exif=exif)
    files = BOXES["cvat xml"] | {"images/a.png": turned}
    with pytest.raises(pipeline.JobFailed, match="add --no-exif"):
        run(detector(), files, decoder="yolov8")
    assert run(detector(), files, decoder="yolov8", exif=False)[0]["models"][0]["metrics"]["ap"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("files", "keys", "said", "advice"),
    [
        (
            {
                f"{split}/{name}": content
                for split in ("train", "valid")
                for name, content in BOXES["label studio coco"].items()
            },
            {},
            "the folder of one split",
            {"data": "valid"},
        ),
        (
            {"labels/p.csv": "file,label\na.png,red\nb.png,green", **pictures("elsewhere/")},
            {"data": "labels/p.csv"},
            "names files such as 'a.png', which are not in .* name their folder by --images",
            {"data": "labels/p.csv", "images": "elsewhere"},
        ),
        (CLASSES["cvat"], {"data": "annotations.xml"}, "give --data the folder with it", {}),
        (CLASSES["label studio"], {"data": "project-1.json"}, "give --data the folder with it", {}),
    ],
)
def test_a_refusal_names_the_cause_and_its_advice_leads_on(run, tmp_path, files, keys, said, advice):
    model, options = (detector(), {"decoder": "yolov8"}) if "split" in said else (classifier(), {})
    with pytest.raises(JobRefused, match=said):
        run(model, files, **keys, **options)
    advice = advice | {key: tmp_path / "export" / advice[key] for key in advice.keys() & {"images"}}
    assert run(model, files, **advice, **options)[0]["rows"]["ok"] == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("annotations.xml", cvat('<box label="red" xtl="wide"/>', "")),
        ("annotations.xml", "<annotations><image"),
        ("p.json", '[{"from_name": 3, "data": 4, "annotations": [5]}]'),
        ("p.json", '[{"image": "a.png", "annotations": [{"coordinates": {}}]}]'),
        ("metadata.jsonl", '{"file_name": "gone.png", "label": 0}'),
    ],
)
def test_a_damaged_side_file_refuses_a_job_that_needs_its_labels_and_no_other(run, name, content):
    files = {name: content, **pictures()}
    with pytest.raises(JobRefused):
        run(detector(), files, decoder="yolov8")
    assert run(detector(), files, decoder="yolov8", label=None)[0]["rows"]["ok"] == 2


@pytest.mark.parametrize("line", ["(path),(kind),(points)", "file,label,score"])
def test_a_second_header_is_a_bad_row_though_no_number_is_read(run, line):
    table = f"file,label,score\n{line}\na.png,red,1\nb.png,green,2\n"
    with pytest.raises(pipeline.JobFailed, match=r"line 2.*second header"):
        run(classifier(), {"rows.csv": table, **pictures()}, "rows.csv")
