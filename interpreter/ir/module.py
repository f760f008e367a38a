"""A whole model: graphs, signatures and metadata."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

from interpreter.errors import ModelError
from interpreter.ir.graph import Graph, Value
from interpreter.ir.printer import format_graph, quoted
from interpreter.ir.source_table import SOURCE_TABLE, parse_sources

WeightMode: TypeAlias = Literal["dynamic-range", "weight-only", "xnnpack"]


@dataclass
class Signature:
    """A named entry point. Its names map to positions in the graph's inputs and outputs, so edits keep it true."""

    key: str
    graph: Graph
    inputs: dict[str, int]
    outputs: dict[str, int]
    stale: dict[tuple[str, str], str] = field(default_factory=dict)
    """Names that a quantizer left behind when it moved an end of the graph.

    The key is "inputs" or "outputs", and the port's name.
    """


@dataclass(frozen=True)
class EntryPoint:
    """A graph with the names under which users feed and read it: unique, and in the graph's order."""

    graph: Graph
    input_names: list[str]
    output_names: list[str]


@dataclass(eq=False)
class Module:
    graphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    weight_mode: WeightMode = "dynamic-range"
    """How layers with float activations and integer weights are computed.

    The activations are quantized as LiteRT's reference kernels do it, or as its default kernels do; or the weights are
    dequantized.
    """
    attachments: dict[str, bytes] = field(default_factory=dict)
    """The files that TFLite's metadata refers to, such as labels, by name."""
    file_suffix: str | None = None
    """The format that it was read from."""
    file_forms: frozenset[Hashable] = field(default=frozenset(), repr=False)
    """`form_of` each node of that file, by which saving tells them from what passes and edits have made."""
    target: str | None = None
    """The runtime whose numbers and limits apply. None leaves that to the format and the operators."""
    is_weight_mode_chosen: bool = False
    """Whether the `weight_mode` holds whatever the target makes of such weights."""

    def entry_point(self, signature: str | None = None) -> EntryPoint:
        """The signature of that key; None is subgraph 0, under its first signature's names if it has one."""
        if signature is None:
            chosen = next((found for found in self.signatures if found.graph is self.graphs[0]), None)
        elif (chosen := next((found for found in self.signatures if found.key == signature), None)) is None:
            keys = ", ".join(repr(found.key) for found in self.signatures) or "none"
            raise ModelError(f"the model has no signature {signature!r}; it has {keys}")
        graph = chosen.graph if chosen else self.graphs[0]
        return EntryPoint(
            graph,
            _port_names(graph.inputs, chosen.inputs if chosen else {}, "input"),
            _port_names(graph.outputs, chosen.outputs if chosen else {}, "output"),
        )

    def source_operators(self) -> dict[int, list[int]]:
        """For each operator of the file's subgraph 0, those of the original model that ONE made it from, if it says."""
        return parse_sources(self.metadata.get(SOURCE_TABLE, b""))

    def with_weight_mode(self, mode: WeightMode | None) -> "Module":
        """The same graphs under another weight mode; None keeps this one."""
        if mode not in (None, *get_args(WeightMode)):
            raise ValueError(f"weight_mode must be one of {', '.join(get_args(WeightMode))}, not {mode!r}")
        return replace(self, weight_mode=mode, is_weight_mode_chosen=True) if mode else replace(self)

    def __str__(self) -> str:
        return format_module(self)


def format_module(module: Module) -> str:
    labels = {graph: f"@{index}" for index, graph in enumerate(module.graphs)}
    signatures = [
        f"signature {quoted(s.key)} {labels[s.graph]} ({', '.join(map(quoted, s.inputs))})"
        f" -> ({', '.join(map(quoted, s.outputs))})"
        for s in module.signatures
    ]
    return "\n".join([*signatures, *(format_graph(graph, labels) for graph in module.graphs)])


def _port_names(values: list[Value], positions: dict[str, int], fallback: str) -> list[str]:
    aliases = {position: name for name, position in reversed(positions.items())}
    wanted = [aliases.get(position) or value.name or f"{fallback}{position}" for position, value in enumerate(values)]
    names: list[str] = []
    for stem in wanted:
        name = stem
        count = 0
        while name in names or (count and name in wanted):
            count += 1
            name = f"{stem}_{count}"
        names.append(name)
    return names
