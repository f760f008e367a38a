"""Parts of a model that run by themselves."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from interpreter import Interpreter, TensorSpec
from interpreter.ir import Module, Node, TensorType, Value, extract
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import Trait, has_trait
from pipeline.data.binding.binding import Arrays
from pipeline.evaluation.layers.biases import refresh_biases
from pipeline.models.model import Model, limits_of


class Tap:
    """A whole model, with inner tensors for its outputs. They go by value, as their names need not be unique."""

    def __init__(self, model: Model, module: Module, wanted: Sequence[Value]) -> None:
        self.model, self.module = model, module
        self.inputs = module.entry_point(model.spec.signature).graph.inputs
        self._wanted = [value for value in dict.fromkeys(wanted) if value not in self.inputs]
        tapped = extract(module, self.inputs, self._wanted, signature=model.spec.signature)
        self._interpreter = Interpreter(tapped, model.spec.backend, model.spec.passes, limits=limits_of(model.spec))
        self.specs = dict(zip([*self.inputs, *self._wanted], [*model.inputs, *self._interpreter.outputs]))

    def run(self, inputs: Arrays) -> dict[Value, Array | list[Array]]:
        """The inputs and the wanted tensors."""
        given = [inputs[spec.name] for spec in self.model.inputs]
        results = self._interpreter.run({spec.name: rows for spec, rows in zip(self._interpreter.inputs, given)})
        return dict(zip(self.specs, [*given, *results.values()]))


class Piece:
    """What computes one tensor from the nearest of those that can be fed."""

    def __init__(self, tap: Tap, result: Value, feedable: Container[Value]) -> None:
        # An operator with state brings earlier ones along, which may read the model's inputs.
        offered = list(dict.fromkeys([*_nearest(result, feedable), *tap.inputs]))
        module = extract(tap.module, offered, [result], signature=tap.model.spec.signature)
        graph = module.graphs[0]
        used = {value: port for value, port in zip(offered, graph.inputs) if port.use_count}
        for value, port in used.items():
            port.type = _as_found(port, tap.specs[value])
        self.sources, graph.inputs = list(used), list(used.values())
        refresh_biases(graph)
        backend = tap.model.spec.backend if any(map(_is_float_product, graph)) else "numpy"
        self._interpreter = Interpreter(module, backend, "none", limits=limits_of(tap.model.spec))

    def run(self, tensors: Mapping[Value, Array]) -> Array:
        inputs = {
            spec.name: _fitted(tensors[value], spec) for value, spec in zip(self.sources, self._interpreter.inputs)
        }
        (result,) = self._interpreter.run(inputs).values()
        return np.asarray(result)


def _is_float_product(node: Node) -> bool:
    """Only these are worth compiling one by one: on numpy, BLAS rounds them differently for each number of rows."""
    return has_trait(node, Trait.PRODUCT) and not node.outputs[0].type.is_quantized


def _nearest(result: Value, feedable: Container[Value]) -> list[Value]:
    seen = dict.fromkeys(filter(None, result.producer.inputs if result.producer else ()))
    waiting = list(seen)
    for value in waiting:
        if value not in feedable and value.producer:
            fresh = dict.fromkeys(operand for operand in value.producer.inputs if operand and operand not in seen)
            seen |= fresh
            waiting += fresh
    return [value for value in seen if value in feedable]


def _as_found(port: Value, spec: TensorSpec) -> TensorType:
    """A file need not mark the free sizes of its inner tensors."""
    return replace(port.type, shape=spec.shape, shape_signature=spec.shape_signature)


def _fitted(rows: Array, spec: TensorSpec) -> Array:
    """The other model's tensor may differ in its axes of size 1."""
    return rows.reshape(len(rows), *spec.shape) if rows[0].size == math.prod(spec.shape) else rows
