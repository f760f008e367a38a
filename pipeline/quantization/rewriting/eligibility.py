"""Decides which nodes can compute on integers, from TFLite's rules and from what calibration has seen."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from interpreter.errors import ModelError, shortened
from interpreter.ir import Graph, Module, Node, Value
from interpreter.ir.graph import reachable_graphs
from interpreter.limits import Limits
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Op
from interpreter.ops.contract.registry import Trait, bias_of, has_trait, is_pure
from interpreter.targets.base import Target
from interpreter.trace.departures import departure_of, traced_ops
from interpreter.trace.inference import module_entries
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import is_real, learned_constants, pads_for_maximum, takes_channels
from pipeline.quantization.precisions import Deployment
from pipeline.quantization.rewriting.ranges import why_unfit

KEEPS_SCALE = Trait.MOVES | Trait.JOINS | Trait.PICKS
NO_KERNEL = "there is no kernel for it in this precision"


def real_operands(node: Node) -> list[Value]:
    """The operands that have a say in the node's scales."""
    operands = node.inputs[:1] if pads_for_maximum(node) else node.inputs
    return [value for value in operands if value and is_real(value)]


def obstacles(graph: Graph, calibration: Calibration, wide: Mapping[Value, str]) -> dict[Node, str]:
    """Why each node that cannot compute on codes cannot. `wide` has the tensors that need more bits, and why."""

    @cache
    def unfit(value: Value) -> str | None:
        if value.is_constant:
            return why_unfit(np.asarray(value.data))
        if (spread := calibration.spreads.get(value)) is None:
            return "was always empty"
        return wide.get(value) or why_unfit(np.append(spread.histogram()[0], [spread.low, spread.high]))

    def obstacle(node: Node) -> str | None:
        if graph is not calibration.graph:
            return "the data does not reach its subgraph"
        if has_trait(node, Trait.WEIGHS):
            return "its inner values are not calibrated"
        if not (is_pure(node) and has_trait(node, KEEPS_SCALE | Trait.RESCALES | Trait.PRODUCT)):
            return NO_KERNEL
        if has_trait(node, Trait.PRODUCT) and node.op != "BATCH_MATMUL":
            if not takes_channels(node) or ((bias := bias_of(node)) and not bias.is_constant):
                return "its weights or its bias are no plain constants"
        elif not carriers.intersection(node.outputs) and not carriers.intersection(node.inputs):
            return "it computes sizes, positions or masks, which must be exact"
        tensors = [*real_operands(node), *filter(is_real, node.outputs)]
        checked = (value for value in tensors if not (takes_channels(node) and value is node.inputs[1]))
        return next((f"{shortened(value.name)!r} {why}" for value in checked if (why := unfit(value))), None)

    carriers = _carriers(graph)
    return {node: why for node in graph if (why := obstacle(node))}


def _carriers(graph: Graph) -> set[Value]:
    """The float tensors that follow from float inputs, state or weights, and not only from whole numbers."""
    found = set(filter(is_real, graph.inputs))
    for node in graph:
        if learned_constants(node) or found.intersection(node.inputs) or not is_pure(node):
            found.update(filter(is_real, node.outputs))
    return found


class Drawback(NamedTuple):
    """A reason why a node should not be quantized on its target."""

    node: Node
    reason: str
    is_only_slow: bool
    """Otherwise the target's runtime refuses it or gets it wrong."""


def drawbacks(module: Module, deployment: Deployment, limits: Limits) -> Iterator[Drawback]:
    entries = module_entries(module)
    unreached = set(module.graphs) - set(reachable_graphs(entries))
    for graph in [*entries, *unreached]:
        for op in traced_ops(module, graph, limits):
            if not any(x and x.is_quantized for x in (*op.operands, *op.outputs)):
                continue
            if not _has_kernel(op, deployment.target):
                yield Drawback(op.node, NO_KERNEL, is_only_slow=False)
            elif reason := deployment.target.why_slower_than_float(op):
                yield Drawback(op.node, reason, is_only_slow=True)


def _has_kernel(op: Op, target: Target) -> bool:
    try:
        infer(op)
    except NeedsValue:
        pass
    except ModelError:
        return False
    return not (departure_of(op, target) or target.is_unsafe_to_write(op))
