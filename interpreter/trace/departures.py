"""Finds the nodes that a model's target refuses, or computes differently than circleval does."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from interpreter.errors import ModelError
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.module import Module
from interpreter.limits import Limits
from interpreter.ops.contract.binding import KERNEL_FAULTS
from interpreter.ops.contract.context import Op, Tensor
from interpreter.targets import target_of, with_target
from interpreter.targets.base import Target, is_simulated
from interpreter.trace.inference import shape_tracer, with_bodies
from interpreter.trace.shapes import DATA_SIZES, workable_trace

_LONGEST_NAME = 48


class Departure(NamedTuple):
    text: str
    is_refusal: bool
    """Whether the runtime does not run the model at all. Otherwise it gives other numbers."""


def find_departures(module: Module, signature: str | None, limits: Limits) -> list[Departure]:
    """Finds a departure for each operator and kind of difference.

    Passes may fold a node away, so this takes the model as it was read.
    """
    module = with_target(module)
    target = target_of(module)
    graph = module.entry_point(signature).graph
    found: defaultdict[tuple[str, Departure], list[Node]] = defaultdict(list)
    for op in traced_ops(module, graph, limits):
        with suppress(ModelError, *KERNEL_FAULTS):  # a malformed node is refused elsewhere
            if how := departure_of(op, target):
                found[op.node.label, how].append(op.node)
    of_nodes = [how._replace(text=f"{_named(nodes)}: {how.text}") for (_, how), nodes in found.items()]
    return of_nodes + [
        Departure(
            f"signature {entry.key!r}: its {name!r} is none of the subgraph's {side}, so LiteRT's signature runner "
            f"uses another tensor; here the subgraph's {side} hold",
            is_refusal=False,
        )
        for entry in module.signatures
        if entry.graph is graph and target.has_signatures
        for side, name in entry.stale
    ]


def departure_of(op: Op, target: Target) -> Departure | None:
    if fault := next(target.faults_in(op), None):
        return Departure(f"{target.runtime} {fault.there}; here {fault.here}", is_refusal=False)
    if lacking := target.lacks(op):
        return Departure(f"{target.runtime} has no kernel for {lacking}; here it runs", is_refusal=True)
    if is_simulated(op):
        text = f"{target.runtime} has no kernel for these types and scales, and refuses it or ignores them"
        return Departure(f"{text}; here it runs in float", is_refusal=False)
    return None


def _named(nodes: list[Node]) -> str:
    """PyTorch's converter gives tensors names of hundreds of characters, which would bury the sentence."""
    first = str(nodes[0])
    name = nodes[0].name
    if len(name) > _LONGEST_NAME:
        first = first.replace(name, f"...{name[-_LONGEST_NAME:]}")
    return f"{first} and {len(nodes) - 1} more" if nodes[1:] else first


def traced_ops(module: Module, graph: Graph, limits: Limits) -> Iterator[Op]:
    """Yields the graph's operators with their traced shapes.

    A shape that depends on the data is guessed, or taken from the file.
    """
    target = target_of(module)
    tracer = shape_tracer(module, graph, limits)
    trace = workable_trace(tracer, graph)
    if any(call.inferred is None for call in trace.all_calls()):
        trace = tracer.trace([tensor.shape for tensor in trace.inputs], DATA_SIZES[1])
    traced = {value: tensor for reached in with_bodies([trace]) for value, tensor in reached.tensors.items()}

    def tensor(value: Value) -> Tensor:
        known = traced.get(value)
        return known if known and known.known_shape is not None else Tensor.of(value, value.type.shape, value.stored)

    for node in (node for reached in reachable_graphs([graph]) for node in reached):
        yield target.bind(node, [tensor(value) if value else None for value in node.inputs], module)
