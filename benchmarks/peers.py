"""The runtimes that circleval is measured against, and the way that all are timed."""

import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, TensorSpec
from interpreter.ir.types import Array

PEER_BATCHES = (1, 4, 16, 64, 256, 1024, 4096, 16384)
_LONGEST_PEER_CALL_SECONDS = 0.25


@dataclass(frozen=True)
class Runner:
    """One call runs `rows` rows, from arrays in host memory to arrays in host memory."""

    call: Callable[[], object]
    rows: float

    def rate(self, seconds: float) -> float:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            self.call()
            calls += 1
        return calls * self.rows / elapsed


def race(runners: Mapping[str, Runner], seconds: float, rounds: int = 5) -> dict[str, float]:
    """Median rows a second. The runners take turns, so that a drifting clock or a neighbour hits all alike."""
    for runner in runners.values():
        runner.call()
    rates = np.array([[runner.rate(seconds / rounds) for runner in runners.values()] for _ in range(rounds)])
    return dict(zip(runners, np.median(rates, axis=0).tolist()))


def random_rows(specs: Sequence[TensorSpec], count: int) -> list[Array]:
    """Free dimensions other than the batch are 64; wide integers are ids, and stay small."""
    rng, inputs = np.random.default_rng(0), []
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
    feeds = [(detail["index"], rows[0]) for detail, rows in zip(lite.get_input_details(), inputs)]
    results = lite.get_output_details()
    if batch > 1:
        if any(rows.shape[1:2] != (1,) for rows in inputs):
            raise ValueError("no batch axis")
        feeds = [(index, np.resize(rows, (batch, *rows.shape[2:]))) for (index, _), rows in zip(feeds, inputs)]
    for (index, array), detail in zip(feeds, lite.get_input_details()):
        if array.shape != tuple(detail["shape"]):
            lite.resize_tensor_input(index, array.shape)
    lite.allocate_tensors()

    def call() -> list[Array]:
        for index, array in feeds:
            lite.set_tensor(index, array)
        lite.invoke()
        return [lite.get_tensor(detail["index"]) for detail in results]

    if any(output.shape[:1] != (batch,) for output in call()) and batch > 1:
        raise ValueError("batch 1 is baked in")
    return Runner(call, batch)


def xnnpack_at_best_batch(path: Path, inputs: Sequence[Array], seconds: float) -> Runner:
    best = litert(path, inputs)
    rate = best.rate(seconds / 4)
    for batch in PEER_BATCHES[1:]:
        # A call that takes this long has nothing left to gain from a larger batch.
        if batch > 4 + rate * _LONGEST_PEER_CALL_SECONDS:
            break
        try:
            larger = litert(path, inputs, batch)
        except (RuntimeError, ValueError):
            break
        rates = race({"best": best, "larger": larger}, seconds, rounds=3)
        best = larger if rates["larger"] > rates["best"] else best
        rate = max(rates.values())
    return best


def onert(path: Path, inputs: Sequence[Array]) -> Runner:
    from onert import infer

    session, row = infer.session(str(path), "cpu"), [rows[0] for rows in inputs]
    return Runner(lambda: session.infer(row), 1)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    features = [flag for flag in ("avx2", "avx512_vnni", "avx_vnni", "amx_int8") if f" {flag}" in text]
    return f"{name[1] if name else platform.processor()} ({', '.join(features) or platform.machine()})"
