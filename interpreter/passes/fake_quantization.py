"""A quantized model as ONE evaluates it: each operator runs in float32, and its result is rounded to its codes.

Every graph keeps the types of its inputs and outputs, and every quantized tensor its name. Nodes that have no float
counterpart stay on their integer kernels: see `_stays_on_codes`.
"""

from dataclasses import replace

from interpreter.ir.clone import clone_node, clone_value
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType
from interpreter.ops.contract.registry import bias_of

_UNROUNDED = {
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "GATHER", "SLICE", "STRIDED_SLICE"),
    *("RESHAPE", "TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
}
"""They only move numbers, and ONE does not round after them even where the scales differ."""

_ABOUT_CODES = {"CAST", "BITCAST", "DEQUANTIZE", "DENSIFY", "ASSIGN_VARIABLE", "READ_VARIABLE", "CUSTOM"}


def fake_quantized(module: Module) -> Module:
    """A copy of `module` with float32 constants and operators, and QUANTIZE and DEQUANTIZE between them."""
    graphs = {graph: Graph(graph.name, origin=graph.origin) for graph in module.graphs}
    for graph in module.graphs:
        _Converter(graph, graphs).convert()
    signatures = [
        replace(found, graph=graphs[found.graph], inputs=dict(found.inputs), outputs=dict(found.outputs))
        for found in module.signatures
    ]
    return replace(module, graphs=[*graphs.values()], signatures=signatures, metadata=dict(module.metadata))


def _stays_on_codes(node: Node) -> bool:
    """Whether a node cannot be run in float.

    That is so if it calls a graph, works on the codes themselves, keeps quantized state, or has codes without a scale.
    """
    tensors = [*filter(None, node.inputs), *node.outputs]
    bias = bias_of(node)
    return (
        not any(value.type.is_quantized for value in tensors)
        or node.op in _ABOUT_CODES
        or bool(node.subgraphs)
        or node.options.get("weights_format", "DEFAULT") != "DEFAULT"
        or bool(node.options.get("quant_spec"))
        or any(value.is_variable and value.type.is_quantized for value in tensors)
        or any(_lacks_scale(value) for value in tensors if value is bias or value.type.dtype.numpy.itemsize <= 2)
    )


def _lacks_scale(value: Value) -> bool:
    return value.type.dtype.is_integer and not value.type.is_quantized


def _in_float(value: Value, name: str) -> Value:
    return Value(name, replace(value.type, dtype=DType.FLOAT32, quantization=None))


class _Converter:
    """Fills the copy of one graph. A quantized tensor has two forms there, each made when a node first reads it."""

    def __init__(self, source: Graph, graphs: dict[Graph, Graph]) -> None:
        self._source = source
        self._graphs = graphs
        self._target = graphs[source]
        self._stored = {value: clone_value(value) for value in source.values() if value.producer is None}
        self._real: dict[Value, Value] = {}

    def convert(self) -> None:
        self._target.inputs = [self._stored[value] for value in self._source.inputs]
        for node in self._source:
            if _stays_on_codes(node):
                for value in filter(None, node.inputs):
                    self._as_stored(value)
                self._target.insert(clone_node(node, self._stored, self._graphs))
            else:
                self._insert_in_float(node)
        self._target.outputs = [self._as_stored(value) for value in self._source.outputs]

    def _insert_in_float(self, node: Node) -> None:
        inputs = [value and self._as_real(value, node) for value in node.inputs]
        outputs = []
        for value in node.outputs:
            if value.type.is_quantized and node.op != "QUANTIZE":
                outputs.append(self._real.setdefault(value, _in_float(value, value.name)))
            else:
                outputs.append(self._stored.setdefault(value, clone_value(value)))
        options = {name: option for name, option in node.options.items() if name != "quantized_bias_type"}
        self._target.insert(Node(node.op, inputs, outputs, options, origins=node.origins, version=node.version))
        if node.op not in _UNROUNDED:
            for value in node.outputs:
                self._as_stored(value)
                self._real.pop(value, None)

    def _as_stored(self, value: Value) -> Value:
        """The tensor in the file's type. Its codes take over the name from the numbers that they are rounded from."""
        if value not in self._stored:
            assert value.producer is not None
            real = self._real[value]
            self._stored[value] = clone_value(value)
            real.name = f"{value.name}/unrounded"
            self._target.insert(Node("QUANTIZE", [real], [self._stored[value]], origins=value.producer.origins))
        return self._stored[value]

    def _as_real(self, value: Value, reader: Node) -> Value:
        if not value.type.is_quantized:
            return self._stored[value]
        if value not in self._real:
            if value.data is not None and value.type.quantization and value not in self._source.inputs:
                real = _in_float(value, value.name)
                real.data = value.type.quantization.dequantize(value.data, value.data.ndim)
            else:
                real = _in_float(value, f"{value.name}/dequantized")
                origins = (value.producer or reader).origins
                self._target.insert(Node("DEQUANTIZE", [self._stored[value]], [real], origins=origins))
            self._real[value] = real
        return self._real[value]
