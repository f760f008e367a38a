"""The memory and the starting time of processes that run one model, beyond those of a model of almost nothing.

python -m benchmarks.memory MODEL...
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from interpreter import Interpreter, load

TINY = Path(__file__).parents[1] / "jobs" / "digits" / "digits_int8.circle"
_ROWS = 2


def serve(path: Path, backend: str) -> None:
    """Print the seconds until the first row's result, less that row's own, and then wait for the input to close."""
    start = time.perf_counter()
    interpreter = Interpreter(load(path), backend)
    if backend != "numpy":
        rows = {spec.name: np.ones((_ROWS, *spec.shape), spec.dtype) for spec in interpreter.inputs}
        interpreter.run({name: values[:1] for name, values in rows.items()})
        start += sum(timing.seconds for timing in interpreter.timings())
    print(time.perf_counter() - start, flush=True)
    if backend != "numpy":
        interpreter.run(rows)
    print(flush=True)
    sys.stdin.read()


def proportional_megabytes(process: int) -> float:
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


def measure(path: Path) -> tuple[list[float], list[float]]:
    """The megabytes of a process that only reads the specs, and of one, two and three that run; and their seconds."""
    megabytes = []
    seconds = []
    running = list[subprocess.Popen[str]]()
    with tempfile.TemporaryDirectory() as cache:
        try:
            for backend in ("numpy", "native", "native", "native"):
                command = [sys.executable, "-m", "benchmarks.memory", str(path), "--serve", backend]
                environment = os.environ | {"CIRCLEVAL_CACHE_DIR": cache}
                running.append(subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=environment))
                seconds.append(float(running[-1].stdout.readline()))
                running[-1].stdout.readline()
                megabytes.append(sum(proportional_megabytes(process.pid) for process in running))
                if backend == "numpy":
                    running.pop().communicate()
        finally:
            for process in running:
                process.communicate()
    return megabytes, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.models[0], arguments.serve)
        return
    base, _ = measure(TINY)
    print("| Model | File MB | specs only | one process | two | a third adds | cold start s | warm start s |")
    print(f"|---|{'--:|' * 7}")
    for path in arguments.models:
        megabytes, (_, cold, *warm) = measure(path)
        specs, one, two, three = np.subtract(megabytes, base)
        sizes = " | ".join(f"{size:.0f}" for size in (path.stat().st_size / 1e6, specs, one, two, three - two))
        print(f"| `{path.stem}` | {sizes} | {cold:.1f} | {max(warm):.2f} |", flush=True)


if __name__ == "__main__":
    main()
