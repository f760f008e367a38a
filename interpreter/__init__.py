"""Models in, arrays out: an interpreter for `.circle` and `.tflite` that runs many rows at once."""

from interpreter.errors import ModelError, RowError, UnsupportedError
from interpreter.export import save
from interpreter.formats import load
from interpreter.limits import Limits
from interpreter.ops.families.custom import register_kernel
from interpreter.passes import optimize
from interpreter.runtime.interpreter import Interpreter
from interpreter.runtime.ports import TensorSpec
from interpreter.runtime.timing import KernelTiming
from interpreter.summary import summarize
from interpreter.trace.inference import infer_shapes

__all__ = [
    "Interpreter",
    "KernelTiming",
    "Limits",
    "ModelError",
    "RowError",
    "TensorSpec",
    "UnsupportedError",
    "infer_shapes",
    "load",
    "optimize",
    "register_kernel",
    "save",
    "summarize",
]
