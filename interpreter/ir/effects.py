"""What ties nodes together beside their use-def links: the state that they share."""

from interpreter.ir.graph import Node, Value, reachable_graphs
from interpreter.ir.types import DType

RESOURCES = "resources"
"""Stands for all resource variables and tables, since a handle may reach a node by any way."""
_RANDOM = ("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL")
_CALLERS = ("IF", "WHILE", "CALL", "CALL_ONCE")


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


def is_pure(node: Node) -> bool:
    """Whether its results follow from its operands' values alone, so that it may be moved, merged or run early."""
    if node.op == "CUSTOM" or node.op in _RANDOM or node.op.startswith(("BUILTIN_", "STABLEHLO_")):
        return False
    if node.op in _CALLERS or not node.outputs:
        return False
    values = filter(None, (*node.inputs, *node.outputs))
    return not any(value.is_variable or value.type.dtype is DType.RESOURCE for value in values)
