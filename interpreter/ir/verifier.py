"""Checks that a module is well formed. Each operator's own shape rule checks its operands."""

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.graph import Graph, Use, Value
from interpreter.ir.module import Module
from interpreter.limits import DEFAULT_LIMITS, Limits

MAX_RANK = 31  # with the row axis, the most that every numpy function takes


def verify(module: Module, limits: Limits = DEFAULT_LIMITS) -> None:
    """Raise a `ModelError` that names the first fault."""
    if not module.graphs:
        raise ModelError("the model has no subgraph")
    for index, graph in enumerate(module.graphs):
        try:
            _verify_graph(graph, limits)
        except ModelError as error:
            raise ModelError(f"subgraph {index}: {error}") from None
    _verify_calls(module, limits)
    for signature in module.signatures:
        graph = signature.graph
        ports = ((signature.inputs, graph.inputs), (signature.outputs, graph.outputs))
        if graph not in module.graphs or any(not 0 <= at < len(values) for ats, values in ports for at in ats.values()):
            raise ModelError(f"signature {signature.key!r} names a graph, an input or an output that is not there")


def _verify_graph(graph: Graph, limits: Limits) -> None:
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs):
        raise ModelError("a tensor is listed twice among the inputs")

    def require_defined(value: Value, reader: object) -> None:
        if value not in defined and (value.producer is not None or (value.stored is None and not value.is_variable)):
            raise ModelError(f"{reader} reads {value.name!r} before anything defines it")

    for node in graph:
        for position, operand in enumerate(node.inputs):
            if operand is not None:
                require_defined(operand, node)
                if Use(node, position) not in operand._uses:
                    raise ModelError(f"{node} is missing from the uses of {operand.name!r}")
        for value in node.outputs:
            if value in defined or value.stored is not None or value.producer is not node:
                raise ModelError(f"{value.name!r} has a second definition in {node}")
            defined.add(value)
        for name, option in node.options.items():
            if name.endswith("subgraph") and not isinstance(option, Graph):
                raise ModelError(f"{node} has no {name}")
    for value in graph.outputs:
        require_defined(value, "the list of outputs")
    for value in graph.values():
        _verify_value(value, limits)


def _verify_value(value: Value, limits: Limits) -> None:
    kind = value.type
    where = f"tensor {value.name!r}"
    if min(kind.shape, default=0) < 0 or len(kind.shape) > MAX_RANK or len(kind.signature) != len(kind.shape):
        raise ModelError(f"{where} has the impossible shape {list(kind.shape)}, signature {list(kind.signature)}")
    limits.check_tensor(value.name, kind.shape, kind.dtype.numpy.itemsize)
    if value.stored is not None and (value.stored.shape != kind.shape or value.stored.dtype != kind.dtype.numpy):
        raise ModelError(f"{where} is {kind}, but holds {value.stored.dtype}{list(value.stored.shape)}")
    if (quantization := kind.quantization) is None or not kind.is_quantized:
        return
    # A constant may have zero scales: ONE keeps PRelu's alpha in its scales, and GGML's may be negative too.
    unsound = not np.isfinite(quantization.stored_scale).all() or (
        value.stored is None and (quantization.scale <= 0).any()
    )
    if unsound and kind.dtype.numpy.itemsize <= 2:  # integer kernels never read the scale of a bias or an index
        raise ModelError(f"{where} has a scale that is not finite and positive")
    if not -(1 << 31) < quantization.zero_point.min(initial=0) <= quantization.zero_point.max(initial=0) < 1 << 31:
        raise ModelError(f"{where} has a zero point out of range")
    if not quantization.fits(kind.shape):
        raise ModelError(f"{where} of shape {list(kind.shape)} does not fit its quantization ({quantization})")


def _verify_calls(module: Module, limits: Limits) -> None:
    index = {graph: position for position, graph in enumerate(module.graphs)}
    heights: dict[Graph, int] = {}

    def height(graph: Graph, callers: tuple[Graph, ...]) -> int:
        if graph not in index:
            raise ModelError(f"subgraph {index[callers[-1]]} calls a graph that is not in the module")
        if graph in callers:
            raise ModelError(f"subgraph {index[graph]} calls itself")
        if graph not in heights and len(callers) <= limits.max_nesting:
            callees = [callee for node in graph for callee in node.subgraphs]
            heights[graph] = max((1 + height(callee, (*callers, graph)) for callee in callees), default=0)
        if len(callers) + heights.get(graph, 0) > limits.max_nesting:
            raise ModelError(f"subgraphs nest more than {limits.max_nesting} deep; raise max_nesting if that is meant")
        return heights[graph]

    for graph in module.graphs:
        height(graph, ())
