"""Divides a model into layers, each of which gets one precision.

A layer is a set of weights, with the nodes that read them and the nodes without weights that follow.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from interpreter.ir import DType, Module, Node, Value
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import Trait, find_operator, has_trait
from pipeline.quantization.float_model import unused_name

_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0, "EMBEDDING_LOOKUP": 0}
"""The operators whose second input may have a scale for each channel."""


@dataclass(eq=False)
class Weights:
    """A constant that nodes multiply by or look up in. Equal ones, in any graph, are one, and so stay shared."""

    data: Array
    axis: int
    readers: list[Node] = field(default_factory=list)

    @property
    def channels(self) -> int:
        return int(self.data.shape[self.axis])


@dataclass(eq=False)
class Layer:
    name: str
    nodes: list[Node]

    @cached_property
    def constants(self) -> list[Value]:
        """The layer's weights. Those that several graphs share are listed once."""
        return list({(v.name, v.type.shape): v for node in self.nodes for v in learned_constants(node)}.values())

    @property
    def parameters(self) -> int:
        return sum(value.type.size for value in self.constants)


class Layers:
    def __init__(self, module: Module) -> None:
        self.weights: dict[Node, Weights] = {}
        self.of: dict[Node, Layer] = {}
        self._names = set[str]()
        self._shared = dict[tuple[object, ...], Weights]()
        for graph in module.graphs:
            nodes = list(graph)
            for node in filter(learned_constants, nodes):
                self._add_weighted(node)
            self._add_others(nodes)
        self.all = list(dict.fromkeys(self.of.values()))

    def _add_weighted(self, node: Node) -> None:
        if takes_channels(node):
            data = np.ascontiguousarray(learned_constants(node)[0].data)
            axis = _CHANNEL_AXES[node.op]
            key = data.shape, axis, hashlib.sha256(data.data).digest()
            weights = self.weights[node] = self._shared.setdefault(key, Weights(data, axis))
            weights.readers.append(node)
            if weights.readers[0] is not node:
                return self._join(node, self.of[weights.readers[0]])
        return self._join(node, Layer(unused_name(node.name, self._names), []))

    def _add_others(self, nodes: list[Node]) -> None:
        """Adds each node to the last layer that it reads from, or else to the first layer that reads from it."""
        position = {node: at for at, node in enumerate(nodes)}
        for node in nodes:
            sources = [value.producer for value in node.inputs if value and value.producer in self.of]
            if node not in self.of and (known := [source for source in sources if source]):
                self._join(node, self.of[max(known, key=position.__getitem__)])
        rest = None
        for node in (node for node in reversed(nodes) if node not in self.of):
            if readers := [use.node for value in node.outputs for use in value.uses]:
                self._join(node, self.of[min(readers, key=position.__getitem__)])
            else:
                rest = rest or Layer(unused_name(node.name or node.label.lower(), self._names), [])
                self._join(node, rest)

    def _join(self, node: Node, layer: Layer) -> None:
        self.of[node] = layer
        layer.nodes.append(node)


def is_real(value: Value | None) -> bool:
    return value is not None and value.type.dtype is DType.FLOAT32


def learned_constants(node: Node) -> list[Value]:
    if has_trait(node, Trait.LOOKS_UP):
        operands = node.inputs
    elif has_trait(node, Trait.PRODUCT | Trait.WEIGHS):
        operands = tuple(value for value in node.inputs if value and len(value.type.shape) > 1)
    else:
        return []
    return [value for value in operands if value and is_real(value) and value.is_constant and value.type.size]


def takes_channels(node: Node) -> bool:
    """Whether it has plain constant weights, which its kernels take with a scale for each channel."""
    is_plain = node.options.get("weights_format", "DEFAULT") == "DEFAULT"
    return node.op in _CHANNEL_AXES and is_plain and learned_constants(node) == [node.inputs[1]]


def activations_at(node: Node) -> int:
    """The position of the input that a product multiplies by its weights."""
    entry = find_operator(node)
    return (entry and entry.typed_by) or 0


def can_be_balanced(value: Value, layers: Layers) -> bool:
    """Whether its channels can be amplified and turned down again by nothing but its neighbours' weights' scales."""
    maker = value.producer
    readers = [use.node for use in value.uses]
    if maker is None or maker.graph is None or value in maker.graph.outputs or len(readers) != 1:
        return False
    is_proportional = maker.options.get("fused_activation_function") in ("NONE", "RELU", "RELU6")
    are_layers = maker in layers.weights and readers[0] in layers.weights
    return are_layers and is_proportional and (maker.op, readers[0].op) == ("CONV_2D", "DEPTHWISE_CONV_2D")


def pads_for_maximum(node: Node) -> bool:
    """Whether it pads with what is meant as minus infinity, for which the lowest code will do."""
    filler = node.inputs[2] if node.op == "PADV2" else None
    if not (filler and is_real(filler) and filler.data is not None and (filler.data < -1e30).all()):
        return False
    return bool(uses := node.outputs[0].uses) and all(use.node.op == "MAX_POOL_2D" for use in uses)
