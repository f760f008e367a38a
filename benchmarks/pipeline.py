"""Whole commands: against Ray Data, on a small job, and in their memory. For Linux.

python -m benchmarks.pipeline FOLDER [--only PART]... [--scale FRACTION] [--large MODEL...]

FOLDER holds models/ (the MLPerf Tiny models and MobileNetV2), datasets/kws_mfcc_int8_1000.parquet and
datasets/coco_open/images/. Every figure is of the real command in a process of its own, with compiled
kernels already in the cache.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks import peers
from interpreter import Interpreter, TensorSpec
from tests.support.running import ROOT, descendants

KWS_ROWS = 200_000
MEMORY_ROWS = 500
PHOTOGRAPHS = 10_000
LARGE_ROWS = 64
COMMAND = (sys.executable, "-m", "pipeline")


class Run(NamedTuple):
    seconds: float
    driver_megabytes: float
    actor_megabytes: float
    shared_megabytes: float


class Bench:
    def __init__(self, folder: Path, scratch: Path, scale: float, large_models: list[Path]) -> None:
        self.large_models = large_models
        self.folder = folder.absolute()
        self.scratch = scratch
        self.scale = scale

    def model(self, name: str) -> Path:
        return self.folder / "models" / f"{name}.tflite"

    def run(self, name: str | Path, data: Path, workers: int | None, *flags: str, watch_memory: bool = False) -> Run:
        model = self.model(name) if isinstance(name, str) else name
        out = tempfile.mkdtemp(dir=self.scratch)
        arguments = ["run", model, "--data", data, "--out", out, *flags]
        arguments += [] if workers is None else ["--workers", str(workers)]
        peaks = dict[int, float]()
        shared = 0.0
        since = time.perf_counter()
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen([*COMMAND, *arguments], cwd=ROOT, stdout=log, stderr=log) as driver:
                while watch_memory and driver.poll() is None:
                    peaks |= peak_megabytes(driver.pid)
                    shared = max(shared, proportional_megabytes(driver.pid))
                    time.sleep(0.1)
            if driver.returncode:
                log.seek(0)
                sys.exit(log.read().decode())
        return Run(time.perf_counter() - since, peaks.pop(driver.pid, 0), max(peaks.values(), default=0), shared)

    def random_data(self, name: str, rows: int) -> Path:
        write_random_data(path := self.scratch / "random.parquet", *Interpreter(self.model(name)).inputs, rows)
        return path

    def keywords(self, rows: int) -> Path:
        """The real keyword data over and over, in ten files."""
        table = pq.read_table(self.folder / "datasets/kws_mfcc_int8_1000.parquet")
        folder = self.scratch / f"kws{rows}"
        if not folder.exists():
            folder.mkdir()
            for number in range(10):
                pq.write_table(table.take(np.arange(rows // 10) % len(table)), folder / f"{number}.parquet")
        return folder

    def peer(self) -> Iterator[tuple[str, str]]:
        rows = round(KWS_ROWS * self.scale)
        model = self.model("kws_int8")
        data = self.keywords(rows)
        inputs = peers.random_rows(Interpreter(model).inputs, 256)
        batch = peers.xnnpack_at_best_batch(model, inputs, 0.2).rows
        self.run("kws_int8", data, 0, "--limit", "100")
        ours = self.run("kws_int8", data, 2, "--label", "label", "--keep", "id").seconds

        def ray_data(reader: str) -> float:
            out = self.scratch / reader
            seconds = timed(sys.executable, "-m", "benchmarks.ray_data_job", model, data, out, "2", str(batch), reader)
            assert pq.read_table(out, columns=["id"]).num_rows == rows // 10 * 10
            return seconds

        theirs = min(map(ray_data, ("v1", "v2")))  # Ray Data has two Parquet readers
        what = f"`kws_int8`, {rows:,} rows on two workers: the whole command against Ray Data with LiteRT"
        yield what, f"{theirs / ours:.2f}x ({ours:.1f} s against {theirs:.1f} s)"

    def photographs(self) -> Iterator[tuple[str, str]]:
        rows = round(PHOTOGRAPHS * self.scale)
        name = "mobilenet_v2_224_uint8"
        folder = self.scratch / "photographs"
        folder.mkdir()
        for number, path in zip(range(rows), itertools.cycle(sorted(self.folder.glob("datasets/coco_open/images/*")))):
            shutil.copy(path, folder / f"{number:06}.jpg")
        os.sync()  # or the first command would run while the system writes the copies to disk
        self.run(name, folder, 0, "--resize", "model", "--limit", "10")
        ours = self.run(name, folder, 2, "--resize", "model").seconds
        out = self.scratch / "theirs"
        peer = (sys.executable, "-m", "benchmarks.ray_data_job", self.model(name), folder, out, "2", "1", "photographs")
        theirs = timed(*peer)
        assert pq.read_table(out, columns=["path"]).num_rows == rows
        what = f"`{name}`, {rows:,} JPEG photographs on two workers: the same against Ray Data"
        yield what, f"{theirs / ours:.2f}x ({ours:.1f} s against {theirs:.1f} s)"

    def large(self) -> Iterator[tuple[str, str]]:
        """The proportional set size of all of a job's processes, beyond that of a tiny model's job."""

        def peak(model: Path, workers: int) -> float:
            specs = Interpreter(model, "numpy").inputs
            rows = (rows.reshape(LARGE_ROWS, -1) for rows in peers.random_rows(specs, LARGE_ROWS))
            np.savez(data := self.scratch / "rows.npz", **dict(zip((spec.name for spec in specs), rows)))  # type: ignore[arg-type]
            return self.run(model, data, workers, "--outputs", "none", watch_memory=True).shared_megabytes

        tiny = [peak(self.model("kws_int8"), workers) for workers in (1, 2)]
        for model in self.large_models:
            peak(model, 0)
            one, two = (peak(model, n) - tiny[n - 1] for n in (1, 2))
            size = model.stat().st_size / 1e6
            what = f"`{model.stem}` ({size:.0f} MB): all processes' memory beyond a tiny model's job"
            yield what, f"{one:.0f} MB with one actor, {two:.0f} MB with two"

    def startup(self) -> Iterator[tuple[str, str]]:
        data = self.folder / "datasets/kws_mfcc_int8_1000.parquet"
        runs = [self.run("kws_int8", data, 0, "--label", "label").seconds for _ in range(6)][1:]
        yield "`kws_int8`, 1,000 rows with `--workers 0`: the whole command", f"{statistics.median(runs):.2f} s"
        runs = [self.run("kws_int8", data, None, "--label", "label").seconds for _ in range(5)]
        yield "The same without `--workers`", f"{statistics.median(runs):.2f} s"
        runs = [self.run("kws_int8", data, 2, "--label", "label").seconds for _ in range(3)]
        yield "The same with `--workers 2`, which starts and stops Ray", f"{statistics.median(runs):.2f} s"
        yield "`--help`", f"{statistics.median(timed(*COMMAND, '--help') for _ in range(5)):.2f} s"

    def memory(self) -> Iterator[tuple[str, str]]:
        cases = {"mobilenet_v2_224_uint8": MEMORY_ROWS, "kws_int8": KWS_ROWS // 5}
        for name, rows in cases.items():
            counts = [round(rows * self.scale) * factor for factor in (1, 10)]
            small, large = (self.run(name, self.random_data(name, count), 2, watch_memory=True) for count in counts)
            yield (
                f"`{name}`: peak memory, from {counts[0]:,} rows to {counts[1]:,}",
                f"actor {small.actor_megabytes:.0f} to {large.actor_megabytes:.0f} MB, "
                f"driver {small.driver_megabytes:.0f} to {large.driver_megabytes:.0f} MB",
            )


def write_random_data(path: Path, spec: TensorSpec, rows: int) -> None:
    """The model's own type in a list column, as pyarrow writes it by default, in row groups of about 16 MB."""
    group = min(rows, (16 << 20) // (int(np.prod(spec.shape)) * spec.dtype.itemsize))
    [values] = peers.random_rows([spec], group)
    table = pa.table({"input": pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)})
    with (pa.ipc.new_file if path.suffix == ".arrow" else pq.ParquetWriter)(path, table.schema) as writer:
        for start in range(0, rows, group):
            writer.write_table(table[: rows - start])


