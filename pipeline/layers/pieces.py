"""Cuts a model into parts that can run by themselves."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from interpreter import Interpreter, TensorSpec
from interpreter.backends import open_backends
from interpreter.ir import Module, Node, TensorType, Value, extract
from interpreter.ir.effects import RESOURCES, shared_state
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.runtime.streams import Streams
from pipeline.layers.biases import refresh_biases
from pipeline.runners.model import Model, limits_of
from pipeline.tensors import Rows

_LARGE_VALUES = 1 << 16


class Side:
    """One model of a study, and the tensors that are wanted from it.

    They are held as values, since names need not be unique.
    """

    def __init__(self, model: Model, module: Module, wanted: Sequence[Value]) -> None:
        self.model = model
        self.module = module
        self.graph = module.entry_point(model.spec.signature).graph
        inputs = self.graph.inputs
        inner = [value for value in dict.fromkeys(wanted) if value not in inputs]
        tapped = extract(module, inputs, inner, signature=model.spec.signature)
        inferred = Interpreter(tapped, "numpy", "none", limits=limits_of(model.spec)).outputs
        self.specs = dict(zip([*inputs, *inner], [*model.inputs, *inferred]))
        self.backends = open_backends(model.spec.backend)
        """For all its pieces, which so take turns in one working memory."""


class Piece:
    """A part of a model that computes some tensors from the nearest tensors that can be fed.

    It computes them as the whole model does. A layer that is `on_trial` is fed the other model's values instead.
    """

    def __init__(
        self, side: Side, results: Sequence[Value], feedable: Container[Value], *, on_trial: bool = False
    ) -> None:
        # An operator with state brings earlier ones along, which may read the model's inputs.
        offered = list(dict.fromkeys([*_nearest(results, feedable), *side.graph.inputs]))
        module = extract(side.module, offered, results, signature=(spec := side.model.spec).signature)
        graph = module.graphs[0]
        used = {value: port for value, port in zip(offered, graph.inputs) if port.use_count}
        for value, port in used.items():
            port.type = _as_found(port, side.specs[value])
        self.results = results
        self.sources = list(used)
        graph.inputs = list(used.values())
        self.is_compiled = not on_trial or any(map(_is_worth_compiling, graph))
        if on_trial:
            refresh_biases(graph)
        backends = side.backends if self.is_compiled else []
        passes = "none" if on_trial else spec.passes
        self._interpreter = Interpreter(module, backends, passes, limits=limits_of(spec))
        self.reads_resources = any(RESOURCES in shared_state(node) for node in graph)
        self._stream: Streams | None = None

    def begin_sequence(self) -> None:
        """From here on the rows that it gets are the steps of one sequence."""
        self._stream = self._interpreter.streams(1) if self._interpreter.has_state else None

    def run(self, tensors: Mapping[Value, Rows]) -> dict[Value, Rows]:
        inputs = {
            spec.name: _fitted(tensors[value], spec) for value, spec in zip(self.sources, self._interpreter.inputs)
        }
        if self._stream:
            steps = self._stream.advance({name: [rows] for name, rows in inputs.items()})
            return {value: step_values[0] for value, step_values in zip(self.results, steps.values())}
        return dict(zip(self.results, self._interpreter.run(inputs).values()))


def _is_worth_compiling(node: Node) -> bool:
    """Float products always are: on numpy, BLAS rounds them differently for each number of rows."""
    if has_trait(node, Trait.PRODUCT) and not node.outputs[0].type.is_quantized:
        return True
    return any(value and math.prod(value.type.shape) >= _LARGE_VALUES for value in node.inputs)


def _nearest(results: Sequence[Value], feedable: Container[Value]) -> list[Value]:
    seen = dict.fromkeys(results)
    waiting = list(seen)
    found = []
    for value in waiting:
        if value in feedable and value not in results:
            found.append(value)
        elif value.producer:
            fresh = dict.fromkeys(operand for operand in value.producer.inputs if operand and operand not in seen)
            seen |= fresh
            waiting += fresh
    return found


def _as_found(port: Value, spec: TensorSpec) -> TensorType:
    """A file need not mark the free sizes of its inner tensors."""
    return replace(port.type, shape=spec.shape, shape_signature=spec.shape_signature)


def _fitted(rows: Rows, spec: TensorSpec) -> Rows:
    """The other model's tensor may differ in its axes of size 1."""
    if isinstance(rows, list) or (-1 in spec.shape_signature and rows.ndim == 1 + len(spec.shape)):
        return rows
    return rows.reshape(len(rows), *spec.shape) if rows[0].size == math.prod(spec.shape) else rows
