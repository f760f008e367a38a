"""Rows a second on one core through `Interpreter.run`, timing on, over XNNPACK's and OpenVINO's at their best batch.

python -m benchmarks.kernels MODELS_FOLDER [--large FOLDER] [--only TEXT] [--seconds S] [--against TARGET]
    [--minilm FILE.circle]
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from threadpoolctl import threadpool_limits

from benchmarks import peak, peers
from interpreter import Interpreter, ModelError, load, save
from interpreter.backends.native import host_target
from interpreter.backends.native.targets import TARGET_VARIABLE, TARGETS
from interpreter.ir import Module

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
BATCH_ROWS = 2048
BATCH_SECONDS = 0.2
_LARGE_SECONDS = 4
"""Times `--seconds`, since a large model's calls are few."""


def batch_rows(interpreter: Interpreter) -> int:
    """The most rows that the pipeline gives to a call, or as many as take a fifth of a second."""
    rows = 4
    while rows < BATCH_ROWS:
        runner = peers.circleval(interpreter, peers.random_rows(interpreter.inputs, rows))
        if peers.race({"": runner}, 1e-3, rounds=1)[""] * BATCH_SECONDS < 2 * rows:
            break
        rows *= 2
    return rows


def multiplies_floats(module: Module) -> bool:
    """Whether most weights meet their inputs as floats, which decides the peak that a model is held against."""
    weights = {True: 0, False: 0}
    for node in module.graphs[0]:
        if node.op in ("CONV_2D", "FULLY_CONNECTED") and (kind := node.inputs[1].type):
            weights[not kind.is_quantized] += kind.size
    return weights[True] >= weights[False]


def measure(path: Path, seconds: float, others: Sequence[str]) -> tuple[dict[str, float], int]:
    """Each runtime's rate, and XNNPACK's best batch. `peak` is the rate if only the multiply-adds took time."""
    with tempfile.TemporaryDirectory() as folder:
        module = load(path)
        peer_path = path
        if path.suffix == ".circle":  # the peers do not read it, so they get our `.tflite` of the model
            save(module, peer_path := Path(folder, "twin.tflite"))
        native = Interpreter(module, "native")
        inputs = peers.random_rows(native.inputs, batch_rows(native))
        runners = {
            "xnnpack": peers.xnnpack_at_best_batch(peer_path, inputs, seconds / 5),
            "native": peers.circleval(native, inputs),
        }
        for target in TARGETS.keys() & others:
            with mock.patch.dict(os.environ, {TARGET_VARIABLE: target}):
                runners[target] = peers.circleval(Interpreter(module, "native"), inputs)
        if "reference" in others:
            runners["reference"] = peers.litert(peer_path, inputs, reference=True)
            runners["numpy"] = peers.circleval(Interpreter(module, "numpy"), inputs)
        if "micro" in others and not (micro := Interpreter(module, "native", target="tflite-micro")).departures:
            runners["our micro"] = peers.circleval(micro, inputs)
            runners["micro"] = peers.tflite_micro(peer_path, inputs)
        if "onert" in others:
            runners["onert"] = peers.onert(path, inputs)
        if "openvino" in others:
            with contextlib.suppress(ImportError, RuntimeError):
                runners["openvino"] = peers.at_best_batch(peers.openvino(peer_path), inputs, seconds / 5)
            products = peak.multiply_adds(floats=multiplies_floats(module))
            row_macs = sum(timing.macs / timing.rows for timing in native.timings())
            runners["peak"] = peers.Runner(products.call, products.rows / row_macs)
        # The process's CPU time leaves a busy neighbour out, and counts a second thread in.
        return peers.race(runners, seconds, clock=time.process_time), runners["xnnpack"].rows


def ratios(rates: dict[str, float]) -> dict[str, float]:
    """By the heads of the tables' columns."""
    found = {key: rates[key] / rates["xnnpack"] for key in ("reference", "numpy", "native") if key in rates}
    found |= {f"over {target}": rates["native"] / rates[target] for target in TARGETS if target in rates}
    if "openvino" in rates:
        found["over OpenVINO"] = rates["native"] / rates["openvino"]
    if "micro" in rates:
        found["tflite-micro, over its wheel"] = rates["our micro"] / rates["micro"]
    found["over the faster"] = rates["native"] / max(rates["xnnpack"], rates.get("openvino", 0))
    return found | ({"share of peak": rates["native"] / rates["peak"]} if "peak" in rates else {})


def report(paths: list[Path], seconds: float, others: Sequence[str]) -> None:
    columns = [*(["reference", "numpy"] if "reference" in others else []), "native"]
    columns += [f"over {target}" for target in TARGETS if target in others]
    columns += ["over OpenVINO", "over the faster", "share of peak"] if "openvino" in others else []
    columns += ["tflite-micro, over its wheel"] if "micro" in others else []
    print(f"\n| Model | XNNPACK rows/s | at batch | {' | '.join(columns)} |\n|---|{'--:|' * (2 + len(columns))}")
    lines = []
    for path in paths:
        try:
            rates, batch = measure(path, seconds, others)
        except (ModelError, RuntimeError, ValueError) as error:
            who = "circleval" if isinstance(error, ModelError) else "LiteRT"
            print(f"| `{path.name}` | refused by {who} |{' |' * (1 + len(columns))}", flush=True)
            continue
        lines.append(line := ratios(rates))
        cells = " | ".join(f"{line[key]:.2f}" if key in line else "none" for key in columns)
        print(
            f"| `{path.name}` | {rates['xnnpack']:,.{int(rates['xnnpack'] < 100)}f} | {batch} | {cells} |", flush=True
        )
    found = ([line[key] for line in lines if key in line] for key in columns)
    means = " | ".join(f"**{statistics.geometric_mean(column):.2f}**" if column else "" for column in found)
    print(f"| geometric mean | | | {means} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--large", type=Path, metavar="FOLDER", help="more `.tflite` models, too slow for numpy")
    parser.add_argument("--only", default="", help="the models whose names hold this text; or `headline`, or `large`")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each runtime and model")
    parser.add_argument("--against", action="append", default=[], choices=TARGETS, help="another native target to time")
    parser.add_argument("--minilm", type=Path, help="what export_minilm.py wrote")
    arguments = parser.parse_args()
    threadpool_limits(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # onert starts threads that it does not ask about
    print(f"{peers.cpu_name()}, target {host_target().name}")

    headline = [path for name in HEADLINE if (path := arguments.models / f"{name}.tflite").exists()]
    others = sorted({*arguments.models.glob("*.tflite"), *arguments.models.glob("*.circle")} - set(headline))
    large = sorted(arguments.large.glob("*.tflite")) if arguments.large else []
    for name, paths, scale, rivals in (
        ("headline", headline, 1, ("reference", "openvino", "micro")),
        ("large", large, _LARGE_SECONDS, ("openvino",)),
        ("", others, 1, ("reference",)),
    ):
        if chosen := [path for path in paths if arguments.only in path.name or arguments.only == name]:
            report(chosen, scale * arguments.seconds, (*rivals, *arguments.against))
    if arguments.minilm:
        rates, _ = measure(arguments.minilm, 3 * arguments.seconds, ("onert",))
        print(f"\nMiniLM at {rates['native']:.1f} rows/s:", end="")
        print(f" {rates['native'] / rates['onert']:.2f}x onert, {rates['native'] / rates['xnnpack']:.2f}x XNNPACK")


if __name__ == "__main__":
    main()
