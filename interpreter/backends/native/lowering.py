"""The table of what this backend claims. Each module of `kernels` adds its operators to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from interpreter.backends.native.memory import Border, can_hold
from interpreter.backends.native.program import Program
from interpreter.errors import ModelError
from interpreter.ops.context import NeedsValue, Op, Tensor
from interpreter.runtime.trace import Call


@dataclass(frozen=True)
class Lowered:
    build: Callable[[Program], None]
    """Packs the constants and appends the steps."""
    borders: Mapping[Tensor, Border] = field(default_factory=dict)
    """The operands that `build` will ask for with a border."""
    gains: bool = True
    """False if numpy does as well, so that the node is only worth claiming for the sake of its neighbours."""


Lowering: TypeAlias = Callable[[Op], Lowered | None]
"""Returns None, or asks for the value of an operand that is no constant, to leave the node to numpy.

The state that an operator updates follows its results in `op.outputs`.
"""

_LOWERINGS: dict[str, list[Lowering]] = {}


def lowering(*names: str) -> Callable[[Lowering], Lowering]:
    """Register a way to run these builtin operators. If there are several, no two may accept the same node."""

    def register(function: Lowering) -> Lowering:
        for name in names:
            _LOWERINGS.setdefault(name, []).append(function)
        return function

    return register


def lower(call: Call) -> Lowered | None:
    if call.inferred is None or call.inferred.simulated:
        return None
    if not all(map(can_hold, [*(tensor for tensor in call.inputs if not tensor.is_constant), *call.outputs])):
        return None
    if any(tensor.size == 0 for tensor in call.inputs if tensor.rank > 1):
        return None
    op = replace(call.op, outputs=call.outputs)
    try:
        return next(filter(None, (function(op) for function in _LOWERINGS.get(call.node.op, ()))), None)
    except (NeedsValue, ModelError):  # if the node is at fault, numpy's kernel says so
        return None
