"""Rows a second on a GPU through `Interpreter.run`, host copies included, beside one XNNPACK core of the same machine.

python -m benchmarks.cuda MODELS_FOLDER [--kernels]
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import cupy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

import pipeline
from benchmarks import peers
from interpreter import Interpreter

ROWS = {
    "kws_int8": 500_000,
    "resnet8_int8": 100_000,
    "vww_int8": 20_000,
    "resnet8_f32": 40_000,
    "mobilenet_v2_224_uint8": 2_000,
}
PIPELINE_MODEL = "kws_int8"
PIPELINE_ROWS = {".arrow": 4_000_000, ".parquet": 500_000}


def time_by_operator(interpreter: Interpreter) -> str:
    seconds: Counter[str] = Counter()
    for timing in interpreter.timings():
        seconds[f"{timing.op} ({timing.backend})"] += timing.seconds / timing.rows  # type: ignore[assignment]
    return ", ".join(f"{op} {1e9 * spent:,.0f} ns" for op, spent in seconds.most_common())


def pipeline_rate(model: Path, suffix: str, count: int) -> float:
    """The whole job in this process, from its start to its report."""
    (rows,) = peers.random_rows(Interpreter(model, "numpy").inputs, 50_000)
    tensors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows[0].size)
    table = pa.concat_tables([pa.table({"x": tensors, "label": np.zeros(len(rows), int)})] * (count // len(rows)))
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/data{suffix}"
        if suffix == ".parquet":
            pq.write_table(table, data, len(rows))
        else:
            feather.write_feather(table, data, compression="uncompressed")
        job = {"model": model, "data": data, "label": "label", "out": f"{folder}/out", "backend": "cuda", "workers": 0}
        start = time.perf_counter()
        done: int = pipeline.run(job)["rows"]["ok"]
        return done / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--kernels", action="store_true", help="also show a row's time in each operator")
    arguments = parser.parse_args()
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "beside", peers.cpu_name())
    print("\n| Model | Rows a call | cuda rows/s | XNNPACK rows/s | Ratio |\n|---|--:|--:|--:|--:|")
    for name, count in ROWS.items():
        path = arguments.models / f"{name}.tflite"
        interpreter = Interpreter(path, "cuda")
        inputs = peers.random_rows(interpreter.inputs, count)
        peer = peers.xnnpack_at_best_batch(path, [rows[:64] for rows in inputs], 0.2)
        ours, theirs = peers.race({"cuda": peers.circleval(interpreter, inputs), "xnnpack": peer}, 1.5).values()
        print(f"| `{name}` | {count:,} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0f} |", flush=True)
        if arguments.kernels:
            print(time_by_operator(interpreter))
    print(f"\nThe pipeline on {PIPELINE_MODEL}, one worker:")
    for suffix, count in PIPELINE_ROWS.items():
        rate = pipeline_rate(arguments.models / f"{PIPELINE_MODEL}.tflite", suffix, count)
        print(f"{count:,} rows from {suffix}: {rate:,.0f} rows/s", flush=True)


if __name__ == "__main__":
    main()
