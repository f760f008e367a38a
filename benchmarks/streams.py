"""Steps a second of models with state, against a loop around LiteRT with XNNPACK.

python -m benchmarks.streams MODELS_FOLDER [--only TEXT] [--seconds S]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from threadpoolctl import threadpool_limits

from benchmarks import peers
from interpreter import Interpreter
from interpreter.ir.types import Array

MODELS = ("wakeword_okay_nabu_int8", "lyragan_streaming", "keyword_svdf_int8", "mnist_lstm_f32", "mnist_lstm_int8")
_ROWS = 256
_MEAN_STEPS = 50
_STEPS_ALONE = 2000


def litert_loop(path: Path, steps: Array) -> peers.Runner:
    """One interpreter that is never reset, which spares it what a new clip would cost."""
    lite = LiteRT(str(path), num_threads=1)
    lite.allocate_tensors()
    source, result = (details[0]["index"] for details in (lite.get_input_details(), lite.get_output_details()))

    def call() -> list[Array]:
        outputs = []
        for step in steps:
            lite.set_tensor(source, step)
            lite.invoke()
            outputs.append(lite.get_tensor(result))
        return outputs

    return peers.Runner(call, len(steps))


def streamed(interpreter: Interpreter, lengths: Array) -> peers.Runner:
    (steps,) = peers.random_rows(interpreter.inputs, int(lengths.sum()))
    inputs = {interpreter.inputs[0].name: np.split(steps, np.cumsum(lengths)[:-1])}
    return peers.Runner(lambda: interpreter.stream(inputs), len(steps))


def measure(path: Path, seconds: float) -> dict[str, float]:
    interpreter = Interpreter(path)
    mixed = np.random.default_rng(0).integers(_MEAN_STEPS // 2, _MEAN_STEPS * 3 // 2, _ROWS, endpoint=True)
    runners = {
        "XNNPACK": litert_loop(path, peers.random_rows(interpreter.inputs, 200)[0]),
        f"{_ROWS} rows": streamed(interpreter, mixed),
        "16 rows": streamed(interpreter, mixed[:16]),
        "one row": streamed(interpreter, np.array([_STEPS_ALONE])),
    }
    return peers.race(runners, seconds, clock=time.process_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", default="", help="the models whose names hold this text")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each runner")
    arguments = parser.parse_args()
    threadpool_limits(1)
    print(f"{peers.cpu_name()}\n")
    print(f"| Model | XNNPACK steps/s | {_ROWS} rows | 16 rows | one row |\n|---|--:|--:|--:|--:|")
    for name in (name for name in MODELS if arguments.only in name):
        peer, *ours = measure(arguments.models / f"{name}.tflite", arguments.seconds).values()
        print(f"| `{name}` | {peer:,.0f} | {' | '.join(f'{rate / peer:.2f}' for rate in ours)} |", flush=True)


if __name__ == "__main__":
    main()
