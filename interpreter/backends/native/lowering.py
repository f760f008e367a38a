"""The table of what this backend claims. Each module of `kernels` adds its operators to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from interpreter.backends.claiming import Lowerings
from interpreter.backends.native.memory import Border, can_hold
from interpreter.backends.native.program import Program
from interpreter.ops.contract.context import Tensor
from interpreter.trace.calls import Call


@dataclass(frozen=True)
class Lowered:
    build: Callable[[Program], None]
    """Packs the constants and appends the steps."""
    borders: Mapping[Tensor, Border] = field(default_factory=dict)
    """The operands that `build` will ask for with a border."""
    gains: bool = True
    """False if numpy does as well, so that the node is only worth claiming for the sake of its neighbours."""


lowering = Lowerings[Lowered]()
"""The state that an operator updates follows its results in `op.outputs`."""


def lower(call: Call) -> Lowered | None:
    if call.inferred is None or call.inferred.simulated:
        return None
    if not all(map(can_hold, [*(tensor for tensor in call.inputs if not tensor.is_constant), *call.outputs])):
        return None
    if any(tensor.size == 0 for tensor in call.inputs if tensor.rank > 1):
        return None
    return lowering.first(replace(call.op, outputs=call.outputs))
