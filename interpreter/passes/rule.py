"""What a rule is.

    @rule("RESHAPE", exact=True)
    def merge_reshapes(node: Node, edit: Rewriter) -> bool:
        ...

A rule checks its guards first, edits only through the rewriter, and says whether it changed anything. It must leave
the meaning of every name as it was: a tensor that comes to hold something else is a new tensor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from interpreter.ir.graph import Graph, Node
from interpreter.passes.rewriter import Rewriter


@dataclass(frozen=True)
class Rule:
    name: str
    exact: bool
    """No bit of any result changes, and the same rows fail."""


@dataclass(frozen=True)
class NodeRule(Rule):
    """Tried on each node of one of `ops`; on every node if there are none. The node has at least one result."""

    ops: tuple[str, ...]
    apply: Callable[[Node, Rewriter], bool]


@dataclass(frozen=True)
class GraphRule(Rule):
    """A rule that must see a graph's nodes in order. It returns how many rewrites it made."""

    apply: Callable[[Graph, Rewriter], int]


def rule(*ops: str, exact: bool) -> Callable[[Callable[[Node, Rewriter], bool]], NodeRule]:
    return lambda apply: NodeRule(apply.__name__, exact, ops, apply)


def graph_rule(*, exact: bool) -> Callable[[Callable[[Graph, Rewriter], int]], GraphRule]:
    return lambda apply: GraphRule(apply.__name__, exact, apply)


def rules_in(*families: ModuleType) -> list[Rule]:
    """The rules in the order of their definition, which is the order in which they are tried."""
    return [item for family in families for item in vars(family).values() if isinstance(item, Rule)]
