"""Float expressions to look for. `Apply("MUL", x, Apply("LOGISTIC", x))` matches where both `x` are one value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from interpreter.ir.effects import shared_state
from interpreter.ir.graph import Node, Value
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.ops.numerics.epilogue import CURVES
from interpreter.passes.operators import ACTIVATION, is_float, scalar
from interpreter.passes.rewriter import Rewriter

Bindings: TypeAlias = dict["Pattern", Value]


class Pattern(ABC):
    """Used twice in an expression, one pattern stands for one value."""

    def match(self, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
        if self in bound:
            if bound[self] is value:
                yield bound
        elif value is not None:
            yield from self._ways(value, bound | {self: value})

    @abstractmethod
    def _ways(self, value: Value, bound: Bindings) -> Iterator[Bindings]: ...


class Leaf(Pattern):
    """Any value for which `test` holds."""

    def __init__(self, test: Callable[[Value], bool] = is_float) -> None:
        self._test = test

    def _ways(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        if self._test(value):
            yield bound


class Apply(Pattern):
    """The result of an operator. It has no fused activation, unless `options` say so or it is the root."""

    def __init__(self, op: str, *operands: Pattern, **options: Any) -> None:
        self._op = op
        self._operands = operands
        self._options = options

    def _ways(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        node = value.producer
        if node is None or node.label != self._op or len(node.inputs) != len(self._operands):
            return
        is_root = value is next(iter(bound.values()))
        wanted = self._options if is_root else {ACTIVATION: "NONE"} | self._options
        if all(node.options.get(name, option) == option for name, option in wanted.items()):
            for inputs in (node.inputs, node.inputs[::-1]) if has_trait(node, Trait.COMMUTES) else (node.inputs,):
                yield from _match_all(self._operands, inputs, bound)


class Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices

    def _ways(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        for choice in self._choices:
            yield from choice.match(value, bound)


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value | None], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in patterns[0].match(values[0], bound):
        yield from _match_all(patterns[1:], values[1:], extended)


def constant() -> Leaf:
    return Leaf(lambda value: value.is_constant and is_float(value) and value.sparsity is None)


def number(wanted: float | None = None) -> Leaf:
    """A constant of one element; `wanted` to within float32's rounding."""

    def test(value: Value) -> bool:
        found = scalar(value)
        return found is not None and (wanted is None or math.isclose(found, wanted, rel_tol=1e-6))

    return Leaf(test)


def product(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    """However it is bracketed."""
    return Either(*(Apply("MUL", last, Apply("MUL", x, y)) for x, y, last in ((a, b, c), (a, c, b), (b, c, a))))


def square(x: Pattern) -> Pattern:
    return Either(Apply("SQUARE", x), Apply("MUL", x, x), Apply("POW", x, number(2)))


@dataclass(frozen=True)
class Match:
    root: Node
    values: Bindings
    inner: list[Node]
    """The matched nodes other than the root. Nothing else needs their results."""

    def __getitem__(self, pattern: Pattern) -> Value:
        return self.values[pattern]

    def get(self, pattern: Pattern) -> Value | None:
        return self.values.get(pattern)


def matches(pattern: Pattern, root: Node, edit: Rewriter) -> Iterator[Match]:
    if root.options.get(ACTIVATION) in CURVES:  # some operators ignore these, and others apply them
        return
    for bound in pattern.match(root.outputs[0], {}):
        results = dict.fromkeys(value for part, value in bound.items() if isinstance(part, Apply))
        nodes = [value.producer for value in results if value.producer is not None]
        inner = [node for node in nodes if node is not root]
        private = all(
            not edit.is_output(value) and all(use.node in nodes for use in value.uses)
            for node in inner
            for value in node.outputs
        )
        if private and not any(map(shared_state, nodes)):
            yield Match(root, bound, inner)


def replace_match(match: Match, edit: Rewriter, op: str, inputs: Sequence[Value], **options: Any) -> None:
    """Put one node in the place of the whole match, followed by the root's activation if it had one."""
    root = match.root
    activation = match.root.options.get(ACTIVATION, "NONE")
    if activation == "NONE":
        edit.credit(edit.replace(root, op, inputs, options), match.inner)
    else:
        signature = edit.facts.signature(root.outputs[0])
        kind = root.outputs[0].type if signature is None else root.outputs[0].type.with_shape(signature)
        edit.replace(root, activation, [edit.emit(root, op, inputs, kind, options, stands_for=[root, *match.inner])])
