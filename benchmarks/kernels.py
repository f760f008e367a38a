"""Rows a second on one core through `Interpreter.run`, timing on, as a ratio to LiteRT with XNNPACK at its best batch.

python -m benchmarks.kernels MODELS_FOLDER [--only TEXT] [--seconds S] [--minilm FILE.circle]
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import peak, peers
from interpreter import Interpreter, ModelError, load, save

HEADLINE = (
    "ad_f32",
    "ad_int8",
    "kws_int8",
    "resnet8_f32",
    "resnet8_int8",
    "vww_f32",
    "vww_int8",
    "mobilenet_v2_224_uint8",
)
BATCH_ROWS, BATCH_SECONDS = 2048, 0.2


def batch_rows(interpreter: Interpreter) -> int:
    """The most rows that the pipeline gives to a call, or as many as take a fifth of a second."""
    rows = 4
    while rows < BATCH_ROWS:
        runner = peers.circleval(interpreter, peers.random_rows(interpreter.inputs, rows))
        if peers.race({"": runner}, 1e-3, rounds=1)[""] * BATCH_SECONDS < 2 * rows:
            break
        rows *= 2
    return rows


def measure(path: Path, peer_path: Path, seconds: float, *, with_onert: bool = False) -> tuple[dict[str, float], int]:
    """Each runtime's rate, and XNNPACK's best batch. `peak` is the rate if only the multiply-adds took time."""
    native, vectorized = Interpreter(path, "native"), Interpreter(path, "numpy")
    inputs = peers.random_rows(native.inputs, batch_rows(native))
    runners = {
        "xnnpack": peers.xnnpack_at_best_batch(peer_path, inputs, seconds / 5),
        "reference": peers.litert(peer_path, inputs, reference=True),
        "numpy": peers.circleval(vectorized, inputs),
        "native": peers.circleval(native, inputs),
    }
    if with_onert:
        runners["onert"] = peers.onert(path, inputs)
    if path.stem in HEADLINE:
        products = peak.multiply_adds(floats=native.inputs[0].dtype.kind == "f")
        row_macs = sum(timing.macs / timing.rows for timing in native.timings())
        runners["peak"] = peers.Runner(products.call, products.rows / row_macs)
    return peers.race(runners, seconds), runners["xnnpack"].rows


def measure_circle(path: Path, seconds: float, *, with_onert: bool = False) -> tuple[dict[str, float], int]:
    """LiteRT does not read `.circle`, so it gets our `.tflite` of the model."""
    with tempfile.TemporaryDirectory() as folder:
        save(load(path), twin := Path(folder, "twin.tflite"))
        return measure(path, twin, seconds, with_onert=with_onert)


def report(paths: list[Path], seconds: float) -> None:
    columns = ["reference", "numpy", "native", *(["peak"] if paths[0].stem in HEADLINE else [])]
    print(f"\n| Model | XNNPACK rows/s | at batch | {' | '.join(columns)} |\n|---|{'--:|' * (2 + len(columns))}")
    ratios = []
    for path in paths:
        try:
            rates, batch = measure_circle(path, seconds) if path.suffix == ".circle" else measure(path, path, seconds)
        except (ModelError, RuntimeError, ValueError) as error:
            who = "circleval" if isinstance(error, ModelError) else "LiteRT"
            print(f"| `{path.name}` | refused by {who} | | | | |", flush=True)
            continue
        ratios.append([rates[key] / rates["xnnpack"] for key in columns])
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios[-1])
        print(f"| `{path.name}` | {rates['xnnpack']:,.0f} | {batch} | {cells} |", flush=True)
    means = " | ".join(f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios))
    print(f"| geometric mean | | | {means} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", default="", help="the models whose names hold this text, or `headline`")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each runtime and model")
    parser.add_argument("--minilm", type=Path, help="what export_minilm.py wrote")
    arguments = parser.parse_args()
    threadpool_limits(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # onert starts threads that it does not ask about
    print(peers.cpu_name())

    headline = [path for name in HEADLINE if (path := arguments.models / f"{name}.tflite").exists()]
    others = sorted({*arguments.models.glob("*.tflite"), *arguments.models.glob("*.circle")} - set(headline))
    for group in (headline, others):
        if chosen := [p for p in group if arguments.only in p.name or (arguments.only == "headline" and p in headline)]:
            report(chosen, arguments.seconds)
    if arguments.minilm:
        rates, _ = measure_circle(arguments.minilm, 3 * arguments.seconds, with_onert=True)
        print(f"\nMiniLM at {rates['native']:.1f} rows/s:", end="")
        print(f" {rates['native'] / rates['onert']:.2f}x onert, {rates['native'] / rates['xnnpack']:.2f}x XNNPACK")


if __name__ == "__main__":
    main()