def timed(*command: str | Path) -> float:
    since = time.perf_counter()
    if (ended := subprocess.run(command, cwd=ROOT, capture_output=True, text=True)).returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - since


def peak_megabytes(driver: int) -> dict[int, float]:
    """The largest resident size so far of the driver and of each of its actors."""
    peaks = {}
    for pid in [driver, *descendants(driver)]:
        with suppress(OSError, IndexError):
            if pid == driver or Path(f"/proc/{pid}/cmdline").read_text().startswith("ray::Actor"):
                peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return peaks


def proportional_megabytes(driver: int) -> float:
    total = 0
    for pid in [driver, *descendants(driver)]:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    return total * 1024 / 1e6


def main() -> None:
    parts = ["peer", "photographs", "startup", "memory", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--scale", type=float, default=1.0, help="of every data set's size, for a quick look")
    parser.add_argument("--large", type=Path, nargs="*", default=[], help="large models, whose memory is measured")
    arguments = parser.parse_args()
    threadpool_limits(1)
    print(f"{peers.cpu_name()}\n\n| What | Measured |\n|---|---|")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.folder, Path(scratch), arguments.scale, [path.absolute() for path in arguments.large])
        for part in arguments.only or parts:
            for what, measured in getattr(bench, part)():
                print(f"| {what} | {measured} |", flush=True)


if __name__ == "__main__":
    main()
