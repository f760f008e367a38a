"""The part of a model that lies between named tensors."""

from collections.abc import Iterable
from dataclasses import replace

from interpreter.errors import ModelError
from interpreter.ir.clone import clone_node, clone_value
from interpreter.ir.effects import shared_state
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.module import EntryPoint, Module


def extract(
    module: Module, inputs: Iterable[str | Value], outputs: Iterable[str | Value], *, signature: str | None = None
) -> Module:
    """A new module that computes `outputs` from `inputs`, which become its own in that order.

    Tensors go by their own names or by the signature's; where several share a name, pass the value itself. Nodes keep
    their origins. A node that reads state brings along the earlier nodes that may have changed it.
    """
    entry = module.entry_point(signature)
    sources = _resolve(entry, inputs)
    results = _resolve(entry, outputs)
    if len(set(sources)) != len(sources):
        raise ModelError("a tensor is listed twice among the inputs")
    nodes, needed = _needed(entry.graph, set(sources), results)
    if missing := [value.name for value in entry.graph.inputs if value in needed]:
        raise ModelError(f"the outputs also depend on {', '.join(map(repr, missing))}; list that among the inputs")

    fed = {value: Value(value.name, value.type) for value in sources}
    copies = fed | {value: clone_value(value) for value in needed if value.producer is None}
    graph = Graph(entry.graph.name, fed.values(), origin=entry.graph.origin)
    callees = dict[Graph, Graph]()
    for node in nodes:
        graph.insert(clone_node(node, copies, callees))
        # A node may be needed for one result while another of its results is fed.
        copies.update((value, fed[value]) for value in node.outputs if value in fed)
    graph.outputs = [copies[value] for value in results]
    return replace(module, graphs=reachable_graphs([graph]), signatures=[], metadata={}, attachments={})


def _resolve(entry: EntryPoint, wanted: Iterable[str | Value]) -> list[Value]:
    values = entry.graph.values()
    found = []
    for item in wanted:
        if isinstance(item, Value):
            matches = [value for value in values if value is item]
        else:
            ports = zip([*entry.input_names, *entry.output_names], [*entry.graph.inputs, *entry.graph.outputs])
            matches = [value for value in values if value.name == item] or [v for name, v in ports if name == item][:1]
        if not matches:
            raise ModelError(f"there is no tensor {item!r}; `circleval inspect --ir` lists them")
        if len(matches) > 1:
            raise ModelError(f"{len(matches)} tensors are named {item!r}; pass the value in place of its name")
        found += matches
    return found


def _needed(graph: Graph, sources: set[Value], results: list[Value]) -> tuple[list[Node], set[Value]]:
    """The nodes that `results` depend on, in order, and the values other than `sources` that those need."""
    needed = set(results) - sources
    nodes = []
    state: set[Value | str] = set()
    for node in reversed(list(graph)):
        touched = shared_state(node)
        if not needed.isdisjoint(node.outputs) or touched & state:
            nodes.append(node)
            state |= touched
            needed.update(value for value in node.inputs if value is not None and value not in sources)
    return nodes[::-1], needed
