"""The runtimes that circleval is measured against, and the way that all are timed."""

import platform
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, TensorSpec, load
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir.types import Array

Clock = Callable[[], float]
PEER_BATCHES = (1, 4, 16, 64, 256, 1024, 4096, 16384)
_LONGEST_PEER_CALL_SECONDS = 0.25
_OPENVINO = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": 1,
    "NUM_STREAMS": 1,
    "ENABLE_CPU_PINNING": False,
}


@dataclass(frozen=True)
class Runner:
    """One call runs `rows` rows, from arrays in host memory to arrays in host memory."""

    call: Callable[[], object]
    rows: float

    def rate(self, seconds: float, clock: Clock = time.perf_counter) -> float:
        calls = 0
        start = clock()
        while (elapsed := clock() - start) < seconds or not calls:
            self.call()
            calls += 1
        return calls * self.rows / elapsed


def race(
    runners: Mapping[str, Runner], seconds: float, rounds: int = 5, clock: Clock = time.perf_counter
) -> dict[str, float]:
    """Median rows a second. The runners take turns, so that a drifting clock or a neighbour hits all alike."""
    for runner in runners.values():
        runner.call()
    rates = np.array([[runner.rate(seconds / rounds, clock) for runner in runners.values()] for _ in range(rounds)])
    return dict(zip(runners, np.median(rates, axis=0).tolist()))


def random_rows(specs: Sequence[TensorSpec], count: int) -> list[Array]:
    """Free dimensions other than the batch are 64; wide integers are ids, and stay small."""
    rng = np.random.default_rng(0)
    inputs = []
    for spec in specs:
        sizes = enumerate(zip(spec.shape, spec.shape_signature))
        shape = (count, *(64 if free < 0 and axis else size for axis, (size, free) in sizes))
        if spec.dtype.kind in "iu":
            bounds = (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max) if spec.dtype.itemsize <= 2 else (0, 9)
            inputs.append(rng.integers(*bounds, shape, spec.dtype))
        else:
            inputs.append(rng.random(shape, np.float32) < 0.2 if spec.dtype == bool else rng.random(shape, np.float32))
    return inputs


def circleval(interpreter: Interpreter, inputs: Sequence[Array]) -> Runner:
    named = {spec.name: rows for spec, rows in zip(interpreter.inputs, inputs)}
    return Runner(lambda: interpreter.run(named), len(inputs[0]))


def litert(path: Path, inputs: Sequence[Array], batch: int = 1, *, reference: bool = False) -> Runner:
    """Raises if the model cannot be resized to `batch`, or then no longer gives a result for each row."""
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    lite = LiteRT(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    feeds = [(detail["index"], array) for detail, array in zip(lite.get_input_details(), _batched(inputs, batch))]
    results = lite.get_output_details()
    for (index, array), detail in zip(feeds, lite.get_input_details()):
        if array.shape != tuple(detail["shape"]):
            lite.resize_tensor_input(index, array.shape)
    lite.allocate_tensors()

    def call() -> list[Array]:
        for index, array in feeds:
            lite.set_tensor(index, array)
        lite.invoke()
        return [lite.get_tensor(detail["index"]) for detail in results]

    return _checked(call, batch)


def openvino(path: Path) -> Callable[[Sequence[Array], int], Runner]:
    """Makes runners as `litert` does. Raises `ImportError` if OpenVINO is not installed."""
    from openvino import Core

    core = Core()
    try:
        model = core.read_model(path)
    except RuntimeError:  # it misses weights that follow the flatbuffer, so it gets the same model with them inside
        with tempfile.TemporaryDirectory() as folder:
            (twin := Path(folder, "twin.tflite")).write_bytes(write_module(load(path), TFLITE))
            model = core.read_model(twin)

    def runner(inputs: Sequence[Array], batch: int) -> Runner:
        feeds = _batched(inputs, batch)
        resized = model.clone()
        resized.reshape({at: list(array.shape) for at, array in enumerate(feeds)})
        request = core.compile_model(resized, "CPU", _OPENVINO).create_infer_request()
        return _checked(lambda: request.infer(feeds, share_inputs=True).to_tuple(), batch)

    return runner


def _batched(inputs: Sequence[Array], batch: int) -> list[Array]:
    if batch > 1 and any(rows.shape[1:2] != (1,) for rows in inputs):
        raise ValueError("no batch axis")
    return [np.resize(rows, (batch, *rows.shape[2:])) if batch > 1 else rows[0] for rows in inputs]


def _checked(call: Callable[[], Sequence[Array]], batch: int) -> Runner:
    if any(output.shape[:1] != (batch,) for output in call()) and batch > 1:
        raise ValueError("batch 1 is baked in")
    return Runner(call, batch)


def at_best_batch(peer: Callable[[Sequence[Array], int], Runner], inputs: Sequence[Array], seconds: float) -> Runner:
    best = peer(inputs, 1)
    rate = best.rate(seconds / 4)
    for batch in PEER_BATCHES[1:]:
        # A call that takes this long has nothing left to gain from a larger batch.
        if batch > 4 + rate * _LONGEST_PEER_CALL_SECONDS:
            break
        try:
            larger = peer(inputs, batch)
        except (RuntimeError, ValueError):
            break
        rates = race({"best": best, "larger": larger}, seconds, 3, time.process_time)
        best = larger if rates["larger"] > rates["best"] else best
        rate = max(rates.values())
    return best


def xnnpack_at_best_batch(path: Path, inputs: Sequence[Array], seconds: float) -> Runner:
    return at_best_batch(partial(litert, path), inputs, seconds)


def onert(path: Path, inputs: Sequence[Array]) -> Runner:
    from onert import infer

    session = infer.session(str(path), "cpu")
    row = [rows[0] for rows in inputs]
    return Runner(lambda: session.infer(row), 1)


def tflite_micro(path: Path, inputs: Sequence[Array]) -> Runner:
    from tflite_micro import runtime

    micro = runtime.Interpreter.from_file(str(path), arena_size=1 << 26)

    def call() -> Array:
        for at, rows in enumerate(inputs):
            micro.set_input(rows[0], at)
        micro.invoke()
        return micro.get_output(0)

    return Runner(call, 1)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    features = [flag for flag in ("avx2", "avx512_vnni", "avx_vnni", "amx_int8") if f" {flag}" in text]
    return f"{name[1] if name else platform.processor()} ({', '.join(features) or platform.machine()})"
