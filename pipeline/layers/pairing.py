"""Pairs each tensor of the candidate with the baseline's tensor that has the same meaning."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from interpreter.ir import Graph, Module, Node, Value
from interpreter.ir.types import Array
from pipeline.layers.flow import Flow
from pipeline.runners.graphs import is_conversion, is_real
from pipeline.tensors import squeezed

AMPLIFIED = "/amplified"
"""Ends the name of a tensor whose channels `quantize` has scaled, which then has no twin."""
_SERIAL_NAME = re.compile(r"(?:t|tensor|value|node|)[_ ]?[0-9]*", re.IGNORECASE)
"""Matches names that are just serial numbers. They move to other tensors when a converter adds or drops one."""
_NODES_SEARCHED = 64
_WEIGHTS_SAMPLED = 4096
_ALIKE_WEIGHTS = 0.5


class Pair(NamedTuple):
    baseline: Value
    candidate: Value
    paired_by: str


def pair_tensors(
    baseline: Module, candidate: Module, graphs: tuple[Graph, Graph], outputs: Iterable[tuple[Value, Value]]
) -> tuple[list[Pair], list[Value], list[Value]]:
    """The pairs in the candidate's order, then the baseline's and the candidate's tensors that are left over."""
    matcher = _Matcher(Flow(graphs[0]), Flow(graphs[1]))
    matcher.match_inputs()
    matcher.match_names(trusted_only=True)
    if graphs == (baseline.graphs[0], candidate.graphs[0]):
        matcher.match_origins(baseline.source_operators(), candidate.source_operators())
    matcher.match_outputs(outputs)
    matcher.match_structure()
    matcher.match_names(trusted_only=False)
    return matcher.result()


class _Matcher:
    """Pairs roots one to one. Throughout, `a` is the baseline's and `b` the candidate's."""

    def __init__(self, a: Flow, b: Flow) -> None:
        self._a, self._b = a, b
        self._pairs: dict[Value, Pair] = {}
        self._taken: set[Value] = set()

    def _add(self, a: Value, b: Value, how: str) -> None:
        a, b = self._a.root[a], self._b.root[b]
        if a not in self._taken and b not in self._pairs and _same_shape(a, b):
            self._pairs[b] = Pair(a, b, how)
            self._taken.add(a)

    def match_inputs(self) -> None:
        ours, theirs = self._a.graph.inputs, self._b.graph.inputs
        for key in (lambda value: value.name), (lambda value: squeezed(value.type.shape)):
            for a, b in _with_equal(key, ours, theirs):
                self._add(a, b, "input")
        for a, b in zip(ours, theirs):
            self._add(a, b, "input")

    def match_outputs(self, outputs: Iterable[tuple[Value, Value]]) -> None:
        for a, b in outputs:
            if a in self._a.root and b in self._b.root:
                self._add(a, b, "output")

    def match_names(self, *, trusted_only: bool) -> None:
        for a, b in _with_equal(lambda value: value.name, self._a.root, self._b.root):
            # An operator that takes over the activation after it may keep its own name.
            maybe_fused = self._a.ends_a_chain(self._a.root[a]) != self._b.ends_a_chain(self._b.root[b])
            if trusted_only and (maybe_fused or _SERIAL_NAME.fullmatch(a.name)):
                continue
            if a.name and (trusted_only or _op(self._a.root[a]) == _op(self._b.root[b])):
                self._add(a, b, "name")

    def match_origins(self, ours: dict[int, list[int]], theirs: dict[int, list[int]]) -> None:
        """A model without ONE's table is taken for the original that the other's table refers to."""
        if ours or theirs:
            a, b = _by_last_source(self._a, ours), _by_last_source(self._b, theirs)
            for source in filter(a.__contains__, b):
                for pair in zip(a[source].outputs, b[source].outputs):
                    self._add(*pair, "origin")

    def match_structure(self) -> None:
        """An operator's twin is of its kind, and is computed from the twins of what it is computed from."""
        for node in self._b.graph:
            if is_conversion(node) or not node.outputs or node.outputs[0] not in self._b.root:
                continue
            if known := self._pairs.get(node.outputs[0]):
                twin = known.baseline.producer if _op(known.baseline) == node.label else None
            else:
                twin = self._twin(node)
            for a, b in zip(twin.outputs, node.outputs) if twin else []:
                self._match_chains(self._a.chain(a), self._b.chain(b))

    def _twin(self, node: Node) -> Node | None:
        anchors = {self._pairs[value].baseline for value in self._b.anchors(node, self._pairs)}
        if not anchors:
            return None
        latest = max(anchors, key=lambda value: value.producer.origins if value.producer else ())
        weights = _weights(node)
        twins = [
            other
            for other in islice(self._a.following(latest, self._taken), _NODES_SEARCHED)
            if other.label == node.label and other.outputs and other.outputs[0] not in self._taken
            if _same_shape(other.outputs[0], node.outputs[0]) and self._a.anchors(other, self._taken) == anchors
        ]
        # Parallel branches of one shape differ only in their weights.
        likeness = [_likeness(weights, _weights(other)) for other in twins] if len(twins) > 1 else [0.0]
        return twins[int(np.argmax(likeness)) if max(likeness) > _ALIKE_WEIGHTS else 0] if twins else None

    def _match_chains(self, ours: list[Value], theirs: list[Value]) -> None:
        """Pairs two chains of nodes backwards until they part. Their ends agree, whatever was fused."""
        for a, b in zip(reversed(ours), reversed(theirs)):
            self._add(a, b, "structure")
            if _op(a) != _op(b):
                break

    def result(self) -> tuple[list[Pair], list[Value], list[Value]]:
        for value in [value for value in self._pairs if value.name.endswith(AMPLIFIED)]:
            self._taken.remove(self._pairs.pop(value).baseline)
        pairs = [
            Pair(self._form_like(pair.baseline, value), value, pair.paired_by)
            for value, root in self._b.root.items()
            if value.producer and is_real(value) and (pair := self._pairs.get(root)) and is_real(pair.baseline)
        ]
        return pairs, _left_over(self._a, self._taken), _left_over(self._b, set(self._pairs))

    def _form_like(self, root: Value, b: Value) -> Value:
        """The baseline's conversion of that kind, if it has one."""
        return next((a for a in self._a.forms[root] if (_op(a), a.type.dtype) == (_op(b), b.type.dtype)), root)


