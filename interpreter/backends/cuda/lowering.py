"""The table of what this backend claims."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from interpreter.ops.context import NeedsValue, NoIntegerKernel, Op
from interpreter.runtime.trace import Call

DeviceArray: TypeAlias = Any
DeviceKernel: TypeAlias = Callable[..., DeviceArray | tuple[DeviceArray, ...]]
"""Like a numpy kernel's `execute`, on CuPy arrays. It queues work on the current stream and does not wait for it."""

MAX_ELEMENTS = 1 << 30
"""Of one tensor over a chunk of rows, so that generated code can index with 32 bits."""


@dataclass(frozen=True)
class Lowered:
    kernel: DeviceKernel
    computes: bool = True
    """False if it only moves values, which is no reason to cross to the device."""
    packed: tuple[int, ...] = ()
    """The constant operands that the kernel has its own copy of, and gets None for."""


Lowering: TypeAlias = Callable[[Op], Lowered | None]
"""Returns None, or asks for the value of an operand that is no constant, to pass the node on."""

_LOWERINGS: dict[str, list[Lowering]] = {}


def lowering(*names: str) -> Callable[[Lowering], Lowering]:
    """Register a way to run these builtin operators. The first that accepts a node has it."""

    def register(function: Lowering) -> Lowering:
        for name in names:
            _LOWERINGS.setdefault(name, []).append(function)
        return function

    return register


def lower(call: Call) -> Lowered | None:
    tensors = [*call.inputs, *call.outputs]
    if any(t.dtype.numpy.hasobject or not (t.is_constant or 0 < t.size <= MAX_ELEMENTS) for t in tensors):
        return None
    for function in _LOWERINGS.get(call.node.op, ()):
        try:
            if lowered := function(call.op):
                return lowered
        except (NeedsValue, NoIntegerKernel):
            continue
    return None
