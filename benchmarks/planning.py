"""What a job of many files costs its driver: to plan it, to resume it, and to conclude it.

python -m benchmarks.planning FOLDER [--files 1000 10000 100000] [--rows 1000] [--workers 2] [--plan-only]

FOLDER is for the data and the results, on a disk or in S3. The model is tiny, since only the driver is measured. Each
stage has a process of its own. The resume is of a job that was stopped at nine tenths.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.peers import cpu_name
from interpreter.ir import Module
from pipeline.driver.ledger import Progress
from pipeline.driver.run import execute
from pipeline.job.file import as_job
from pipeline.storage.store import Store
from tests.support.builder import Builder

CLASSES = 10
WIDTH = 4
STAGES = ("plan", "run", "resume", "conclude")


def model() -> Module:
    b = Builder()
    weights = np.random.default_rng(0).standard_normal((CLASSES, WIDTH), np.float32)
    return b.finish(b.op("FULLY_CONNECTED", b.input((1, WIDTH), name="x"), weights, None, out=b.tensor((1, CLASSES))))


def write_data(folder: str, files: int, rows: int) -> None:
    rng = np.random.default_rng(0)
    sink = pa.BufferOutputStream()
    store = Store(folder)
    x = pa.FixedSizeListArray.from_arrays(rng.integers(-2, 2, rows * WIDTH).astype(np.float32), WIDTH)
    pq.write_table(pa.table({"x": x, "label": rng.integers(0, CLASSES, rows)}), sink)
    content = sink.getvalue().to_pybytes()
    there = store.files()
    missing = [name for number in range(files) if (name := f"{number:06}.parquet") not in there]
    list(store.each(lambda name: store.put(name, content), missing))


def carry_out(stage: str, folder: str, workers: int) -> None:
    """Prints the stage's seconds, the driver's CPU seconds in it, and the driver's peak megabytes."""
    since = time.monotonic(), time.process_time()

    def report() -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(json.dumps([time.monotonic() - since[0], time.process_time() - since[1], peak]), flush=True)

    def follow(progress: Progress) -> None:
        nonlocal since
        if stage == "conclude":
            since = time.monotonic(), time.process_time()
        elif stage != "run" or progress.rows >= 0.9 * progress.total:
            report()
            raise KeyboardInterrupt

    keys = {"model": model(), "data": f"{folder}/data", "out": f"{folder}/out", "label": "label", "outputs": "none"}
    keys |= {"overwrite": stage in ("plan", "run"), "workers": workers if stage in ("run", "conclude") else 0}
    try:
        seconds = execute(as_job(keys), follow)["seconds"]
    except KeyboardInterrupt:
        return
    since = time.monotonic() - seconds["finish"], since[1]  # without the stopping of Ray
    report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--rows", type=int, default=1000, help="in each file")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--plan-only", action="store_true")
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage:
        carry_out(options.stage, options.folder, options.workers)
        return
    print(f"{cpu_name()}\n| Files | Rows | Stage | Seconds | Driver's CPU seconds | Driver's peak MB |")
    for files in sorted(options.files):
        write_data(f"{options.folder}/data", files, options.rows)
        for stage in STAGES[:1] if options.plan_only else STAGES:
            command = ["-m", "benchmarks.planning", options.folder, f"--stage={stage}", f"--workers={options.workers}"]
            seconds, cpu, peak = json.loads(subprocess.check_output([sys.executable, *command]))
            print(
                f"| {files:,} | {files * options.rows:,} | {stage} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