def _with_equal(key: Callable[[Value], Hashable], a: Iterable[Value], b: Iterable[Value]) -> list[tuple[Value, Value]]:
    """Pairs the values that have a key which exactly one value on each side has."""

    def unique(values: list[Value]) -> dict[Hashable, Value]:
        holders = Counter(map(key, values))
        return {key(value): value for value in values if holders[key(value)] == 1}

    ours = unique(list(a))
    return [(ours[found], value) for found, value in unique(list(b)).items() if found in ours]


def _by_last_source(flow: Flow, table: dict[int, list[int]]) -> dict[int, Node]:
    """Where one operator became several, the last of them has its result."""
    nodes = {}
    for index, node in enumerate(flow.graph):
        sources = table.get(index, []) if table else [index]
        if sources and flow.operands(node) and not is_conversion(node):
            nodes[max(sources)] = node
    return nodes


def _op(value: Value) -> str:
    return value.producer.label if value.producer else ""


def _same_shape(a: Value, b: Value) -> bool:
    return squeezed(a.type.shape) == squeezed(b.type.shape)


def _weights(node: Node) -> Array:
    """A sample of the real values in the node's largest constant."""
    operands = [v.producer.inputs[0] if v and v.producer and is_conversion(v.producer) else v for v in node.inputs]
    constants = [(value.data, value.type) for value in operands if value and value.data is not None and is_real(value)]
    if not constants:
        return np.empty(0)
    data, kind = max(constants, key=lambda constant: constant[0].size)
    real = kind.quantization.dequantize(data, data.ndim) if kind.quantization and kind.is_quantized else data
    return np.asarray(real.reshape(-1)[:: 1 + real.size // _WEIGHTS_SAMPLED], np.float64)


def _likeness(a: Array, b: Array) -> float:
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(a @ b) / norms if a.shape == b.shape and 0 < norms < np.inf else 0.0


def _left_over(flow: Flow, paired: set[Value]) -> list[Value]:
    return [value for value, root in flow.root.items() if value.producer and is_real(value) and root not in paired]
