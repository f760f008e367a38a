"""Builds a quantized module. A node that the target cannot run in its layer's precision gets a wider one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from interpreter.ir import Graph, Module, Node, Value
from interpreter.ir.forms import form_of
from interpreter.limits import Limits
from interpreter.ops.contract.registry import Trait, find_operator, has_trait, is_pure
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import Layer, Layers, is_real, learned_constants, takes_channels
from pipeline.quantization.precisions import FALLBACKS, FLOAT, KEPT_FAST, W4, W4A8, W8, W8A8, Deployment, Precision
from pipeline.quantization.rewriting.constants import Constants
from pipeline.quantization.rewriting.eligibility import (
    KEEPS_SCALE,
    NO_KERNEL,
    drawbacks,
    obstacles,
    real_operands,
)
from pipeline.quantization.rewriting.graph import GraphRewriter
from pipeline.quantization.rewriting.wide_tensors import wide_tensors

Plan: TypeAlias = Mapping[Layer, Precision]


@dataclass(frozen=True)
class Built:
    module: Module
    plan: Plan
    exceptions: dict[Node, tuple[str, str]]
    """The float model's nodes that lack their layer's precision: what they compute in, and why."""
    slow: dict[Node, str]
    """The quantized nodes that take longer on the target than they would in float, each with the reason."""


class Builder:
    def __init__(
        self, module: Module, layers: Layers, calibration: Calibration, deployment: Deployment, limits: Limits
    ) -> None:
        self._module = module
        self._layers = layers
        self._deployment = deployment
        self._limits = limits
        self._calibration = calibration
        self._calibrated = calibration.graph
        self.constants = Constants(layers, calibration, deployment)
        self._refused: dict[tuple[Node, Precision], str] = {}
        """Why a node does not get a precision, as far as building has shown."""
        self._wide = cache(self._find_wide)
        self._obstacles = cache(self._find_obstacles)

    def build(self, plan: Plan) -> Built:
        wanted = {node: plan[layer] for node, layer in self._layers.of.items()}
        while True:
            precisions = {node: kernel for node in wanted if (kernel := self._kernel(node, wanted[node]))}
            idle = self._idle(precisions)
            precisions = {node: kernel for node, kernel in precisions.items() if node not in idle}
            module, origins = self._rewritten(precisions, wanted)
            found = [
                drawback._replace(node=origins[drawback.node])
                for drawback in drawbacks(module, self._deployment, self._limits)
                if origins.get(drawback.node) in precisions
            ]
            refused = {
                (node, precisions[node]): reason
                for node, reason, is_only_slow in found
                if not is_only_slow or self._minds_speed(precisions[node])
            }
            if not refused:
                break
            self._refused |= refused
        exceptions = {
            node: (precisions.get(node, FLOAT).name, self._why_not(node, precision))
            for node, precision in wanted.items()
            if precisions.get(node) != precision and node not in idle and _is_meant(node, precision)
        }
        return Built(module, plan, exceptions, {drawback.node: drawback.reason for drawback in found})

    def _minds_speed(self, precision: Precision) -> bool:
        """A file with integer ends is for hardware that may have no floats to fall back on."""
        return precision in KEPT_FAST and not self._deployment.integer_io

    def _find_wide(self, precision: Precision) -> dict[Value, str]:
        if self._calibrated is None:
            return {}
        has_float_outputs = not self._deployment.integer_io
        return wide_tensors(self._calibrated, self._calibration, precision, has_float_outputs=has_float_outputs)

    def _find_obstacles(self, precision: Precision) -> dict[Node, str]:
        found = (obstacles(graph, self._calibration, self._wide(precision)) for graph in self._module.graphs)
        return {node: why for of_graph in found for node, why in of_graph.items()}

    def _obstacle(self, node: Node, precision: Precision) -> str | None:
        return self._obstacles(precision).get(node) if precision.is_integer else None

    def _why_not(self, node: Node, precision: Precision) -> str:
        return self._obstacle(node, precision) or self._refused.get((node, precision), NO_KERNEL)

    def _kernel(self, node: Node, wanted: Precision) -> Precision | None:
        """The quantized kernel that the node gets, if any."""
        if not _is_meant(node, wanted):
            return None
        tried = [wanted, *filter(None, [FALLBACKS.get(wanted)])]
        if self._obstacle(node, wanted):
            # Their weights can still be the codes that the calibrated graph has, which are then stored once.
            alone = [W4, W8] if wanted is W4A8 else [W8]
            tried = alone if node.graph is not self._calibrated and self._deployment.is_litert else []
        if tried and not tried[0].is_integer and not takes_channels(node):
            tried = [W8] if has_trait(node, Trait.LOOKS_UP) and is_pure(node) and learned_constants(node) else []
        if wanted.is_integer and has_trait(node, Trait.LOOKS_UP) and learned_constants(node):
            tried = tried[-1:]  # the table's codes are the result's, and no activation has four bits
        return next((attempt for attempt in tried if (node, attempt) not in self._refused), None)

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
        source = self._module
        deployment = self._deployment
        origins = dict[Node, Node]()
        graphs = {graph: Graph(graph.name, origin=graph.origin) for graph in source.graphs}
        of_ends = next((precision for precision in wanted.values() if precision.is_integer), W8A8)
        for graph in source.graphs:
            rewriter = GraphRewriter(graph, graphs, precisions, wanted, self.constants)
            has_integer_ends = deployment.integer_io and graph is self._calibrated
            rewriter.rewrite(of_ends.activations if has_integer_ends else None, self._wide(of_ends))
            origins |= rewriter.origins
        suffix = deployment.dialect.suffix
        # What was checked here is written as it is. `save` would spell out tables in blocks, at twice their size.
        checked = {form_of(new, deployment.weight_mode) for new, node in origins.items() if node in precisions}
        module = replace(
            source,
            graphs=list(graphs.values()),
            signatures=[replace(signature, graph=graphs[signature.graph]) for signature in source.signatures],
            weight_mode=deployment.chosen_weight_mode or deployment.dialect.weight_mode,
            is_weight_mode_chosen=deployment.chosen_weight_mode is not None,
            target=deployment.target.name,
            file_suffix=suffix,
            file_forms=frozenset({*checked, *(source.file_forms if source.file_suffix == suffix else ())}),
        )
        return module, origins


def _is_meant(node: Node, precision: Precision) -> bool:
    """Whether the precision asks for another kernel of this node than the float one."""
    if precision.is_integer:
        entry = find_operator(node)
        return bool(real_operands(node)) and not (entry and entry.shape_only)
    return precision.weights.is_integer and bool(learned_constants(node))
