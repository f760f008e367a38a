"""Concluding a detection job of COCO's size, against pycocotools on the same detections.

python -m benchmarks.detection [--pictures N] [--no-peer]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from interpreter import save
from pipeline.data.arrow.tensor_columns import fixed_column
from tests.support.detecting import as_ssd, blank, pycocotools, replayer

DETECTIONS = 100
OBJECTS = 7
CLASSES = 80
SIDE = 256


def write_job(folder: Path, pictures: int) -> list[list[dict[str, object]]]:
    """A model that replays noisy detections from the data. Returns the objects."""
    rng = np.random.default_rng(0)
    corners, sizes = rng.random((2, pictures, OBJECTS, 2)) / 2
    kinds = np.minimum(rng.geometric(0.06, (pictures, OBJECTS)), CLASSES) - 1
    near = np.arange(DETECTIONS) % OBJECTS
    noise = rng.random((pictures, DETECTIONS, 1))
    boxes = np.dstack([corners, corners + sizes])[:, near] + noise * rng.random((pictures, DETECTIONS, 4)) / 4
    classes = np.where(rng.random(noise.shape[:2]) < 0.3, kinds[:, near], rng.integers(0, CLASSES, noise.shape[:2]))
    outputs = as_ssd(
        np.maximum(boxes, np.tile(boxes[..., :2], 2)), classes, (1 - noise[..., 0]) * rng.random(classes.shape)
    )
    save(replayer({name: rows[:1] for name, rows in outputs.items()}), folder / "model.circle")
    objects = [
        [{"bbox": box, "category": kind} for box, kind in zip(*row)]
        for row in zip((np.dstack([corners, sizes]) * SIDE).tolist(), kinds.tolist())
    ]
    columns = {f"given_{name}": fixed_column(np.float32(rows)) for name, rows in outputs.items()}
    table = pa.table(columns | {"image": [blank(SIDE, SIDE)] * pictures, "label": objects})
    with pa.ipc.new_file(folder / "data.arrow", table.schema) as writer:
        writer.write_table(table, 1000)
    return objects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=5000)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        objects = write_job(folder := Path(scratch), arguments.pictures)
        flags = "--data data.arrow --label label --resize model --decoder ssd --box-format coco --outputs none"
        command = [sys.executable, "-m", "pipeline", "run", "model.circle", *flags.split()]
        ended = subprocess.run(
            [*command, "--workers", "2", "--out", "out", "--json"], cwd=folder, stdout=-1, check=True
        )
        summary = json.loads(ended.stdout)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        ap = summary["models"][0]["metrics"]["ap"]
        seconds = summary["seconds"]["finish"]
        print(
            f"{arguments.pictures:,} pictures: AP {ap:.9f}, concluded in {seconds:.1f} s; largest process {peak:.0f} MB"
        )
        if not arguments.no_peer:
            truth = [
                {"image_id": row, "category_id": entry["category"], "bbox": entry["bbox"], "iscrowd": 0}
                | {"area": np.prod(np.asarray(entry["bbox"])[2:])}
                for row, of_row in enumerate(objects)
                for entry in of_row
            ]
            found = json.loads((folder / "out/detections.json").read_text())
            since = time.perf_counter()
            theirs = pycocotools(truth, found, range(arguments.pictures))["ap"]
            print(f"pycocotools: AP {theirs:.9f} in {(time.perf_counter() - since) / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
