"""Moves transposes through operators that work in any layout, until they cancel. This clears NCHW exports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.types import Shape, TensorType
from interpreter.ops.contract.registry import Trait, is_pure, operators_with
from interpreter.passes.facts import Facts
from interpreter.passes.operators import constant_ints, has_one_scale, operand
from interpreter.passes.rewriter import Rewriter, reshaped
from interpreter.passes.rule import graph_rule
from interpreter.passes.transposes import inverse, permuted, transpose_order

_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_ANY_LAYOUT = {*operators_with(Trait.ELEMENTWISE), *_PADS, "SELECT_V2", "CONCATENATION"}


@graph_rule(exact=True)
def cancel_transposes(graph: Graph, edit: Rewriter) -> int:
    """Connected elementwise operators change their layout together, if that leaves fewer or later transposes."""
    if not any(node.op == "TRANSPOSE" and _borders_on_island(node) for node in graph):
        return 0
    count = 0
    for members in list(_islands(graph, edit.facts)):
        if all(node.graph is graph for node in members) and (change := _best_change(members, edit)):
            change.apply()
            edit.drop_orphans(exact=True)
            count += 1
    return count


def _borders_on_island(node: Node) -> bool:
    producers = (value.producer for value in node.inputs if value is not None)
    readers = (use.node for value in node.outputs for use in value.uses)
    return any(other is not None and other.op in _ANY_LAYOUT for other in (*producers, *readers))


def _data_operands(node: Node) -> list[Value]:
    return list(filter(None, node.inputs[:1] if node.op in _PADS else node.inputs))


def _takes_any_layout(node: Node, facts: Facts) -> bool:
    if node.op not in _ANY_LAYOUT or not is_pure(node) or not (rank := facts.rank(node.outputs[0])):
        return False
    if node.op in _PADS and constant_ints(node.inputs[1]) is None:
        return False
    if facts.declared(node).numerics.lanes > 1:  # an element's position has a say in its rounding
        return False
    operands = _data_operands(node)
    return (
        all(has_one_scale(value) and value.sparsity is None for value in (*operands, *node.outputs))
        and all(value.is_constant or facts.rank(value) == rank or facts.size(value) == 1 for value in operands)
        and not all(value.is_constant for value in operands)
    )


def _islands(graph: Graph, facts: Facts) -> Iterator[list[Node]]:
    """The connected groups of nodes that work in any layout, each in the graph's order."""
    position = {node: at for at, node in enumerate(graph) if _takes_any_layout(node, facts)}
    readers: dict[Value, list[Node]] = {}
    for node in position:
        for value in _linking_values(node, facts):
            readers.setdefault(value, []).append(node)
    unseen = set(position)
    for start in position:
        if start in unseen:
            unseen.remove(start)
            island = [start]
            for node in island:
                linked = [other for value in _linking_values(node, facts) for other in readers.pop(value, ())]
                fresh = [other for other in dict.fromkeys(linked) if other in unseen]
                unseen.difference_update(fresh)
                island += fresh
            yield sorted(island, key=position.__getitem__)


def _linking_values(node: Node, facts: Facts) -> list[Value]:
    rank = facts.rank(node.outputs[0])
    values = (*_data_operands(node), *node.outputs)
    return [value for value in values if not value.is_constant and facts.rank(value) == rank]


def _best_change(members: list[Node], edit: Rewriter) -> "_LayoutChange | None":
    facts = edit.facts
    results = [node.outputs[0] for node in members]
    linked = dict.fromkeys(value for node in members for value in _linking_values(node, facts))
    inside = set(results)
    entries = [value for value in linked if value not in inside]
    arriving = {value: order for value in entries if (order := transpose_order(value.producer, facts))}
    if any(value.producer and value.producer.inputs[0] in inside for value in arriving):
        return None  # as in x + transpose(x), which needs both layouts
    leaving = (transpose_order(use.node, facts) for value in results for use in value.uses)
    orders = dict.fromkeys([*arriving.values(), *(inverse(order) for order in leaving if order)])
    changes = [_LayoutChange(members, entries, order, edit) for order in orders]
    return max((change for change in changes if change.pays_off), key=lambda change: change.saved, default=None)


