"""Finds the nodes of a model for which LiteRT gives something else than circleval does, or nothing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from interpreter.errors import ModelError
from interpreter.formats.dialect import CIRCLE
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.module import Module
from interpreter.limits import Limits
from interpreter.ops.contract.binding import infer, unsupported_part
from interpreter.ops.contract.context import NeedsValue, Op, Tensor
from interpreter.trace.differences import differences
from interpreter.trace.inference import shape_tracer, with_bodies
from interpreter.trace.refusals import is_in_tflite, litert_lacks, reference_lacks
from interpreter.trace.shapes import workable_trace
from interpreter.trace.tracer import CONTROL_FLOW

REFERENCE = "LiteRT 2.4.1 BUILTIN_REF"


def find_departures(module: Module, signature: str | None, limits: Limits) -> list[str]:
    """One line for each operator and way of differing. Passes may fold a node away, so this takes the model as read."""
    graph = module.entry_point(signature).graph
    found: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for op in _ops(module, graph, limits):
        if how := _how(op, module):
            found[op.node.label, how].append(op.node)
    lines = [
        f"{nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''}: {how}" for (_, how), nodes in found.items()
    ]
    return lines + [
        f"signature {each.key!r}: its {name!r} is none of the subgraph's {side}, so LiteRT's signature runner uses "
        f"another tensor; here the subgraph's {side} hold"
        for each in module.signatures
        if each.graph is graph
        for side, name in each.stale
    ]


def _ops(module: Module, graph: Graph, limits: Limits) -> Iterator[Op]:
    """With traced shapes, and the stated ones where only the data tells."""
    trace = workable_trace(shape_tracer(module, graph, limits), graph)
    traced = {value: tensor for each in with_bodies([trace]) for value, tensor in each.tensors.items()}

    def tensor(value: Value) -> Tensor:
        known = traced.get(value)
        return known if known and known.known_shape is not None else Tensor.of(value, value.type.shape, value.data)

    for node in (node for reached in reachable_graphs([graph]) for node in reached):
        if is_in_tflite(node) and node.op not in CONTROL_FLOW and node.outputs and not unsupported_part(node):
            operands = [tensor(value) if value else None for value in node.inputs]
            yield Op(node, operands, [Tensor.of(value, None) for value in node.outputs], module.weight_mode)


def _how(op: Op, module: Module) -> str | None:
    try:
        simulated = infer(op).simulated
    except NeedsValue as need:
        simulated = _is_simulated_with_ones(op, need.tensor)
    except ModelError:
        return None  # it does not run here, which is said elsewhere
    if simulated:
        return "LiteRT has no kernel for these types and scales, and refuses it or ignores them; here it runs in float"
    # LiteRT reads no .circle, and `save` spells out or names all that it would refuse of one.
    if module.file_suffix == CIRCLE.suffix:
        return next(differences(op), None)
    lacking = reference_lacks(op) or litert_lacks(op.node)
    return next(differences(op), lacking and f"LiteRT's reference has no kernel for {lacking}; here it runs")


def _is_simulated_with_ones(op: Op, wanted: Tensor) -> bool:
    """Types and scales decide this, so any size will do."""
    ones = wanted.specialized(wanted.shape, np.ones(wanted.shape, wanted.dtype.numpy))
    op = replace(op, operands=[ones if operand is wanted else operand for operand in op.operands])
    try:
        return infer(op).simulated
    except NeedsValue as need:
        return _is_simulated_with_ones(op, need.tensor)
    except ModelError:
        return False
