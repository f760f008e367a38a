"""How many rows and seconds `--until-decided` needs for `top1_drop<=0.01` on the int8 ResNet-8, of 50,000 rows.

python -m benchmarks.early_stop FOLDER

FOLDER holds models/ and datasets/cifar10_test_2000.parquet. Each picture makes 25 rows, which are sorted by class.
Faint noise keeps the model's loss near that on the test pictures. Shifts raise it, which makes the gate harder.
"""

import io
import itertools
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pipeline
from benchmarks.peers import cpu_name
from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import fixed_column
from tests.support.stopping import first_decision

BOUND = 0.01
SIMULATED_ORDERS = 1000
SHIFTS = list(itertools.product(range(-2, 3), repeat=2))
NOISY_SHARE = 0.003
Vary = Callable[[Array, np.random.Generator], list[Array]]


def with_noise(picture: Array, rng: np.random.Generator) -> list[Array]:
    """Each copy has the lowest bit of a few values flipped, so that no two rows are the same."""
    return [picture ^ (rng.random(picture.shape) < NOISY_SHARE) for _ in SHIFTS]


def shifted(picture: Array, rng: np.random.Generator) -> list[Array]:
    return [np.roll(picture, shift, (0, 1)) for shift in SHIFTS]


def copies_of_pictures(source: Path, vary: Vary) -> pa.Table:
    table = pq.read_table(source).sort_by("label")
    pictures = [np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["image"].to_pylist()]
    rng = np.random.default_rng(0)
    rows = np.stack([copy for picture in pictures for copy in vary(picture, rng)])
    return pa.table({"image": fixed_column(rows), "label": np.repeat(table["label"].to_numpy(), len(SHIFTS))})


def main(folder: Path, scratch: Path, vary: Vary) -> None:
    table = copies_of_pictures(folder / "datasets/cifar10_test_2000.parquet", vary)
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
    print(f"\n{cpu_name()}, {vary.__name__}\n| Job | Rows | Seconds | Gate met |")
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
    for variation in (with_noise, shifted):
        with tempfile.TemporaryDirectory() as scratch_folder:
            main(Path(sys.argv[1]), Path(scratch_folder), variation)
