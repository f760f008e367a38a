"""The shape of every tensor in a module, from the kernels' own rules and never from what the file states."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from interpreter.ir.clone import clone_module, clone_value
from interpreter.ir.graph import Graph, Value, reachable_graphs
from interpreter.ir.module import Module
from interpreter.ir.types import Shape
from interpreter.ir.verifier import verify
from interpreter.limits import DEFAULT_LIMITS, Limits
from interpreter.ops.contract.registry import find_operator
from interpreter.trace.calls import Trace
from interpreter.trace.shapes import (
    DATA_SIZES,
    FREE_SIZES,
    common_signature,
    has_free_dimensions,
    input_shapes,
    workable_trace,
)
from interpreter.trace.tracer import CONTROL_FLOW, INLINED, Tracer

_MAX_FOLDED_BYTES = 1 << 14

_Sightings: TypeAlias = dict[Value, set[Shape | None]]


def infer_shapes(module: Module, *, limits: Limits = DEFAULT_LIMITS) -> Module:
    """A copy of `module` in which every result states the shape that its operator gives, -1 marking what is free.

    Element types are checked by the same rules. An operator without a kernel is taken to give what it states, and so
    is one whose shape is an operand that is computed from the data.

    Raises:
        ModelError: Naming the first node whose operands, options or result types do not fit together.
    """
    verify(module, limits)
    result, probed = clone_module(module), clone_module(module)
    twins = [pair for a, b in zip(result.graphs, probed.graphs) for pair in zip(a.values(), b.values())]
    for graph in module_entries(probed):
        feed_results_without_kernel(graph)
        for problem in workable_trace(shape_tracer(probed, graph, limits), graph).problems:
            raise problem
    found = inferred_signatures(probed, limits)
    for value, twin in twins:
        if (signature := found.get(twin)) is not None and signature != value.type.signature:
            value.type = replace(value.type.with_shape(signature), has_rank=True)
    return result


def inferred_signatures(module: Module, limits: Limits) -> dict[Value, Shape]:
    return probed_signatures(module, limits, DATA_SIZES) | proven_shapes(module, limits)


def module_entries(module: Module) -> list[Graph]:
    """The graphs that users can run."""
    return list(dict.fromkeys([module.graphs[0], *(signature.graph for signature in module.signatures)]))


def proven_shapes(module: Module, limits: Limits) -> dict[Value, Shape]:
    """The shapes that follow from no free dimension and from no data, and so hold for every row."""
    traces = []
    for graph in module_entries(module):
        shapes = [None if -1 in value.type.signature else value.type.shape for value in graph.inputs]
        traces.append(shape_tracer(module, graph, limits).trace(shapes))
    sightings = _sightings(module, traces)
    return {value: shape for value, seen in sightings.items() for shape in seen if len(seen) == 1 and shape is not None}


def probed_signatures(module: Module, limits: Limits, data_sizes: Sequence[int] = ()) -> dict[Value, Shape]:
    """Shapes with -1 wherever they changed over several sizes of the inputs, or the file says that they may.

    Dimensions that depend on the data are tried at `data_sizes`; without any, such tensors are left out.
    """
    traces = []
    doubtful = set[Value]()
    for graph in module_entries(module):
        tracer = shape_tracer(module, graph, limits)
        free = has_free_dimensions(graph)
        stored = input_shapes(graph, None)
        guess = next(iter(data_sizes), None)
        tried = [tracer.trace(input_shapes(graph, size), guess) for size in (None, *(FREE_SIZES if free else ()))]
        tried += [tracer.trace(stored, size) for size in data_sizes[1:]]
        sound = [trace for trace in tried if not trace.problems] or tried
        if free and len({tuple(tensor.shape for tensor in trace.inputs) for trace in sound}) == 1:
            doubtful.update(_sightings(module, sound))  # one size cannot tell fixed from free
        traces += sound
    signatures = {}
    for value, seen in _sightings(module, traces).items():
        if None not in seen and (signature := common_signature(seen)) is not None:
            stated = value.type.signature
            if len(stated) != len(signature) or (value in doubtful and not value.type.has_rank):
                stated = (-1 if value in doubtful else 0,) * len(signature)
            signatures[value] = tuple(-1 if claim < 0 else dim for dim, claim in zip(signature, stated))
    return signatures


def shape_tracer(module: Module, graph: Graph, limits: Limits) -> Tracer:
    """Shapes are computed from small constants, so large ones need not be expanded."""
    return Tracer(module, graph, limits, max_folded_bytes=_MAX_FOLDED_BYTES)


def _sightings(module: Module, traces: Iterable[Trace]) -> _Sightings:
    """Every shape that each value took, in the bodies of IF and WHILE too."""
    sightings: _Sightings = defaultdict(set)
    for trace in with_bodies(traces):
        for value, tensor in trace.tensors.items():
            sightings[value].add(tensor.known_shape)
    # A trace keeps only the last of several visits to a graph that it has inlined.
    visits = Counter(callee for g in module.graphs for node in g if node.op in INLINED for callee in node.subgraphs)
    for graph in reachable_graphs([graph for graph, count in visits.items() if count > 1]):
        for value in graph.values():
            sightings[value].add(None)
    return sightings


def with_bodies(traces: Iterable[Trace]) -> Iterator[Trace]:
    for trace in traces:
        yield trace
        yield from with_bodies(body for call in trace.calls for body in call.bodies)


def feed_results_without_kernel(graph: Graph) -> None:
    """Turn what such nodes give into inputs of the stated type, so that inference goes on behind them."""
    for node in graph:
        if node.op not in CONTROL_FLOW and find_operator(node) is None:
            for value in node.outputs:
                graph.inputs.append(clone_value(value))
                graph.replace_uses(value, graph.inputs[-1], outputs=True)
            graph.erase(node)
