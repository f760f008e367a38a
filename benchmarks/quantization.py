"""`quantize` against ai-edge-quantizer: the same calibration rows, and the quality on the same other rows.

python -m benchmarks.quantization SHARED --peer PYTHON [--imagenet FOLDER] [--language MODEL TEXT] [--only NAME]

PYTHON is that of an environment with ai-edge-quantizer. Times are CPU seconds from the float file to the written one,
without imports, a proof or timing the file. Each file is then timed on LiteRT, in turns with the float model.
"""

import argparse
import io
import logging
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import threadpoolctl
from PIL import Image

import pipeline
import pipeline.quantization.run
from interpreter import load, save
from interpreter.ir import Signature
from pipeline.data.arrow.tensor_columns import fixed_column

ALGORITHMS = ("MIN_MAX_UNIFORM_QUANT", "OCTAV", "MSE")
"""The first is its default. Its GPTQ leaves a model in float when activations are to be integers too."""
CALIBRATION_DOCUMENTS = 128
SCORED_DOCUMENTS = 48


class Case(NamedTuple):
    model: Path
    schemes: list[dict[str, Any]]
    calibration: dict[str, Any]
    """Job keys, as are the `other` rows."""
    other: dict[str, Any]
    algorithms: tuple[str, ...] = ALGORITHMS


def picture_case(model: Path, schemes: list[dict[str, Any]], rows: Any, labels: Any, chosen: Any, folder: Path) -> Case:
    """The peer needs a signature, so both get the model with one."""
    module = load(model)
    module.signatures = [Signature("serving_default", module.graphs[0], {"x": 0}, {"y": 0})]
    save(module, folder / model.name)
    np.save(folder / "rows.npy", rows[chosen].astype(np.float32))
    table = pa.table({"x": fixed_column(rows[~chosen].astype(np.float32)), "label": labels[~chosen]})
    calibration = {"data": folder / "rows.npy", "calibration_rows": int(chosen.sum())}
    return Case(folder / model.name, schemes, calibration, {"data": table, "label": "label"})


def pictures(path: Path) -> tuple[Any, Any]:
    table = pq.read_table(path)
    images = [Image.open(io.BytesIO(cell["bytes"])).convert("RGB") for cell in table["image"].to_pylist()]
    return np.stack(images), np.array(table["label"])


def cases(arguments: argparse.Namespace, folder: Path) -> Iterator[Case]:
    models = arguments.shared / "models"
    data = arguments.shared / "datasets"
    w8a8, w8a16, w4a8 = ({"scheme": name} for name in ("w8a8", "w8a16", "w4a8"))
    rows, labels = pictures(data / "cifar10_test_2000.parquet")
    schemes = [w8a8, w8a16, w4a8, *({"scheme": "mixed", "max_bytes": size} for size in (60_000, 100_000))]
    yield picture_case(models / "resnet8_f32.tflite", schemes, rows, labels, np.arange(len(rows)) < 500, folder)
    rows, labels = pictures(data / "vww_coco_96.parquet")
    yield picture_case(
        models / "vww_f32.tflite", [w8a8, w4a8], rows / 255, labels, np.arange(len(rows)) % 2 == 0, folder
    )
    if arguments.imagenet:
        files = sorted(arguments.imagenet.glob("n*.JPEG"))
        rows = np.stack(
            [Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR) for file in files]
        )
        model = models / "mobilenet_v1_025_224_f32.tflite"
        order = np.arange(len(files))
        yield picture_case(model, [w8a8, w4a8], rows / np.float32(127.5) - 1, order + 1, order % 2 == 0, folder)
    if arguments.language:
        model, text = arguments.language
        lines = [line for line in text.read_text().splitlines() if len(line) > 500]
        keys = {"tokenizer": "distilbert/distilgpt2"}
        calibration = {"data": pa.table({"text": lines[:CALIBRATION_DOCUMENTS]}), "calibration_rows": len(lines)}
        other = {"data": pa.table({"text": lines[-SCORED_DOCUMENTS:]})}
        yield Case(model, [{"scheme": "w4"}], calibration | keys, other | keys, ALGORITHMS[:2])


def ours(case: Case, keys: dict[str, Any], output: Path) -> float:
    since = time.process_time()
    pipeline.quantize({"model": case.model, "output": output, "workers": 0} | keys)
    return time.process_time() - since


def theirs(python: str, case: Case, scheme: str, algorithm: str, output: Path) -> float | None:
    script = Path(__file__).with_name("ai_edge_quantize.py")
    rows = output.with_name("rows.npy")
    done = subprocess.run([python, script, case.model, rows, output, scheme, algorithm], capture_output=True, text=True)
    if done.returncode:
        print(f"  {algorithm} failed: {done.stderr.strip().splitlines()[-1][:150]}")
        return None
    return float(done.stdout.split()[-1])


def measure(case: Case, keys: dict[str, Any], peer: str, folder: Path) -> None:
    print(f"\n{case.model.stem}, {', '.join(map(str, keys.values()))}", flush=True)
    seconds: dict[str, float | None] = {"circleval": ours(case, keys | case.calibration, folder / "circleval.tflite")}
    if keys["scheme"] == "w4":
        seconds["circleval_without_data"] = ours(case, keys, folder / "circleval_without_data.tflite")
    for name in case.algorithms if keys["scheme"] != "mixed" else ():
        seconds[name] = theirs(peer, case, keys["scheme"], name, folder / f"{name}.tflite")
    files = [folder / f"{name}.tflite" for name, spent in seconds.items() if spent]
    job = {"models": [case.model, *files], "out": folder / "out", "overwrite": True, "outputs": "none", "workers": 0}
    summary = pipeline.compare(job | case.other)
    compared = {comparison["candidate"]: comparison["metrics"] for comparison in summary["comparisons"]}
    for model, profile in zip(summary["models"], pipeline.profile([case.model, *files])["models"]):
        figures = model["metrics"] | compared.get(model["name"], {})
        shown = [f"{key} {figures[key]:.4g}" for key in ("top1", "sqnr_db", "perplexity", "kl") if key in figures]
        shown += [f"{spent:.1f} s"] if (spent := seconds.get(model["name"])) else []
        shown += [f"on LiteRT {ratio:.2f} of float"] if (ratio := profile["latency_ratio"]) else []
        print(f"  {model['name']:26}{model['bytes']:>12,} bytes  {'  '.join(shown)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--imagenet", type=Path, help="a clone of EliSchwartz/imagenet-sample-images")
    parser.add_argument("--language", type=Path, nargs=2, help="DistilGPT2 in float, and WikiText-2's test set")
    parser.add_argument("--only", default="", help="a part of a model's name")
    arguments = parser.parse_args()
    pipeline.quantization.run.TIMING_SECONDS = 0
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, threadpoolctl.threadpool_limits(1):
        for case in cases(arguments, Path(folder)):
            for keys in case.schemes if arguments.only in case.model.name else ():
                measure(case, keys, arguments.peer, Path(folder))


if __name__ == "__main__":
    main()
