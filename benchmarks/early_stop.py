"""How many rows and seconds `--until-decided` needs for `top1_drop<=0.01` on the int8 ResNet-8, of 50,000 rows.

python -m benchmarks.early_stop FOLDER

FOLDER holds models/ and datasets/cifar10_test_2000.parquet. Each picture is shifted in 25 ways to make the rows, which
are sorted by class.
"""

import io
import itertools
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pipeline
from benchmarks.peers import cpu_name
from pipeline.data.arrow.tensor_columns import fixed_column
from tests.support.stopping import first_decision

BOUND = 0.01
SIMULATED_ORDERS = 1000


def shifted_pictures(source: Path) -> pa.Table:
    table = pq.read_table(source).sort_by("label")
    pictures = [np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["image"].to_pylist()]
    shifts = list(itertools.product(range(-2, 3), repeat=2))
    rows = np.stack([np.roll(picture, shift, (0, 1)) for picture in pictures for shift in shifts])
    return pa.table({"image": fixed_column(rows), "label": np.repeat(table["label"].to_numpy(), len(shifts))})


def main(folder: Path, scratch: Path) -> None:
    table = shifted_pictures(folder / "datasets/cifar10_test_2000.parquet")
    with pa.ipc.new_file(scratch / "data.arrow", table.schema) as file:
        file.write_table(table, 1000)
    job = {
        "models": [f"{name}={folder}/models/resnet8_{name}.tflite" for name in ("f32", "int8")],
        "data": scratch / "data.arrow",
        "label": "label",
        "input_values": "real",
        "require": f"top1_drop<={BOUND}",
        "workers": 0,
    }
    pipeline.run(job | {"limit": 300, "out": scratch / "warm"})
    print(cpu_name(), "\n| Job | Rows | Seconds | Gate met |")
    for name, keys in (("all", {}), ("until-decided", {"until_decided": True})):
        start = time.perf_counter()
        summary = pipeline.run(job | keys | {"out": scratch / name})
        seconds = time.perf_counter() - start
        print(f"| {name} | {summary['rows']['ok']:,} | {seconds:.1f} | {summary['requirements'][0]['met']} |")
    results = pq.read_table(scratch / "all/results", columns=["correct", "correct_int8"])
    losses = results["correct"].to_numpy().astype(int) - results["correct_int8"].to_numpy()
    rng = np.random.default_rng(0)
    used = [first_decision(rng.permutation(losses), BOUND).rows for _ in range(SIMULATED_ORDERS)]
    print(f"A drop of {losses.mean():.4f}. In random orders: quartiles of {np.percentile(used, [25, 50, 75])} rows")


if __name__ == "__main__":
    logging.getLogger("pipeline").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(Path(sys.argv[1]), Path(scratch_folder))
