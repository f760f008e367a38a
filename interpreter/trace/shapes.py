"""Which dimensions are fixed, found by running the operators' own shape rules at several sizes."""

from collections.abc import Iterable, Sequence

from interpreter.ir.graph import Graph
from interpreter.ir.types import Shape
from interpreter.trace.calls import Trace
from interpreter.trace.tracer import Tracer

# Small sizes show up a clamp, large ones an offset, and multiples get through strides and reshapes.
FREE_SIZES = (2, 64, 96, 224)
DATA_SIZES = (1, 2, 7, 1009)


def input_shapes(graph: Graph, free_size: int | None) -> list[Shape]:
    """The stored shapes, with every free dimension at `free_size` if that is given."""
    return [
        tuple(
            stored if dim >= 0 or free_size is None else free_size
            for dim, stored in zip(v.type.signature, v.type.shape)
        )
        for v in graph.inputs
    ]


def workable_trace(tracer: Tracer, graph: Graph) -> Trace:
    """A trace at the stored sizes or, since those are mere placeholders for free dimensions, at sizes that work."""
    stored = tracer.trace(input_shapes(graph, None))
    if stored.problems and has_free_dimensions(graph):
        others = (tracer.trace(input_shapes(graph, size)) for size in FREE_SIZES)
        return next((trace for trace in others if not trace.problems), stored)
    return stored


def has_free_dimensions(graph: Graph) -> bool:
    return any(-1 in value.type.signature for value in graph.inputs)


def common_signature(shapes: Iterable[Shape | None]) -> Shape | None:
    """-1 where the probes disagree; None if even the rank is in doubt. A probe that failed has no say."""
    known: Sequence[Shape] = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in known}) != 1:
        return None
    return tuple(dims[0] if len(set(dims)) == 1 else -1 for dims in zip(*known))
