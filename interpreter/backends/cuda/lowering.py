"""The table of what this backend claims."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from interpreter.backends.claiming import Lowerings
from interpreter.trace.calls import Call

DeviceArray: TypeAlias = Any
DeviceKernel: TypeAlias = Callable[..., DeviceArray | tuple[DeviceArray, ...]]
"""Like a numpy kernel's `execute`, on CuPy arrays. It queues work on the current stream and does not wait for it."""

MAX_ELEMENTS = 1 << 30
"""The most elements of one tensor over a chunk of rows, so that generated code can index with 32 bits."""


@dataclass(frozen=True)
class Lowered:
    kernel: DeviceKernel
    gains: bool = True
    """False if it only moves values, which is no reason to cross to the device."""
    packed: tuple[int, ...] = ()
    """The constant operands that the kernel has its own copy of, and gets None for."""


lowering = Lowerings[Lowered]()


def lower(call: Call) -> Lowered | None:
    tensors = [*call.inputs, *call.outputs]
    if any(t.dtype.numpy.hasobject or not (t.is_constant or 0 < t.size <= MAX_ELEMENTS) for t in tensors):
        return None
    return lowering.first(call.op)
