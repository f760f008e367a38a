"""Values, nodes and graphs. The mutators here own the use-def links, and refuse to leave one dangling."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from interpreter.errors import shortened
from interpreter.ir.deferred import Stored, whole_of
from interpreter.ir.options import complete_options
from interpreter.ir.types import Array, DType, Quantization, Sparsity, TensorType


class Use(NamedTuple):
    node: "Node"
    position: int


class Value:
    """A tensor: a graph input, a constant (`data`), a variable, or a result of its one `producer`."""

    def __init__(self, name: str, type: TensorType, data: Stored | None = None, *, is_variable: bool = False) -> None:
        self.name = name
        self.type = type
        self.stored = data
        """`data`, which may not have been unpacked yet. Asking for this reads nothing."""
        self.is_variable = is_variable
        self.sparsity: Sparsity | None = None
        self.recorded_range: tuple[Array, Array] | None = None
        """The minimum and maximum that calibration left in the file."""
        self._producer: Node | None = None
        self._uses: dict[Use, None] = {}

    @classmethod
    def constant(
        cls, name: str, data: npt.ArrayLike, dtype: DType | None = None, quantization: Quantization | None = None
    ) -> "Value":
        array = np.asarray(data, dtype.numpy if dtype else None)
        return cls(name, TensorType(dtype or DType.of(array.dtype), array.shape, quantization), array)

    @property
    def data(self) -> Array | None:
        return whole_of(self.stored)

    @data.setter
    def data(self, data: Array | None) -> None:
        self.stored = data

    @property
    def producer(self) -> "Node | None":
        return self._producer

    @property
    def uses(self) -> tuple[Use, ...]:
        """Where nodes read this value. Being a graph's output is not a use."""
        return tuple(self._uses)

    @property
    def use_count(self) -> int:
        return len(self._uses)

    @property
    def is_constant(self) -> bool:
        return self.stored is not None and not self.is_variable

    def __repr__(self) -> str:
        return f"Value({self.name!r}: {self.type})"


