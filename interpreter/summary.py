"""Describes a model without running it. It also works on a model that cannot run."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from interpreter.errors import ModelError, UnsupportedError
from interpreter.ir.clone import clone_module
from interpreter.ir.graph import Value
from interpreter.ir.module import Module, WeightMode
from interpreter.ir.types import Shape, TensorType
from interpreter.limits import DEFAULT_LIMITS, Limits
from interpreter.targets import TARGETS, target_of, with_target
from interpreter.trace.departures import Departure, find_departures
from interpreter.trace.inference import feed_results_without_kernel, inferred_signatures, shape_tracer
from interpreter.trace.shapes import has_free_dimensions, workable_trace
from interpreter.trace.support import unsupported_parts


@dataclass(frozen=True)
class TargetSummary:
    outcome: Literal["runs", "runs wrongly", "is refused"]
    reasons: list[str]


@dataclass(frozen=True)
class EntrySummary:
    signature: str | None
    subgraph: int
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    """The outputs, with the shapes that the operators give, or else as the file states them."""
    macs: int
    """Multiply-adds for one row with `input_shapes`; the bodies of IF and WHILE count once each."""
    macs_complete: bool
    """False if a node has no kernel, sizes that depend on the data, or bodies."""
    input_shapes: list[Shape]
    simulated: list[str]
    unsupported: list[str]
    problems: list[str]
    """Nodes whose operands do not fit together."""
    departures: list[str]
    """Where the model's target would give something else, or refuse the model."""
    targets: dict[str, TargetSummary]


@dataclass(frozen=True)
class ModelSummary:
    entries: list[EntrySummary]
    subgraphs: int
    operators: dict[str, int]
    """Over all subgraphs, the most frequent first."""
    parameters: int
    """Elements of the float and quantized constants, which leaves out shapes and indices."""
    weight_mode: WeightMode
    target: str


def summarize(module: Module, *, limits: Limits = DEFAULT_LIMITS) -> ModelSummary:
    keys: list[str | None] = [signature.key for signature in module.signatures]
    if all(signature.graph is not module.graphs[0] for signature in module.signatures):
        keys.insert(0, None)
    return ModelSummary(
        [_entry(module, key, limits) for key in keys],
        len(module.graphs),
        dict(Counter(node.label for graph in module.graphs for node in graph).most_common()),
        count_parameters(value for graph in module.graphs for value in graph.values()),
        module.weight_mode,
        target_of(module).name,
    )


def count_parameters(values: Iterable[Value]) -> int:
    """Weights that several tensors share, as a language model's signatures do, count once."""
    return sum({_storage_of(value): value.type.size for value in values if _is_parameter(value)}.values())


def _storage_of(value: Value) -> Hashable:
    stored = value.stored
    return (stored.ctypes.data, stored.nbytes) if isinstance(stored, np.ndarray) else id(stored)


def _is_parameter(value: Value) -> bool:
    return value.is_constant and (value.type.is_quantized or value.type.dtype.numpy.kind in "fc")


def _entry(module: Module, key: str | None, limits: Limits) -> EntrySummary:
    entry = module.entry_point(key)
    probed = clone_module(module)
    graph = probed.entry_point(key).graph
    feed_results_without_kernel(graph)
    trace = workable_trace(shape_tracer(probed, graph, limits), graph)
    calls = trace.all_calls()
    unsupported = unsupported_parts(entry.graph, trace)
    problems: list[ModelError] = [problem for problem in trace.problems if not isinstance(problem, UnsupportedError)]
    unknown = any(call.inferred is None and call.node.outputs for call in calls)
    shapes = [tensor.known_shape for tensor in trace.outputs]
    if None in shapes or has_free_dimensions(graph):
        shapes = list(map(inferred_signatures(probed, limits).get, graph.outputs))
    outputs = [
        value.type if shape is None or shape == value.type.signature else value.type.with_shape(shape)
        for value, shape in zip(entry.graph.outputs, shapes)
    ]
    departures = {name: find_departures(with_target(module, name), key, limits) for name in TARGETS}
    return EntrySummary(
        key,
        module.graphs.index(entry.graph),
        {name: value.type for name, value in zip(entry.input_names, entry.graph.inputs)},
        dict(zip(entry.output_names, outputs)),
        sum(call.inferred.macs for call in calls if call.inferred),
        not (unsupported or problems or unknown),
        [tensor.shape for tensor in trace.inputs[: len(entry.graph.inputs)]],
        [str(call.node) for call in calls if call.inferred and call.inferred.simulated],
        unsupported,
        list(map(str, problems)),
        [departure.text for departure in departures[target_of(module).name]],
        {name: _on_target(found) for name, found in departures.items()},
    )


def _on_target(departures: list[Departure]) -> TargetSummary:
    if refusals := [departure.text for departure in departures if departure.is_refusal]:
        return TargetSummary("is refused", refusals)
    return TargetSummary("runs wrongly" if departures else "runs", [departure.text for departure in departures])
