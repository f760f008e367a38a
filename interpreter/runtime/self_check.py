"""Runs a few layers as generated code and on numpy. The native backend starts this once, as a process of its own."""

import json
import time
from typing import Any

import numpy as np

from interpreter.ir import DType, Graph, Module, Node, Quantization, TensorType, Value
from interpreter.ir.types import Array, Shape
from interpreter.runtime.interpreter import Interpreter

_ROWS = 32
_SIDE = 8
_CHANNELS = 128
_TIMED_RUNS = 20


def _layers(dtype: DType, random: np.random.Generator) -> tuple[Module, Array]:
    """A convolution, a depthwise one and a dense layer, with rows for them."""
    is_float = dtype is DType.FLOAT32

    def tensor(name: str, shape: Shape, scale: float, data: Array | None = None) -> Value:
        return Value(name, TensorType(dtype, shape, None if is_float else Quantization(scale, 0)), data)

    def numbers(shape: Shape) -> Array:
        codes = random.integers(-127, 128, shape)
        return np.asarray(codes / 1024 if is_float else codes, dtype.numpy)

    image = (1, _SIDE, _SIDE, _CHANNELS)
    graph = Graph("check", [last := tensor("input", image, 1.0)])
    window: dict[str, Any] = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    for op, weights, result, scale, options in (
        ("CONV_2D", (_CHANNELS, 3, 3, _CHANNELS), image, 4e3, window),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, _CHANNELS), image, 1e6, window | {"depth_multiplier": 1}),
        ("FULLY_CONNECTED", (_CHANNELS, _CHANNELS), (_SIDE * _SIDE, _CHANNELS), 1e9, {}),
    ):
        operands = [last, tensor(f"{op} weights", weights, 1.0, numbers(weights)), None]
        last = tensor(op, result, scale)
        graph.insert(Node(op, operands, [last], options))
    graph.outputs = [last]
    return Module([graph]), numbers((_ROWS, *image))


def check() -> tuple[str | None, float]:
    """Returns a description of the fault, or None; and the least time that the int8 layers have taken."""
    random = np.random.default_rng(0)
    for dtype, tolerance in ((DType.FLOAT32, 1e-4), (DType.INT8, 0)):
        module, rows = _layers(dtype, random)
        native = Interpreter(module, "native")
        [found] = native.run({"input": rows}).values()
        [expected] = Interpreter(module, "numpy").run({"input": rows}).values()
        if not np.allclose(found, expected, rtol=0, atol=tolerance):
            return f"its {dtype} layers give other results than numpy", 0.0
    times = []
    for _ in range(_TIMED_RUNS):
        since = time.perf_counter()
        native.run({"input": rows})
        times.append(time.perf_counter() - since)
    return None, min(times)


def main() -> None:
    print(json.dumps(check()))
