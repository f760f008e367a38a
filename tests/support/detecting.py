"""Detectors that give just the outputs that a test wants scored, and pycocotools' figures for the same."""

import contextlib
import io

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.builder import Builder

SIDE = 64
METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar1", "ar10", "ar100")


def png(pixels):
    Image.fromarray(pixels).save(sink := io.BytesIO(), "PNG")
    return {"bytes": sink.getvalue(), "path": None}


def blank(height=SIDE, width=SIDE):
    return png(np.zeros((height, width, 3), np.uint8))


def replayer(outputs, **details):
    """It takes a picture, and for each of its `outputs` an input `given_NAME` with the values to give."""
    b = Builder()
    b.input((1, SIDE, SIDE, 3), "uint8", name="image")
    given = {name: b.input((1, *rows.shape[1:]), name=f"given_{name}") for name, rows in outputs.items()}
    op = "QUANTIZE" if details else "RELU" if all((rows >= 0).all() for rows in outputs.values()) else "NEG"
    if op == "NEG":
        given = {name: b.op("NEG", x) for name, x in given.items()}
    return b.finish(*(b.op(op, x, out=b.tensor(x.type.shape, name=name, **details)) for name, x in given.items()))


def replay(bench, models, columns, modules=None, **keys):
    """A job. `models` maps each name to its outputs' rows, by the outputs' names."""
    given = {f"{model}_{name}": np.float32(rows) for model, outputs in models.items() for name, rows in outputs.items()}
    modules = modules or {model: replayer(outputs) for model, outputs in models.items()}
    job = bench.job(modules, columns | given, **{"resize": "model"} | keys)
    for spec, (model, outputs) in zip(job["models"], models.items()):
        spec["input"] = {"image": "image"} | {f"given_{name}": f"{model}_{name}" for name in outputs}
    return job


def as_ssd(boxes, classes, scores):
    """From left, top, right and bottom as fractions."""
    count = np.full((len(scores), 1), scores.shape[1])
    return {"boxes": boxes[..., [1, 0, 3, 2]], "classes": classes, "scores": scores, "count": count}


def pycocotools(truth, found, images, kind="bbox"):
    """`truth` and `found` are lists in COCO's formats."""
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = {
            "info": {},
            "images": [{"id": image} for image in images],
            "categories": [{"id": kind} for kind in {entry["category_id"] for entry in [*truth, *found]}],
            "annotations": [annotation | {"id": number} for number, annotation in enumerate(truth, 1)],
        }
        labels.createIndex()
        scoring = COCOeval(labels, labels.loadRes(found), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    keys = METRICS if kind == "bbox" else ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar100")
    return {key: None if value < 0 else value for key, value in zip(keys, scoring.stats)}
