"""Rewrites a language model's `decode` signature so that its caches stay in place.

As exported, each call takes every cache, writes one token into a copy, and multiplies by all of it. In the rewritten
graph a row is one token of one sequence, with the `slot` that holds that sequence's cache. Rows run in their order, so
one call can take the next token of many sequences, or many tokens of one.

A sequence begins at the place `shared`, and reads the places before that from slot 0. So a beginning that all
sequences have in common, such as a system prompt, is computed and stored once.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir import DType, Graph, Module, Node, TensorType, Value, clone_node, extract
from interpreter.ir.clone import clone_value
from interpreter.ir.collector import collector_paused
from interpreter.ir.types import Shape
from interpreter.ops.families.cached_matmul import TokenCache
from interpreter.passes.operators import constant_ints, scalar

SLOT = "slot"
SHARED = "shared"
HIDDEN = "hidden"


class InPlace(NamedTuple):
    body: Module
    """Computes `HIDDEN` from the signature's inputs, with `SLOT` and `SHARED` instead of the caches."""
    head: Module
    """Computes the logits from `HIDDEN`. It is separate, since most tokens of a prompt need no logits."""
    bytes_per_place: int
    """The bytes that one token takes in all caches of one slot."""


class _Unsuitable(Exception):
    """The graph does something with a cache that cannot be done in place."""


class _Unwritten(NamedTuple):
    """Stands for a cache as it comes in."""

    source: Value


@dataclass(frozen=True)
class _Written:
    """Stands for a cache after the new token has been written, or for something made of it place by place."""

    update: Value
    """The same for the new token alone: its `axis` has the size 1."""
    axis: int
    places: int
    place: Value
    source: Value | None = None
    """The input that it is the next value of, unless it has been rearranged."""


_Values: TypeAlias = dict[Value, Value | _Unwritten | _Written]


@collector_paused()
def with_caches_in_place(
    module: Module, signature: str | None, caches: Mapping[str, str], logits: str, slots: int
) -> InPlace | None:
    """None if the graph does not allow it. `caches` maps each output to the input that takes it at the next call."""
    entry = module.entry_point(signature)
    inputs = dict(zip(entry.input_names, entry.graph.inputs))
    outputs = dict(zip(entry.output_names, entry.graph.outputs))
    fed = {name: Value(name, value.type) for name, value in inputs.items() if name not in caches.values()}
    values: _Values = {value: fed.get(name) or _Unwritten(value) for name, value in inputs.items()}
    rewriter = _Rewriter(entry.graph, list(fed.values()), slots)
    try:
        rewriter.copy(entry.graph, values)
        for output, taker in caches.items():
            if getattr(values[outputs[output]], "source", None) is not inputs[taker]:
                raise _Unsuitable
        if not isinstance(result := values[outputs[logits]], Value) or len({c.places for c in rewriter.caches}) != 1:
            raise _Unsuitable
        hidden = _input_of_last_product(rewriter.graph, result)
        result.name, hidden.name = logits, HIDDEN
        whole = replace(module, graphs=[rewriter.graph], signatures=[])
        body, head = extract(whole, rewriter.graph.inputs, [hidden]), extract(whole, [hidden], [result])
    except (_Unsuitable, ModelError):
        return None
    return InPlace(body, head, sum(cache.bytes_per_place for cache in rewriter.caches))


def _input_of_last_product(graph: Graph, logits: Value) -> Value:
    varying = set(graph.inputs)
    for node in graph:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    value = logits
    while (last := value.producer) and len(sources := varying.intersection(last.inputs)) == 1:
        [value] = sources
        if last.op in ("FULLY_CONNECTED", "BATCH_MATMUL"):
            return value
    raise _Unsuitable


