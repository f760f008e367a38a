"""Generates the kernel for one node, from a `.cu` template with its shapes and types as constants."""

import math
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import TypeAlias

import cupy
import numpy as np

from interpreter.backends.cuda.lowering import DeviceArray
from interpreter.ir.types import DType, Shape
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.window import Window

Constants: TypeAlias = Mapping[str, int | float | DType]

_BLOCK = 128
_C_TYPES = {DType.FLOAT32: "float", DType.INT8: "signed char", DType.UINT8: "unsigned char", DType.INT16: "short"}


def _declaration(name: str, constant: int | float | DType) -> str:
    if isinstance(constant, DType):
        return f"using {name} = {_C_TYPES[constant]};"
    if isinstance(constant, float):
        return f"#define {name} __int_as_float({np.float32(constant).view(np.int32)})"  # C has no literal for infinity
    return f"constexpr int {name} = {int(constant)};"


def generate(templates: Sequence[str], constants: Constants, shape: Shape) -> Callable[..., DeviceArray]:
    """Returns a function of (threads, work, x, *tables) that launches the kernel and returns its result.

    The result has the type `Out`, and the kernel's parameters are (work, x, *tables, result). CuPy caches the compiled
    code on disk.
    """
    folder = files("interpreter.backends.cuda.kernels")
    parts = [
        *map(_declaration, constants, constants.values()),
        *((folder / n).read_text() for n in ("common.cuh", *templates)),
    ]
    kernel = cupy.RawKernel("\n".join(parts), "run", options=("--std=c++17",))
    result_type = constants["Out"]
    assert isinstance(result_type, DType)

    def launch(threads: int, work: int, x: DeviceArray, *tables: DeviceArray) -> DeviceArray:
        result = cupy.empty((len(x), *shape), result_type.numpy)
        kernel((math.ceil(threads / _BLOCK),), (_BLOCK,), (np.int32(work), x, *tables, result))
        return result

    return launch


def window_constants(window: Window) -> Constants:
    fields = {"IN": window.input, "OUT": window.output, "KERNEL": window.kernel}
    fields |= {"STRIDE": window.stride, "DILATION": window.dilation, "BEFORE": window.before}
    sizes = {f"{name}_{axis}": size for name, pair in fields.items() for axis, size in zip("HW", pair)}
    return sizes | {"PADDED": any(window.before + window.after)}


def clamp_constants(clamp: Clamp, dtype: DType) -> Constants:
    kind = int if dtype.is_integer else float
    return {"LOW": kind(clamp.low), "HIGH": kind(clamp.high)}
