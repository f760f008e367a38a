"""Where a whole job on photographs spends its time, on one core, and its speed beside a bare loop of Pillow and LiteRT.

python -m benchmarks.stages FOLDER [--yolo MODEL] [--copies 10]

FOLDER holds models/ and datasets/coco_open/, whose pictures each job gets so many times over. The bare loop is also
compared on ten times as many.
"""

import argparse
import json
import logging
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from threadpoolctl import threadpool_limits

import pipeline
from benchmarks.peers import cpu_name


def copy_data(source: Path, folder: Path, copies: int) -> None:
    """With the boxes and the masks of each copy."""
    labels = json.loads((source / "instances.json").read_text())
    images = []
    annotations = []
    for kind in ("images", "masks"):
        (folder / kind).mkdir()
        for copy in range(copies):
            for path in (source / kind).iterdir():
                shutil.copy(path, folder / kind / f"{copy}-{path.name}")
    for copy in range(copies):
        offset = copy * 10**7
        for image in labels["images"]:
            images.append(image | {"id": image["id"] + offset, "file_name": f"{copy}-{image['file_name']}"})
        annotations += [box | {"image_id": box["image_id"] + offset} for box in labels["annotations"]]
    (folder / "instances.json").write_text(json.dumps(labels | {"images": images, "annotations": annotations}))
    os.sync()  # or the first job would run while the system writes the copies to disk


def run_job(keys: dict[str, Any], out: Path) -> dict[str, Any]:
    job = {"resize": "model", "workers": 0, "out": out, "overwrite": True} | keys
    pipeline.run(job | {"limit": 8})  # compiles the kernels
    return pipeline.run(job)


def bare_loop(model: Path, pictures: Path) -> float:
    """Seconds for all pictures. It writes nothing."""
    since = time.perf_counter()
    runtime = Interpreter(str(model), num_threads=1)
    runtime.allocate_tensors()
    [image] = runtime.get_input_details()
    [scores] = runtime.get_output_details()
    predictions = []
    for path in sorted(pictures.iterdir()):
        pixels = Image.open(path).convert("RGB").resize(tuple(image["shape"][2:0:-1]), Image.Resampling.BILINEAR)
        runtime.set_tensor(image["index"], (np.asarray(pixels)[None] ^ 0x80).view(np.int8))
        runtime.invoke()
        predictions.append(runtime.get_tensor(scores["index"]).argmax())
    return time.perf_counter() - since


def jobs_of(models: Path, data: Path, yolo: Path | None) -> dict[str, dict[str, Any]]:
    pictures = {"data": data / "images"}
    deeplab = models / "deeplabv3_257_f32.tflite"
    segmentation = {"mean": 127.5, "std": 127.5, "task": "segmentation", "outputs": "none"}
    masks = {"masks": data / "masks", "label": "label", "ignore_label": 255}
    pair = [{"path": models / f"mobilenet_v1_025_224_{kind}.tflite"} for kind in ("f32", "uint8")]
    jobs = {
        "`vww_int8`": pictures | {"model": models / "vww_int8.tflite", "std": 255},
        "MobileNetV2": pictures | {"model": models / "mobilenet_v2_224_uint8.tflite", "mean": 128, "std": 128},
        "`compare` of two MobileNetV1": pictures | {"models": pair, "mean": 128, "std": 128},
        "DeepLab with masks": pictures | segmentation | masks | {"model": deeplab},
        "`compare` of DeepLab with itself": pictures | segmentation | {"models": [f"a={deeplab}", f"b={deeplab}"]},
    }
    if yolo:
        boxes = {"data": data / "instances.json", "label": "label", "letterbox": 114, "std": 255, "outputs": "none"}
        jobs["YOLO with boxes"] = boxes | {"model": yolo}
        jobs["`compare` of YOLO with itself"] = boxes | {"models": [f"a={yolo}", f"b={yolo}"]}
    return jobs


def over_bare_loop(models: Path, data: Path) -> float:
    """The speed of the whole job on `vww_int8`, with its planning and its report. The two take three turns each."""
    job = jobs_of(models, data, None)["`vww_int8`"]
    ratios = (
        bare_loop(job["model"], data / "images") / run_job(job, data / "out")["seconds"]["total"] for _ in range(3)
    )
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--yolo", type=Path, help="a detector as Ultralytics exports it")
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    threadpool_limits(1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    logging.getLogger("pipeline").setLevel(logging.ERROR)
    models = arguments.folder / "models"
    print(f"{cpu_name()}\n\n| Job | Model, ms a picture | Preparing | Decoding and scoring | Writing and concluding |")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        copy_data(arguments.folder / "datasets/coco_open", data, arguments.copies)
        jobs = jobs_of(models, data, arguments.yolo)
        for name, keys in jobs.items():
            summary = run_job(keys, data / "out")
            stages = summary["worker_seconds"]
            others = stages["read"] + stages["bind"], stages["evaluate"], stages["write"] + summary["seconds"]["finish"]
            shares = " | ".join(f"{seconds / stages['interpret']:.2f}" for seconds in others)
            print(f"| {name} | {1e3 * stages['interpret'] / summary['rows']['ok']:.2f} | {shares} |", flush=True)
        print()
        for copies in (arguments.copies, 10 * arguments.copies):
            (data := Path(scratch, f"{copies} copies")).mkdir()
            copy_data(arguments.folder / "datasets/coco_open", data, copies)
            count = len(list((data / "images").iterdir()))
            print(f"`vww_int8` over a bare loop, on {count:,} pictures: {over_bare_loop(models, data):.2f}", flush=True)


if __name__ == "__main__":
    main()
