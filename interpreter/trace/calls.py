"""A graph specialized to the shapes of its inputs: a plain list of calls on tensors, with all state made explicit.

Variables and resources are called *cells*. While tracing, each cell maps to the tensor that last wrote it. The body of
an IF or a WHILE takes and returns every cell, beside its own inputs and outputs. So no later stage has to deal with
state.
"""

from dataclasses import dataclass, field

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Inferred, Op, Tensor
from interpreter.ops.contract.gain import WRAPPING_GAIN, gain
from interpreter.trace.cells import Accesses, Cells

PERMUTE = "PERMUTE"


@dataclass(eq=False)
class Call:
    """One call of a node on traced tensors. In `outputs`, any updated state follows its results."""

    node: Node
    op: Op
    outputs: list[Tensor]
    inferred: Inferred | None = None
    """None where the shape rule can only run once the data is there."""
    bodies: tuple["Trace", ...] = ()
    """The branches of an IF or a STABLEHLO_CASE; condition and body of a WHILE."""

    @classmethod
    def permute(cls, source: Tensor, copy: Tensor) -> "Call":
        """An internal copy, which no file holds."""
        node = Node(PERMUTE, [], [])
        return cls(node, Op(node, [source], [copy], "dynamic-range"), [copy])

    @property
    def inputs(self) -> list[Tensor]:
        return [operand for operand in self.op.operands if operand is not None]

    @property
    def varies_by_row(self) -> bool:
        return any(operand.varies_by_row for operand in self.inputs)

    @property
    def is_static(self) -> bool:
        """Whether a backend may take the call: the rule has accepted it, every shape is known, and no shift
        overflows."""
        known = self.inferred is not None and all(output.known_shape is not None for output in self.outputs)
        return known and gain(self.op) < WRAPPING_GAIN


@dataclass(eq=False)
class Trace:
    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    """The calls. Nodes whose results are already known are not among them: those became constant tensors."""
    tensors: dict[Value, Tensor] = field(default_factory=dict)
    problems: list[ModelError] = field(default_factory=list)
    """Why no row can get through. A fault in a branch is not among them, since rows may never go there."""
    cells: Cells = field(default_factory=dict)
    """The state cells, as the entry point leaves them."""
    accesses: Accesses = field(default_factory=Accesses)

    def all_calls(self) -> list[Call]:
        return [inner for call in self.calls for inner in (call, *(c for b in call.bodies for c in b.all_calls()))]


def branch_taken(choice: Array, branches: int) -> Array:
    """Truth takes the first branch, and an index out of range the last."""
    if choice.dtype == bool:
        return np.where(choice, 0, 1)
    return np.where((choice >= 0) & (choice < branches), choice, branches - 1)
