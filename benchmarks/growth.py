"""How the driver's costs grow with the data: its memory for metrics of the whole set, and the time of an append.

python -m benchmarks.growth FOLDER [--only memory|append]

FOLDER is for the data and the results, on a disk or in S3. Each job has a process of its own.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.peers import cpu_name
from interpreter import save
from interpreter.ir import Module
from pipeline.data.arrow.tensor_columns import fixed_column
from pipeline.storage.store import Store
from tests.support.builder import Builder
from tests.support.detecting import as_ssd, blank, replayer
from tests.support.evaluating import echo
from tests.support.language import VOCABULARY, TinyModel

_JOB = """
import json, resource, sys, pipeline
seconds = pipeline.run(json.loads(sys.argv[1]))["seconds"]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([seconds["total"], int(peak) / 1e3]))
"""
_PARTS = 10
Case = tuple[Module, dict[str, Any], dict[str, Any]]
"""A model, the columns of one file of data, and the job's keys."""


def run_job(model: Module, keys: dict[str, Any]) -> tuple[float, float]:
    """Its seconds, and the driver's peak megabytes."""
    with tempfile.NamedTemporaryFile(suffix=".circle") as file:
        save(model, file.name)
        job = json.dumps({"model": f"model={file.name}", "outputs": "none"} | keys)
        seconds, peak = json.loads(subprocess.check_output([sys.executable, "-c", _JOB, job]).splitlines()[-1])
    return seconds, peak


def roc_case(rng: np.random.Generator, rows: int = 200_000) -> Case:
    labels = rng.integers(0, 2, rows)
    scores = np.eye(2, dtype="f4")[labels] + rng.standard_normal((rows, 2), "f4")
    return echo([2], op="SOFTMAX"), {"x": fixed_column(scores), "y": labels}, {"label": "y"}


def perplexity_case(rng: np.random.Generator, rows: int = 4000) -> Case:
    ids = pa.array(list(rng.integers(0, VOCABULARY, (rows, 17), np.int32)))
    return TinyModel().plain(), {"input_ids": ids}, {"task": "language-model"}


def ap_case(rng: np.random.Generator, rows: int = 1000) -> Case:
    corners = rng.uniform(0, 0.5, (rows, 100, 2))
    boxes = np.concatenate([corners, corners + 0.4], axis=2)
    classes = rng.integers(0, 80, (rows, 100))
    outputs = as_ssd(boxes, classes, rng.random((rows, 100)))
    truth = [{"bbox": (64 * row[:7]).tolist(), "category": kinds[:7].tolist()} for row, kinds in zip(boxes, classes)]
    columns = {f"given_{name}": fixed_column(np.float32(values)) for name, values in outputs.items()}
    keys = {"label": "y", "decoder": "ssd", "box_format": "voc", "resize": "model"}
    return replayer(outputs), columns | {"image": [blank()] * rows, "y": truth}, keys


def measure_memory(folder: str) -> None:
    print("| Metric | Rows | Driver's peak MB | At ten times the rows |")
    for metric, make_case in (("ROC", roc_case), ("Perplexity", perplexity_case), ("AP", ap_case)):
        store = Store(f"{folder}/{metric}")
        peaks = []
        for parts in (1, _PARTS):
            for part in range(parts):
                model, columns, keys = make_case(np.random.default_rng(part))
                store.write_table(f"{part}.parquet", table := pa.table(columns))
            places = {"data": store.location, "out": f"{store.location}-out", "overwrite": True, "workers": 2}
            peaks.append(run_job(model, keys | places)[1])
        print(f"| {metric} | {len(table):,} | {peaks[0]:.0f} | {peaks[1]:.0f} |", flush=True)


def measure_append(folder: str, files: int) -> None:
    builder = Builder()
    picture = io.BytesIO()
    store = Store(f"{folder}/pictures")
    model = builder.finish(builder.op("MEAN", builder.input((1, 8, 8, 3)), [1, 2], out=builder.tensor((1, 3))))
    Image.new("RGB", (8, 8), "red").save(picture, "PNG")
    keys = {"data": store.location, "out": f"{folder}/appended", "task": "classification", "workers": 0, "append": True}
    print("| Files | New files | Seconds |")
    for day, count in (("tuesday", files), ("monday", files // 100)):
        names = [f"{day}/{number}.png" for number in range(count)]
        store.write(names[0], picture.getvalue())  # this also makes the folder
        list(store.each(lambda name: store.put(name, picture.getvalue()), names))
        print(f"| {len(store.files(recursive=True)):,} | {count:,} | {run_job(model, keys)[0]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", choices=["memory", "append"])
    parser.add_argument("--files", type=int, default=100_000, help="before the append")
    options = parser.parse_args()
    print(cpu_name())
    if options.only != "append":
        measure_memory(options.folder)
    if options.only != "memory":
        measure_append(options.folder, options.files)


if __name__ == "__main__":
    main()
