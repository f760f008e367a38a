"""Finds the nodes of a model for which LiteRT gives something else than circleval does, or nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from interpreter.errors import ModelError
from interpreter.formats.dialect import CIRCLE
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.module import Module
from interpreter.limits import Limits
from interpreter.ops.contract.binding import KERNEL_FAULTS, infer, unsupported_part
from interpreter.ops.contract.context import NeedsValue, Op, Tensor
from interpreter.trace.differences import differences
from interpreter.trace.inference import shape_tracer, with_bodies
from interpreter.trace.refusals import is_in_tflite, litert_lacks, reference_lacks
from interpreter.trace.shapes import DATA_SIZES, workable_trace
from interpreter.trace.tracer import CONTROL_FLOW

REFERENCE = "LiteRT 2.4.1 BUILTIN_REF"
_LONGEST_NAME = 48
_IN_FLOAT = "LiteRT has no kernel for these types and scales, and refuses it or ignores them; here it runs in float"


def find_departures(module: Module, signature: str | None, limits: Limits) -> list[str]:
    """One line for each operator and way of differing. Passes may fold a node away, so this takes the model as read."""
    graph = module.entry_point(signature).graph
    found: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for op in traced_ops(module, graph, limits):
        # A malformed node is refused elsewhere.
        with suppress(ModelError, *KERNEL_FAULTS):
            if how := _how(op, module):
                found[op.node.label, how].append(op.node)
    return [f"{_named(nodes)}: {how}" for (_, how), nodes in found.items()] + [
        f"signature {each.key!r}: its {name!r} is none of the subgraph's {side}, so LiteRT's signature runner uses "
        f"another tensor; here the subgraph's {side} hold"
        for each in module.signatures
        if each.graph is graph
        for side, name in each.stale
    ]


def _named(nodes: list[Node]) -> str:
    """PyTorch's converter gives tensors names of hundreds of characters, which would bury the sentence."""
    first, name = str(nodes[0]), nodes[0].name
    if len(name) > _LONGEST_NAME:
        first = first.replace(name, f"...{name[-_LONGEST_NAME:]}")
    return f"{first} and {len(nodes) - 1} more" if nodes[1:] else first


def traced_ops(module: Module, graph: Graph, limits: Limits) -> Iterator[Op]:
    """With traced shapes; where only the data tells, with made-up or stated ones."""
    tracer = shape_tracer(module, graph, limits)
    trace = workable_trace(tracer, graph)
    if any(call.inferred is None for call in trace.all_calls()):
        trace = tracer.trace([tensor.shape for tensor in trace.inputs], DATA_SIZES[1])
    traced = {value: tensor for each in with_bodies([trace]) for value, tensor in each.tensors.items()}

    def tensor(value: Value) -> Tensor:
        known = traced.get(value)
        return known if known and known.known_shape is not None else Tensor.of(value, value.type.shape, value.stored)

    for node in (node for reached in reachable_graphs([graph]) for node in reached):
        if is_in_tflite(node) and node.op not in CONTROL_FLOW and node.outputs and not unsupported_part(node):
            operands = [tensor(value) if value else None for value in node.inputs]
            yield Op(node, operands, [Tensor.of(value, None) for value in node.outputs], module.weight_mode)


def _how(op: Op, module: Module) -> str | None:
    if is_simulated(op):
        return _IN_FLOAT
    difference = next(differences(op), None)
    # LiteRT reads no .circle, and `save` spells out or names all that it would refuse of one.
    if difference or module.file_suffix == CIRCLE.suffix:
        return difference
    lacking = reference_lacks(op) or litert_lacks(op.node)
    return lacking and f"LiteRT's reference has no kernel for {lacking}; here it runs"


def is_simulated(op: Op) -> bool:
    """Types and scales decide this, so any value will do for a size that is computed."""
    if not any(tensor and tensor.is_quantized for tensor in (*op.operands, *op.outputs)):
        return False
    try:
        return infer(op).simulated
    except NeedsValue as need:
        wanted = need.tensor
        ones = wanted.specialized(wanted.shape, np.ones(wanted.shape, wanted.dtype.numpy))
        return wanted in op.operands and is_simulated(
            replace(op, operands=[ones if x is wanted else x for x in op.operands])
        )
    except ModelError:
        return False
