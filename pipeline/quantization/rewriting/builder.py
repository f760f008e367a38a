"""A quantized module from a precision for each layer. What the runtime cannot compute so falls back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from interpreter.ir import DType, Graph, Module, Node
from interpreter.ir.forms import form_of
from interpreter.limits import Limits
from interpreter.ops.contract.registry import Trait, find_operator, has_trait, is_pure
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import Layer, Layers, is_real, learned_constants, takes_channels
from pipeline.quantization.precisions import FALLBACKS, FLOAT, W4, W4A8, W8, Precision, Target
from pipeline.quantization.rewriting.constants import Constants
from pipeline.quantization.rewriting.eligibility import (
    KEEPS_SCALE,
    NO_KERNEL,
    lacking_kernels,
    obstacles,
    real_operands,
)
from pipeline.quantization.rewriting.graph import GraphRewriter

Plan: TypeAlias = Mapping[Layer, Precision]


@dataclass(frozen=True)
class Built:
    module: Module
    plan: Plan
    exceptions: dict[Node, tuple[str, str]]
    """The float model's nodes that lack their layer's precision: what they compute in, and why."""


class Builder:
    def __init__(
        self, module: Module, layers: Layers, calibration: Calibration, target: Target, limits: Limits
    ) -> None:
        self._module, self._layers, self._target, self._limits = module, layers, target, limits
        self._constants, self._calibrated = Constants(layers, calibration, target), calibration.graph
        self._obstacles = {node: why for graph in module.graphs for node, why in obstacles(graph, calibration).items()}
        self._refused: set[tuple[Node, Precision]] = set()

    def build(self, plan: Plan) -> Built:
        wanted = {node: plan[layer] for node, layer in self._layers.of.items()}
        while True:
            precisions = {node: own for node in wanted if (own := self._kernel(node, wanted[node]))}
            idle = self._idle(precisions)
            precisions = {node: own for node, own in precisions.items() if node not in idle}
            module, origins = self._rewritten(precisions, wanted)
            lacking = [origins[node] for node in lacking_kernels(module, self._target, self._limits) if node in origins]
            if not (refused := {(node, precisions[node]) for node in lacking if node in precisions}):
                break
            self._refused |= refused
        exceptions = {
            node: (
                precisions.get(node, FLOAT).name,
                self._obstacles.get(node, NO_KERNEL) if own.is_integer else NO_KERNEL,
            )
            for node, own in wanted.items()
            if precisions.get(node) != own and node not in idle and _is_meant(node, own)
        }
        return Built(module, plan, exceptions)

    def _kernel(self, node: Node, wanted: Precision) -> Precision | None:
        """The quantized kernel that the node gets, if any."""
        if not _is_meant(node, wanted):
            return None
        tried = [wanted, *filter(None, [FALLBACKS.get(wanted)])]
        if wanted.is_integer and node in self._obstacles:
            # Their weights can still be the codes that the calibrated graph has, which are then stored once.
            alone = [W4, W8] if wanted is W4A8 else [W8]
            tried = alone if node.graph is not self._calibrated and not self._target.is_one else []
        if tried and not tried[0].is_integer and not takes_channels(node):
            tried = [W8] if has_trait(node, Trait.LOOKS_UP) and is_pure(node) and learned_constants(node) else []
        if wanted.is_integer and has_trait(node, Trait.LOOKS_UP) and learned_constants(node):
            tried = tried[-1:]  # the table's codes are the result's, and no activation has four bits
        return next((each for each in tried if (node, each) not in self._refused), None)

    def _idle(self, precisions: Mapping[Node, Precision]) -> set[Node]:
        """Nodes that only move values from one float node to another, and would round them for nothing."""
        movers = [
            node
            for node in self._calibrated or ()
            if node in precisions and has_trait(node, KEEPS_SCALE) and not learned_constants(node)
        ]
        idle = set[Node]()

        def is_float(node: Node | None) -> bool:
            return node is not None and (node in idle or not precisions.get(node, FLOAT).is_integer)

        for node in movers:
            if any(is_float(value.producer) for value in real_operands(node)):
                idle.add(node)
        for node in reversed(movers):
            readers = [use.node for value in filter(is_real, node.outputs) for use in value.uses]
            if readers and not any(map(is_float, readers)):
                idle.discard(node)
        return idle

    def _rewritten(
        self, precisions: Mapping[Node, Precision], wanted: Mapping[Node, Precision]
    ) -> tuple[Module, dict[Node, Node]]:
        source, target, origins = self._module, self._target, dict[Node, Node]()
        graphs = {graph: Graph(graph.name, origin=graph.origin) for graph in source.graphs}
        io_type = next((own.activations for own in wanted.values() if own.is_integer), DType.INT8)
        for graph in source.graphs:
            rewriter = GraphRewriter(graph, graphs, precisions, wanted, self._constants)
            rewriter.rewrite(io_type if target.integer_io and graph is self._calibrated else None)
            origins |= rewriter.origins
        # What was checked here is written as it is. `save` would spell out tables in blocks, at twice their size.
        checked = {form_of(new, target.weight_mode) for new, node in origins.items() if node in precisions}
        module = replace(
            source,
            graphs=list(graphs.values()),
            signatures=[replace(each, graph=graphs[each.graph]) for each in source.signatures],
            weight_mode=target.weight_mode,
            is_weight_mode_chosen=True,
            target=target.name,
            file_suffix=target.suffix,
            file_forms=frozenset({*checked, *(source.file_forms if source.file_suffix == target.suffix else ())}),
        )
        return module, origins


def _is_meant(node: Node, precision: Precision) -> bool:
    """Whether the precision asks for another kernel of this node than the float one."""
    if precision.is_integer:
        entry = find_operator(node)
        return bool(real_operands(node)) and not (entry and entry.shape_only)
    return precision.weights.is_integer and bool(learned_constants(node))
