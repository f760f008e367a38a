"""Removes nodes that nothing needs, and merges duplicates."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from interpreter.ir.deferred import LEAST_DEFERRED, Deferred, part_of
from interpreter.ir.effects import has_effects
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import is_pure
from interpreter.passes.failure import can_fail
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import graph_rule
from interpreter.trace.inference import module_entries

_SAMPLED_ELEMENTS = 16
_PIECES = 64


@graph_rule(exact=True)
def remove_dead_nodes(graph: Graph, edit: Rewriter) -> int:
    """Nodes whose results nothing reads, and which can neither fail a row nor change state."""
    return _erase_unused(graph, edit, lambda node: not can_fail(node, edit.facts))


@graph_rule(exact=False)
def remove_dead_checks(graph: Graph, edit: Rewriter) -> int:
    """Unread nodes that might have failed a row, such as a GATHER, a loop or a custom operator."""
    return _erase_unused(graph, edit, lambda node: not has_effects(node))


def _erase_unused(graph: Graph, edit: Rewriter, may_go: Callable[[Node], bool]) -> int:
    before = len(graph)
    for node in reversed(list(graph)):
        if edit.is_unused(node) and may_go(node):
            edit.erase(node)
    return before - len(graph)


@graph_rule(exact=True)
def remove_unused_subgraphs(graph: Graph, edit: Rewriter) -> int:
    """Subgraphs that no entry point reaches."""
    module = edit.module
    if graph is not module.graphs[0] or len(module.graphs) == 1:
        return 0
    reached = set(reachable_graphs(module_entries(module)))
    before = len(module.graphs)
    module.graphs = [graph for graph in module.graphs if graph in reached]
    return before - len(module.graphs)


@graph_rule(exact=True)
def share_constants(graph: Graph, edit: Rewriter) -> int:
    """Constants of one type and content become one."""
    constants = [
        value
        for value in graph.values()
        if value.is_constant and value.sparsity is None and not (edit.is_output(value) or edit.holds_state(value))
    ]
    count = 0
    # Weights differ in their first elements, which spares reading them whole.
    for similar in _repeated(constants, _beginning):
        distinct: list[Value] = []
        for value in similar:
            if (first := next((earlier for earlier in distinct if _are_equal(earlier, value)), None)) is None:
                distinct.append(value)
            else:
                graph.replace_uses(value, first)
                count += 1
    return count


def _beginning(value: Value) -> Hashable:
    """All of a small constant."""
    kind = value.type
    stored = value.stored
    assert stored is not None
    if kind.size < LEAST_DEFERRED:
        return kind.dtype, kind.shape, kind.quantization, _bits(np.asarray(value.data))
    return kind.dtype, kind.shape, _bits(part_of(stored, 0, slice(0, 1)).flat[:_SAMPLED_ELEMENTS])


def _are_equal(a: Value, b: Value) -> bool:
    """Compares two constants that begin alike. Tied weights lie in one place in their file, and are not read."""
    assert a.stored is not None and b.stored is not None
    if a.type.size < LEAST_DEFERRED:
        return True
    length = a.type.shape[0]
    step = -(-length // _PIECES)
    spans = (slice(at, min(at + step, length)) for at in range(0, length, step))
    return a.type.quantization == b.type.quantization and (
        _place(a.stored) == _place(b.stored)
        or all(_bits(part_of(a.stored, 0, span)) == _bits(part_of(b.stored, 0, span)) for span in spans)
    )


def _place(thing: object) -> object:
    if isinstance(thing, Deferred):
        return list(map(_place, thing.origin))
    return thing.__array_interface__ if isinstance(thing, np.ndarray) else thing


def _bits(data: Array) -> Hashable:
    return tuple(data.flat) if data.dtype.hasobject else data.tobytes()


def _repeated(values: Iterable[Value], key: Callable[[Value], Hashable]) -> list[list[Value]]:
    groups: defaultdict[Hashable, list[Value]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


@graph_rule(exact=True)
def share_subexpressions(graph: Graph, edit: Rewriter) -> int:
    """Where two nodes have the same operator, inputs and options, lets the first serve both."""
    earlier: dict[Hashable, Node] = {}
    count = 0
    for node in graph:
        first = earlier.setdefault((node.op, node.inputs, repr(node.options), _encodings(node)), node)
        if first is node or not is_pure(node) or node.intermediates or edit.is_unused(node):
            continue
        # A RESHAPE with no shape of its own takes the one that its result states.
        if any(a.type.shape != b.type.shape for a, b in zip(node.outputs, first.outputs)):
            continue
        needed = [pair for pair in zip(node.outputs, first.outputs) if pair[0].use_count or edit.is_output(pair[0])]
        if sum(edit.bypass(value, twin) for value, twin in needed):
            edit.credit(first, [node])
            count += 1
    return count


def _encodings(node: Node) -> Hashable:
    return tuple((value.type.dtype, value.type.quantization) for value in node.outputs)
