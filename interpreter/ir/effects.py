"""Finds the state that nodes read and write, which orders them beyond their use-def links."""

from interpreter.ir.graph import Node, Value, reachable_graphs
from interpreter.ir.types import DType

RESOURCES = "resources"
"""Stands for all resource variables and tables, since a handle may reach a node by any way."""


def shared_state(node: Node) -> set[Value | str]:
    """The state that `node`, or a graph that it calls, may read or change."""
    state: set[Value | str] = set()
    for reached in (node, *(inner for graph in reachable_graphs(node.subgraphs) for inner in graph)):
        for value in filter(None, reached.inputs):
            if value.is_variable:
                state.add(value)
            elif value.type.dtype is DType.RESOURCE:
                state.add(RESOURCES)
    return state


def has_effects(node: Node) -> bool:
    """Whether the model might behave differently without `node`, though nothing reads its results."""
    return not node.outputs or bool(shared_state(node))
