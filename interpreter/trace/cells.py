"""The cells that hold a model's state, and which of them an invocation leaves to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Tensor
from interpreter.ops.contract.registry import find_operator
from interpreter.ops.families.state import UNSET, resource_key

Cell: TypeAlias = Value | str | Node
"""A variable tensor, the name of a resource, or a node that has state of its own."""
Cells: TypeAlias = dict[Cell, Tensor]


def fresh_cells(graph: Graph) -> Cells:
    cells: Cells = {}
    for reached in reachable_graphs([graph]):
        for key in filter(None, map(resource_key, reached)):
            cells[key] = Tensor(key, DType.RESOURCE, None, UNSET.shape, UNSET)
        for node in reached:
            if (entry := find_operator(node)) and entry.own_state:
                cells[node] = Tensor(node.name, DType.RESOURCE, None, UNSET.shape, UNSET)
        for value in (value for value in reached.values() if value.is_variable):
            kind = value.type
            # LiteRT resets int8 state to its zero point, and all other state to zero bytes.
            zero = kind.quantization.zero_point.flat[0] if kind.dtype is DType.INT8 and kind.quantization else 0
            cells[value] = Tensor.of(value, kind.shape, np.full(kind.shape, zero).astype(kind.dtype.numpy))
    return cells


class Accesses:
    """The reads and writes of one invocation, in the order in which they are traced."""

    def __init__(self) -> None:
        self.inherited: set[Cell] = set()
        """The cells that may be read as the invocation before left them."""
        self._written: set[Cell] = set()
        self._surely_written: set[Cell] = set()
        self._starts_late = False

    @property
    def lasting(self) -> bool:
        """Whether an invocation may give something else than the first would."""
        return self._starts_late or not self.inherited.isdisjoint(self._written)

    def read(self, cell: Cell) -> None:
        if cell not in self._surely_written:
            self.inherited.add(cell)

    def write(self, cell: Cell) -> None:
        self._written.add(cell)
        self._surely_written.add(cell)

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Wraps the tracing of a branch or a loop's body, which may not run."""
        before = set(self._surely_written)
        try:
            yield
        finally:
            self._surely_written = before

    @contextmanager
    def once(self) -> Iterator[None]:
        """Wraps the tracing of CALL_ONCE.

        If it comes before any other access to the cells, it only sets their initial values.
        """
        self._starts_late |= bool(self.inherited or self._written)
        before = set(self.inherited), set(self._written), set(self._surely_written)
        try:
            yield
        finally:
            self.inherited, self._written, self._surely_written = before
