"""The edits that rules make. The rewriter keeps facts and origins true, and tells the driver where to look next."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from interpreter.ir.effects import has_effects
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType, Quantization, Shape, TensorType
from interpreter.ir.versions import least_version
from interpreter.limits import Limits
from interpreter.ops.contract.registry import is_pure
from interpreter.passes.facts import Facts
from interpreter.passes.failure import can_fail
from interpreter.passes.operators import unmarked_state


class Rewriter:
    def __init__(self, module: Module, limits: Limits) -> None:
        self.module = module
        self.facts = Facts(module, limits)
        self.touched: list[Node] = []
        """Nodes that are new or have new neighbours."""
        self.shapes_revealed = False
        """Set by a rule that gives an operator with a kernel in place of one without."""
        self._outputs = {value for graph in module.graphs for value in graph.outputs}
        self._states = {value for graph in module.graphs for node in graph for value in unmarked_state(node).values()}
        self._taken = {value.name for graph in module.graphs for value in graph.values()}
        self._suffixes: defaultdict[str, int] = defaultdict(int)
        self._loose: list[Node] = []
        self._superseded: set[Node] = set()
        self._absorbed: defaultdict[Node, list[Node]] = defaultdict(list)

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def holds_state(self, value: Value) -> bool:
        """LiteRT writes to such a tensor in place, so it must stay its reader's own."""
        return value in self._states

    def is_unused(self, node: Node) -> bool:
        return not any(value.use_count or value in self._outputs for value in node.outputs)

    def producer(self, value: Value | None, *ops: str) -> Node | None:
        """The node that gives `value`, if it is a pure one of `ops`."""
        node = value.producer if value else None
        return node if node is not None and node.op in ops and is_pure(node) else None

    def sole_producer(self, value: Value | None, *ops: str) -> Node | None:
        """The node that produces `value`, if only one reader needs that value."""
        private = value is not None and value.use_count == 1 and value not in self._outputs
        return self.producer(value, *ops) if private else None

    def constant(
        self, near: Value, data: npt.ArrayLike, dtype: DType | None = None, quantization: Quantization | None = None
    ) -> Value:
        """A new constant, named after `near`."""
        return Value.constant(self._fresh_name(near, "constant"), np.asarray(data, order="C"), dtype, quantization)

    def ints(self, near: Value, data: npt.ArrayLike) -> Value:
        return self.constant(near, data, DType.INT32)

    def emit(
        self,
        before: Node,
        op: str,
        inputs: Sequence[Value | None],
        kind: TensorType,
        options: Mapping[str, Any] | None = None,
        *,
        like: Value | None = None,
        stands_for: Iterable[Node] | None = None,
    ) -> Value:
        """Inserts a node ahead of `before`, and returns its one result. By default it gets the origins of `before`.

        `kind` is the result's type. Its shape must be derived from the known facts about `like`, which by default is
        the first result of `before`.
        """
        result = self.temporary(like or before.outputs[0], op, kind)
        self.insert(before, Node(op, inputs, [result], options), [before] if stands_for is None else stands_for)
        return result

    def temporary(self, like: Value, op: str, kind: TensorType) -> Value:
        """A result for a node that is about to be inserted."""
        result = Value(self._fresh_name(like, op.lower()), kind)
        self.facts.note_new(result, like)
        return result

    def insert(self, before: Node, node: Node, stands_for: Iterable[Node]) -> None:
        _graph_of(before).insert(node, before)
        self._adopt(node, stands_for)

    def replace(
        self,
        node: Node,
        op: str,
        inputs: Sequence[Value | None],
        options: Mapping[str, Any] | None = None,
        *,
        fuses: Sequence[Node] = (),
        stands_for: Iterable[Node] | None = None,
    ) -> Node:
        """Let a new node give the results of `node`. It does the work of `fuses` too, the main one first."""
        new = Node(op, inputs, node.outputs, options, intermediates=node.intermediates)
        self._loosen(node.inputs)
        _graph_of(node).replace_node(node, new)
        self._superseded.update(fuses)
        self._adopt(new, [*fuses, node] if stands_for is None else stands_for)
        self.touched += (use.node for value in new.outputs for use in value.uses)
        return new

    def bypass(self, value: Value, source: Value) -> bool:
        """Let all that read `value` read its equal `source`, unless an output or a state would lose its tensor."""
        producer = value.producer
        assert producer is not None
        is_output = value in self._outputs
        if value in self._states or source in self._states:
            return False
        if is_output and (source in self._outputs or not self._can_rename(source, value)):
            return False
        self.touched += (use.node for use in value.uses)
        _graph_of(producer).replace_uses(value, source, outputs=is_output)
        if is_output:
            source.name, source.type = value.name, value.type
            self._outputs ^= {value, source}
        self.facts.note_merged(source, value)
        self._superseded.add(producer)
        self._loose.append(producer)
        return True

    def credit(self, node: Node, others: Iterable[Node]) -> None:
        """`node` has taken over the work of `others`."""
        self._absorbed[node] += others

    def erase(self, node: Node) -> None:
        self._loosen(node.inputs)
        _graph_of(node).erase(node)

    def supersede(self, nodes: Iterable[Node]) -> None:
        """Lets these nodes be removed once they are unused, since another node now makes their checks."""
        for node in nodes:
            self._superseded.add(node)
            self._loose.append(node)

    def drop_orphans(self, *, exact: bool) -> None:
        """Erase the nodes that the latest edits have left without a reader."""
        while self._loose:
            node = self._loose.pop()
            if node.graph is None or not self.is_unused(node):
                continue
            if node in self._superseded or not (can_fail(node, self.facts) if exact else has_effects(node)):
                self.erase(node)
        self._superseded.clear()

    def settle_origins(self) -> None:
        """Done once, at the end: copying them at each step would take quadratic time on a long chain."""
        for node in [node for node in self._absorbed if node.graph is not None]:
            origins = dict[int, None]()
            pending = [node]
            seen = set[Node]()
            while pending:
                if (part := pending.pop()) not in seen:
                    seen.add(part)
                    origins.update(dict.fromkeys(part.origins))
                    pending += reversed(self._absorbed.get(part, ()))
            ordered = list(origins)
            node.origins = (*ordered[:1], *sorted(ordered[1:]))

    def _can_rename(self, source: Value, value: Value) -> bool:
        return is_pure(source.producer) if source.producer else source.is_constant and source.name == value.name

    def _adopt(self, node: Node, stands_for: Iterable[Node]) -> None:
        self._absorbed[node] += stands_for
        node.version = max([least_version(node), *(old.version for old in self._absorbed[node] if old.op == node.op)])
        self.touched.append(node)

    def _loosen(self, values: Iterable[Value | None]) -> None:
        self._loose += (value.producer for value in values if value is not None and value.producer is not None)

    def _fresh_name(self, near: Value, what: str) -> str:
        name = stem = f"{near.name}/{what}"
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name


def reshaped(value: Value, signature: Shape, dtype: DType | None = None) -> TensorType:
    """The type of `value` under another shape; with a `dtype`, that of plain numbers."""
    kind = value.type if dtype is None else replace(value.type, dtype=dtype, quantization=None)
    return kind.with_shape(signature)


def _graph_of(node: Node) -> Graph:
    assert node.graph is not None, f"{node} has been erased"
    return node.graph