class Node:
    """One operator. It uses its inputs and produces its outputs for as long as it stands in a graph."""

    def __init__(
        self,
        op: str,
        inputs: Iterable[Value | None],
        outputs: Iterable[Value],
        options: Mapping[str, Any] | None = None,
        *,
        origins: Iterable[int] = (),
        version: int = 1,
        intermediates: Iterable[Value] = (),
    ) -> None:
        self.op = op
        self.options = complete_options(op, options or {})
        self.origins = tuple(origins)
        """Indices of the file's operators that this node stands for; the first is the one that it is reported as."""
        self.version = version
        self.intermediates = tuple(intermediates)
        """Never computed: they carry the scales of an integer LSTM's inner values."""
        self._inputs = list(inputs)
        self._outputs = tuple(outputs)
        self._graph: Graph | None = None
        self._previous: Node | None = None
        self._next: Node | None = None

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """None stands for an omitted optional input."""
        return tuple(self._inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._outputs

    @property
    def graph(self) -> "Graph | None":
        return self._graph

    @property
    def label(self) -> str:
        """The operator as users know it: a custom operator goes by its code."""
        return str(self.options["code"]) if self.op == "CUSTOM" else self.op

    @property
    def name(self) -> str:
        return self._outputs[0].name if self._outputs else ""

    @property
    def subgraphs(self) -> list["Graph"]:
        groups = (option if isinstance(option, tuple) else (option,) for option in self.options.values())
        return [item for group in groups for item in group if isinstance(item, Graph)]

    def set_input(self, position: int, value: Value | None) -> None:
        """Change one input. A position past the end lengthens the list with omitted inputs."""
        if position < 0:
            raise IndexError(f"input positions start at 0, not {position}")
        if self._graph is not None and value is not None:
            self._graph._require_defined(value)
            if value.producer is self:
                raise ValueError(f"{self} cannot read its own result {value.name!r}")
        self._inputs.extend([None] * (position + 1 - len(self._inputs)))
        old = self._inputs[position]
        self._inputs[position] = value
        if self._graph is not None:
            if old is not None:
                del old._uses[Use(self, position)]
            if value is not None:
                value._uses[Use(self, position)] = None

    def __repr__(self) -> str:
        where = f"operator {self.origins[0]} " if self.origins else ""
        subgraph = f" of subgraph {self._graph.origin}" if self._graph is not None and self._graph.origin else ""
        return f"{where}{self.label}{f' {shortened(self.name)!r}' if self.name else ''}{subgraph}"


class Graph:
    """Nodes in an order in which they can run. It may be edited while it is iterated over."""

    def __init__(self, name: str = "", inputs: Iterable[Value] = (), *, origin: int | None = None) -> None:
        self.name = name
        self.inputs = list(inputs)
        self.outputs: list[Value] = []
        self.origin = origin
        """Its index among the file's subgraphs."""
        self._first: Node | None = None
        self._last: Node | None = None
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Node]:
        node = self._first
        while node is not None:
            if node._graph is self:
                yield node
            node = node._next

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {self._count} nodes)"

    def values(self) -> list[Value]:
        """Every value that the graph mentions, once, in order of appearance."""
        found = dict.fromkeys(self.inputs)
        for node in self:
            found.update((value, None) for value in (*node.inputs, *node.outputs) if value is not None)
        return list(found | dict.fromkeys(self.outputs))

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Put `node` ahead of `before`, or at the end."""
        if node._graph is not None:
            raise ValueError(f"{node} already stands in a graph")
        if before is not None and before._graph is not self:
            raise ValueError(f"{before} is not in this graph")
        for value in filter(None, node.inputs):
            self._require_defined(value)
        for value in node.outputs:
            if self._defines(value) or value.producer is not None or node.outputs.count(value) > 1:
                raise ValueError(f"{value.name!r} is already defined, so {node} cannot produce it")
        node._graph = self
        node._next = before
        node._previous = self._last if before is None else before._previous
        self._link(node._previous, node)
        self._link(node, before)
        self._count += 1
        for position, operand in enumerate(node.inputs):
            if operand is not None:
                operand._uses[Use(node, position)] = None
        for value in node.outputs:
            value._producer = node
        return node

    def erase(self, node: Node) -> None:
        """Remove a node whose results nothing needs."""
        for value in node.outputs:
            if value.use_count or value in self.outputs:
                reader = value.uses[0].node if value.use_count else "the graph's outputs"
                raise ValueError(f"cannot erase {node}: {value.name!r} is still needed by {reader}")
        self._detach(node)

    def replace_node(self, old: Node, new: Node) -> Node:
        """Let `new` take over the place and the very result values of `old`, so that names and uses stay."""
        if new._graph is not None or set(old.outputs) != set(new.outputs):
            raise ValueError(f"{new} must be outside any graph and have the results of {old}")
        for value in filter(None, new.inputs):
            self._require_defined(value)
            if value.producer is old:
                raise ValueError(f"{new} cannot read its own result {value.name!r}")
        following = old._next
        self._detach(old)
        return self.insert(new, before=following)

    def replace_uses(self, old: Value, new: Value, *, outputs: bool = False) -> None:
        """Make every reader of `old`, other than the producer of `new`, read `new`; graph outputs only if asked."""
        self._require_defined(new)
        for node, position in old.uses:
            if node._graph is self and node is not new.producer:
                node.set_input(position, new)
        if outputs:
            self.outputs[:] = [new if value is old else value for value in self.outputs]

    def _detach(self, node: Node) -> None:
        if node._graph is not self:
            raise ValueError(f"{node} is not in this graph")
        # The node keeps its own links, which lets an iteration that stands on it go on.
        self._link(node._previous, node._next)
        self._count -= 1
        node._graph = None
        for position, operand in enumerate(node.inputs):
            if operand is not None:
                del operand._uses[Use(node, position)]
        for value in node.outputs:
            value._producer = None

    def _link(self, left: Node | None, right: Node | None) -> None:
        if left is None:
            self._first = right
        else:
            left._next = right
        if right is None:
            self._last = left
        else:
            right._previous = left

    def _defines(self, value: Value) -> bool:
        if value.producer is not None:
            return value.producer.graph is self
        return value.stored is not None or value.is_variable or value in self.inputs

    def _require_defined(self, value: Value) -> None:
        if not self._defines(value):
            raise ValueError(f"{value.name!r} is not an input, a constant, a variable or a result in this graph")


def reachable_graphs(roots: Sequence[Graph]) -> list[Graph]:
    """`roots` and every graph that they call, each once."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for graph in found:
        for callee in (callee for node in graph for callee in node.subgraphs):
            if callee not in seen:
                seen.add(callee)
                found.append(callee)
    return found
