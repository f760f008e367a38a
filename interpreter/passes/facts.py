"""Analyses that rules can rely on, such as shapes. Each runs when first needed, and edits keep it true."""

import math
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from interpreter.errors import ModelError
from interpreter.ir.effects import shared_state
from interpreter.ir.graph import Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Op, Tensor
from interpreter.targets import target_of
from interpreter.targets.base import as_declared
from interpreter.trace.inference import module_entries, probed_signatures, proven_shapes
from interpreter.trace.shapes import has_free_dimensions


class Facts:
    """A result has a known shape only if its node, and all before it, passed their operators' checks."""

    def __init__(self, module: Module, limits: Limits) -> None:
        self.module = module
        self.limits = limits
        self.target = target_of(module)

    def shape(self, value: Value) -> Shape | None:
        """The shape, if it is proven to be the same for every row. Only this may be written into a graph."""
        return value.type.shape if value.is_constant else self._proven.get(value)

    def signature(self, value: Value) -> Shape | None:
        """The shape with -1 for each dimension that may vary."""
        return self._probed.get(value) if (shape := self.shape(value)) is None else shape

    def rank(self, value: Value) -> int | None:
        return None if (signature := self.signature(value)) is None else len(signature)

    def size(self, value: Value) -> int | None:
        return None if (shape := self.shape(value)) is None else math.prod(shape)

    def bound(self, node: Node) -> Op | None:
        """The node as its kernel sees it, if all its shapes are proven and its operator accepts it."""
        operands = [Tensor.of(value, self.shape(value), value.stored) if value else None for value in node.inputs]
        if any(operand and operand.known_shape is None for operand in operands):
            return None
        op = self.target.bind(node, operands, self.module)
        try:
            infer(op)
        except (ModelError, NeedsValue):
            return None
        return op

    def declared(self, node: Node) -> Op:
        """The node with its target's rounding, and with the shapes that the file states."""
        return self.target.bind(node, as_declared(node), self.module)

    def decides_integers(self, node: Node) -> bool:
        """Whether a change in the last bit of its results could change an integer or a bool, there or later."""
        return not self._integer_sources.isdisjoint(node.outputs)

    def note_new(self, value: Value, like: Value) -> None:
        """`value` has the shape that it states, is as certain as `like`, and flows to where `like` does."""
        if self.shape(like) is not None and -1 not in value.type.signature:
            self._proven[value] = value.type.shape
        elif self.signature(like) is not None:
            self._probed[value] = value.type.signature
        self.note_merged(value, like)

    def note_merged(self, value: Value, into: Value) -> None:
        """`value` now also flows to where `into` does."""
        if into in vars(self).get("_integer_sources", ()):
            self._integer_sources.add(value)

    @cached_property
    def _proven(self) -> dict[Value, Shape]:
        with suppress(ModelError):  # running the model will tell
            return proven_shapes(self.module, self.limits)
        return {}

    @cached_property
    def _probed(self) -> dict[Value, Shape]:
        if len(self.module.graphs) > 1 or any(map(has_free_dimensions, module_entries(self.module))):
            with suppress(ModelError):
                return probed_signatures(self.module, self.limits)
        return {}

    @cached_property
    def _integer_sources(self) -> set[Value | str]:
        sources: defaultdict[Value | str, list[Value | str]] = defaultdict(list)
        nodes = [node for graph in self.module.graphs for node in graph]
        for node in nodes:
            for target, origins in _flows(node):
                sources[target] += origins
        pending: list[Value | str] = [
            target for target in sources if isinstance(target, Value) and _is_discrete(target)
        ]
        if self.module.weight_mode != "weight-only":
            pending += (value for node in nodes if _quantizes_on_the_fly(node) for value in filter(None, node.inputs))
        found = set(pending)
        while pending:
            fresh = set(sources[pending.pop()]) - found
            found |= fresh
            pending += fresh
        return found


def _is_discrete(value: Value) -> bool:
    return value.type.dtype.is_integer or value.type.dtype is DType.BOOL


def _quantizes_on_the_fly(node: Node) -> bool:
    kinds = [value.type for value in node.inputs if value is not None]
    return any(kind.is_quantized for kind in kinds) and any(kind.dtype is DType.FLOAT32 for kind in kinds)


def _flows(node: Node) -> list[tuple[Value | str, list[Value | str]]]:
    """Each value or state that `node` writes, with what it may be computed from."""
    operands: list[Value] = [] if node.op in ("SHAPE", "RANK") else list(filter(None, node.inputs))
    if node.op not in ("IF", "WHILE"):
        state = shared_state(node)
        read = [*operands, *state, *(value for graph in node.subgraphs for value in graph.outputs)]
        written = [*node.outputs, *state, *(value for graph in node.subgraphs for value in graph.inputs)]
        return [(target, read) for target in written]
    # Position by position, or a loop's counter would seem to depend on all that the loop carries.
    if node.op == "IF":
        pairs = [(graph.inputs, operands[1:]) for graph in node.subgraphs]
        pairs += [(list(node.outputs), graph.outputs) for graph in node.subgraphs]
    else:
        targets = [*(graph.inputs for graph in node.subgraphs), list(node.outputs)]
        pairs = [(target, source) for target in targets for source in (operands, node.options["body_subgraph"].outputs)]
    return [(target, [source]) for targets_, sources in pairs for target, source in zip(targets_, sources)]