class _Rewriter:
    def __init__(self, original: Graph, inputs: list[Value], slots: int) -> None:
        self._slot = Value(SLOT, TensorType(DType.INT32, (1,)))
        self._shared = Value(SHARED, self._slot.type)
        self._slots = slots
        self._places: dict[tuple[Value, int], Value] = {}
        self.graph = Graph(original.name, [*inputs, self._slot, self._shared], origin=original.origin)
        self.caches: list[TokenCache] = []

    def copy(self, graph: Graph, values: _Values) -> None:
        """`values` has what each of its inputs has become, and gets the same for all its other values."""
        for node in graph:
            for value in filter(None, node.inputs):
                if value.is_variable or value.type.dtype is DType.RESOURCE:
                    raise _Unsuitable
                if value not in values:
                    values[value] = clone_value(value)
            operands = [value and values[value] for value in node.inputs]
            if all(isinstance(operand, Value | None) for operand in operands):
                copies = {old: new for old, new in zip(node.inputs, operands) if old and isinstance(new, Value)}
                values.update(zip(node.outputs, self.graph.insert(clone_node(node, copies)).outputs))
            elif node.op == "STABLEHLO_COMPOSITE":
                [inner] = node.subgraphs
                inner_values: _Values = {value: operand for value, operand in zip(inner.inputs, operands) if operand}
                self.copy(inner, inner_values)
                values.update(zip(node.outputs, (inner_values.get(value) or value for value in inner.outputs)))
            else:
                values[node.outputs[0]] = self._with_cache(node, operands)

    def _with_cache(self, node: Node, operands: list[Value | _Unwritten | _Written | None]) -> Value | _Written:
        if len(node.outputs) != 1 or node.outputs[0].type.dtype is not DType.FLOAT32:
            raise _Unsuitable
        shape = node.outputs[0].type.signature
        match node.op, operands:
            case "DYNAMIC_UPDATE_SLICE", [_Unwritten(source), Value() as update, Value() as start]:
                axes = [at for at, (whole, part) in enumerate(zip(shape, update.type.signature)) if whole != part]
                if len(axes) == 1 and update.type.shape[axes[0]] == 1 and -1 not in shape:
                    return _Written(update, axes[0], shape[axes[0]], self._place(node, start, axes[0]), source)
            case "BATCH_MATMUL", [Value() as left, _Written() as right] if not node.options["adj_x"]:
                return self._product(node, left, right)
            case "TRANSPOSE", [_Written() as cache, Value() as order] if axes := constant_ints(order) or []:
                return self._moved(node, cache, [at % len(shape) for at in axes].index(cache.axis), [order])
            case "RESHAPE", [_Written() as cache, *_]:
                before = math.prod(cache.update.type.shape[: cache.axis])
                for axis, leading in enumerate(accumulate(shape[:-1], mul, initial=1)):
                    if leading == before and shape[axis] == cache.places:
                        return self._moved(node, cache, axis, [_constant(_one_place(shape, axis))])
            case "BROADCAST_TO", [_Written() as cache, _]:
                axis = cache.axis + len(shape) - len(cache.update.type.shape)
                return self._moved(node, cache, axis, [_constant(_one_place(shape, axis))])
            case "GATHER", [_Written() as cache, Value() as indices] if len(indices.type.shape) == 1:
                if node.options["axis"] % len(shape) != cache.axis and indices.is_constant:
                    return self._moved(node, cache, cache.axis, [indices])
            case "MUL", [_Written() as cache, Value() as factor] if scalar(factor) is not None:
                if len(shape) == len(cache.update.type.shape) and node.options["fused_activation_function"] == "NONE":
                    return self._moved(node, cache, cache.axis, [factor])
        raise _Unsuitable

    def _append(self, like: Node, op: str, inputs: list[Value], kind: TensorType, **options: object) -> Value:
        result = Value(like.outputs[0].name, kind)
        self.graph.insert(Node(op, inputs, [result], options, origins=like.origins))
        return result

    def _place(self, node: Node, start: Value, axis: int) -> Value:
        """The entry of a DYNAMIC_UPDATE_SLICE's start that says where the token goes."""
        if (start, axis) not in self._places:
            bounds = [_constant((axis,)), _constant((1,))]
            place = self._append(node, "SLICE", [start, *bounds], TensorType(start.type.dtype, (1,)))
            self._places[start, axis] = self._append(node, "CAST", [place], self._slot.type)
        return self._places[start, axis]

    def _moved(self, node: Node, cache: _Written, axis: int, others: list[Value]) -> _Written:
        """A node that treats each place alike is done to the new token alone. Its result has the places on `axis`."""
        kind = node.outputs[0].type
        options = {} if node.op == "RESHAPE" else node.options
        update = self._append(
            node, node.op, [cache.update, *others], kind.with_shape(_one_place(kind.shape, axis)), **options
        )
        return _Written(update, axis, cache.places, cache.place)

    def _product(self, node: Node, left: Value, right: _Written) -> Value:
        *heads, _, _ = shape = right.update.type.shape
        # Several heads of the left side may share one of the cache's, if those are its last axes.
        shared = len(heads) - next((at for at, size in enumerate(reversed(heads)) if size > 1), len(heads))
        if right.axis < len(heads) or len(left.type.shape) != len(shape) or left.type.shape[:shared] != shape[:shared]:
            raise _Unsuitable
        sums_places = right.axis == len(heads) + bool(node.options["adj_y"])
        self.caches.append(TokenCache(self._slots, math.prod(heads), right.places, math.prod(shape[-2:]), sums_places))
        operands = [left, right.update, right.place, self._slot, self._shared]
        return self._append(node, "CACHED_MATMUL", operands, node.outputs[0].type, cache=self.caches[-1])


def _one_place(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _constant(numbers: Shape) -> Value:
    return Value("constant", TensorType(DType.INT32, (len(numbers),)), np.array(numbers, np.int32))
