"""Copies of nodes, graphs and modules. Options are data, so no operator needs code of its own here."""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

from interpreter.ir.collector import collector_paused
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module, Signature


def clone_value(value: Value) -> Value:
    """A value with no links. Constant data is shared: it is replaced, never written to."""
    copy = Value(value.name, value.type, value.stored, is_variable=value.is_variable)
    copy.sparsity, copy.recorded_range = value.sparsity, value.recorded_range
    return copy


def clone_node(
    node: Node, values: MutableMapping[Value, Value] | None = None, graphs: MutableMapping[Graph, Graph] | None = None
) -> Node:
    """Copies a node, with new result values. The copy is in no graph.

    `values` maps old values to new ones. Inputs that it lacks stay the same, and the new results are added to it.
    Graphs that the node calls are cloned into `graphs` if that is given, and are otherwise shared.
    """
    values = {} if values is None else values

    def clone_option(option: Any) -> Any:
        if isinstance(option, tuple):
            return tuple(map(clone_option, option))
        return clone_graph(option, graphs) if isinstance(option, Graph) and graphs is not None else option

    inputs = [value and values.get(value, value) for value in node.inputs]
    values.update({value: clone_value(value) for value in node.outputs})
    return Node(
        node.op,
        inputs,
        [values[value] for value in node.outputs],
        {name: clone_option(option) for name, option in node.options.items()},
        origins=node.origins,
        version=node.version,
        intermediates=map(clone_value, node.intermediates),
    )


def clone_graph(graph: Graph, graphs: MutableMapping[Graph, Graph] | None = None) -> Graph:
    """A copy of `graph` and of all that it calls; `graphs` collects the copies."""
    graphs = {} if graphs is None else graphs
    if graph not in graphs:
        values = {value: clone_value(value) for value in graph.values() if value.producer is None}
        copy = graphs[graph] = Graph(graph.name, [values[value] for value in graph.inputs], origin=graph.origin)
        for node in graph:
            copy.insert(clone_node(node, values, graphs))
        copy.outputs = [values[value] for value in graph.outputs]
    return graphs[graph]


@collector_paused()
def clone_module(module: Module) -> Module:
    graphs: dict[Graph, Graph] = {}
    copies = [clone_graph(graph, graphs) for graph in module.graphs]
    signatures = [
        Signature(s.key, graphs[s.graph], dict(s.inputs), dict(s.outputs), dict(s.stale)) for s in module.signatures
    ]
    metadata = dict(module.metadata)
    attachments = dict(module.attachments)
    return replace(module, graphs=copies, signatures=signatures, metadata=metadata, attachments=attachments)