@dataclass
class _LayoutChange:
    """An island that computes x in place of transpose(x, order), for each of its tensors."""

    members: list[Node]
    entries: list[Value]
    order: Shape
    edit: Rewriter

    @property
    def saved(self) -> int:
        removed, ahead, behind = self._copies
        return len(removed) - len(ahead) - len(behind)

    @property
    def pays_off(self) -> bool:
        removed, ahead, behind = self._copies
        # Moving a transpose later saves nothing by itself, but brings the island next to the layer that feeds it.
        only_later = bool(removed) and self.saved == 0 and not ahead and not self._undoing
        return (self.saved > 0 or only_later) and sum(ahead + behind) <= sum(removed)

    @cached_property
    def _undoing(self) -> list[Node]:
        """The transposes that take the island's results back to the other layout."""
        readers = (use.node for node in self.members for use in node.outputs[0].uses)
        return [node for node in readers if transpose_order(node, self.edit.facts) == inverse(self.order)]

    @cached_property
    def _copies(self) -> tuple[list[int], list[int], list[int]]:
        """The sizes of the transposes that go, and of those that come ahead of the island and behind it."""
        inside = {*self.members, *self._undoing}

        def escapes(value: Value) -> bool:
            return self.edit.is_output(value) or any(use.node not in inside for use in value.uses)

        def sizes(values: list[Value]) -> list[int]:
            signatures = [self.edit.facts.signature(value) or () for value in values]
            return [abs(math.prod(signature)) for signature in signatures if self._moves_data(signature)]

        arriving = [value for value in self.entries if self._source(value)]
        removed = [*(value for value in arriving if not escapes(value)), *(operand(node, 0) for node in self._undoing)]
        ahead = [value for value in self.entries if not self._source(value)]
        return sizes(removed), sizes(ahead), sizes([n.outputs[0] for n in self.members if escapes(n.outputs[0])])

    def _moves_data(self, signature: Shape) -> bool:
        long_axes = [axis for axis, dim in zip(self.order, signature) if dim != 1]
        return long_axes != sorted(long_axes)

    def _source(self, entry: Value) -> Value | None:
        node = entry.producer
        return operand(node, 0) if node is not None and transpose_order(node, self.edit.facts) == self.order else None

    def apply(self) -> None:
        edit = self.edit
        undoing = self._undoing
        moved = {value: source for value in self.entries if (source := self._source(value))}
        # The transposes that this adds are reported as one of those that it removes.
        removed = [*filter(None, (value.producer for value in moved)), *undoing][:1]
        for node in self.members:
            result = node.outputs[0]
            options = dict(node.options)
            data = _data_operands(node)
            for value in data:
                if value not in moved:
                    moved[value] = self._moved(value, node, removed)
            inputs = [*(moved[value] for value in data), *node.inputs[len(data) :]]
            if node.op in _PADS:
                amounts = np.reshape(constant_ints(inputs[1]) or (), (-1, 2))
                inputs[1] = edit.ints(result, amounts[list(inverse(self.order))])
            elif node.op == "CONCATENATION":
                options["axis"] = self.order[options["axis"]]
            moved[result] = edit.emit(node, node.op, inputs, self._moved_type(result), options)
            back = edit.replace(node, "TRANSPOSE", [moved[result], edit.ints(result, self.order)], stands_for=removed)
            edit.supersede([back])
        for node in undoing:
            source = moved[operand(node, 0)]
            if not edit.bypass(node.outputs[0], source):
                edit.replace(node, "TRANSPOSE", [source, edit.ints(source, range(len(self.order)))])

    def _moved(self, value: Value, reader: Node, removed: list[Node]) -> Value:
        edit = self.edit
        back = inverse(self.order)
        if edit.facts.size(value) == 1:
            return value
        if value.data is not None:
            data = value.data.reshape((1,) * (len(back) - value.data.ndim) + value.data.shape)
            return edit.constant(value, data.transpose(back), value.type.dtype, value.type.quantization)
        inputs = [value, edit.ints(value, back)]
        return edit.emit(reader, "TRANSPOSE", inputs, self._moved_type(value), like=value, stands_for=removed)

    def _moved_type(self, value: Value) -> TensorType:
        return reshaped(value, permuted(self.edit.facts.signature(value) or (), inverse(self.order)))
