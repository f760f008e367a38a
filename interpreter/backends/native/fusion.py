"""Chains of elementwise steps as one loop, in which what passes between them stays in registers.

The arithmetic is the same, so no result changes. A chain's time goes to its last node.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.memory import ALIGNMENT, Block, View
from interpreter.backends.native.program import Launch, Nothing
from interpreter.backends.native.strided import LONG_LOOP, Elementwise, Formula
from interpreter.ir.types import Array

_MOST_FORMULAS = 8


@dataclass(frozen=True)
class Chain(Formula):
    """Operands: those of `first`, and then the other operands of `second`."""

    first: Formula
    second: Formula
    fed: tuple[bool, ...]
    """Which operands of `second` are the result of `first`."""
    second_constants: int

    @property
    def vectors(self) -> int:
        return max(self.first.vectors, self.second.vectors)

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        first, second = self.first.prepare(constants), self.second.prepare(constants + self.second_constants)

        def compute(*operands: Expr) -> Expr:
            own = len(operands) - self.fed.count(False)
            passed, others = first(*operands[:own]), iter(operands[own:])
            return second(*(passed if fed else next(others) for fed in self.fed))

        return compute


def _length(formula: Formula) -> int:
    return _length(formula.first) + _length(formula.second) if isinstance(formula, Chain) else 1


@dataclass(frozen=True)
class _Map:
    """An elementwise step, taken apart."""

    routine: Elementwise
    constants: Array
    operands: Sequence[View]
    result: View

    @classmethod
    def of(cls, step: Launch) -> Self | None:
        if not isinstance(step.routine, Elementwise):
            return None
        constants, *operands, result = _views(step)
        if constants.block.data is None:
            return None
        return cls(step.routine, constants.block.data[constants.offset :].view(np.uint8), operands, result)


def _views(step: Launch) -> list[View]:
    return [argument for argument in step.arguments if isinstance(argument, View)]


def without_unread(steps: Sequence[Launch], nodes: range) -> list[Launch]:
    """Empty the elementwise steps of `nodes` whose results no later step looks at."""
    result, seen = list(steps), set[Block]()
    for at, step in reversed(list(enumerate(steps))):
        if step.meter in nodes and isinstance(step.routine, Elementwise) and _views(step)[-1].block not in seen:
            result[at] = Launch(Nothing(), (), step.meter)
        seen.update(view.block for view in _views(result[at]))
    return result


def fused(steps: Sequence[Launch], nodes: range) -> list[Launch]:
    """`nodes` are the meters whose steps may be joined: the PERMUTEs keep their own time."""
    result = list(steps)
    users: defaultdict[Block, set[int]] = defaultdict(set)
    for at, step in enumerate(result):
        for view in _views(step):
            users[view.block].add(at)
    for at, step in enumerate(result):
        if step.meter not in nodes or (first := _Map.of(step)) is None:
            continue
        passed, read = users[first.result.block], {view.block for view in first.operands}
        if len(passed) != 2 or (later := max(passed)) == at or result[later].meter not in nodes:
            continue
        meanwhile = {user for block in read for user in users[block] if at < user <= later}
        if any(read & _may_write(result[user]) for user in meanwhile) or (second := _Map.of(result[later])) is None:
            continue
        if (chain := _joined(first, second, result[later])) is not None:
            result[at], result[later] = Launch(Nothing(), (), step.meter), chain
            for block in read:
                users[block] = users[block] - {at} | {later}
    return result


def _may_write(step: Launch) -> set[Block]:
    views = _views(step)
    return {view.block for view in (views[-1:] if isinstance(step.routine, Elementwise) else views)}


def _joined(first: _Map, second: _Map, step: Launch) -> Launch | None:
    """`second` must read the result of `first` element for element, in whatever shape."""
    shape, block = second.result.shape, first.result.block
    if np.prod(shape) != np.prod(first.result.shape) or second.result.block is block:
        return None
    passed, *regrouped = (view.regrouped(shape) for view in (first.result, *first.operands))
    operands, fed = list(filter(None, regrouped)), tuple(view.block is block for view in second.operands)
    if passed is None or len(operands) < len(regrouped) or not any(fed):
        return None
    if any(view.block is block and view != passed.broadcast_to(shape) for view in second.operands):
        return None
    views = [*operands, *(view for view in second.operands if view.block is not block), second.result]
    padding = np.zeros(-len(first.constants) % ALIGNMENT, np.uint8)
    chain = Chain(first.routine.formula, second.routine.formula, fed, len(first.constants) + len(padding))
    routine = Elementwise.of(chain, [view.layout for view in views])
    longest = max(part.routine.axes[-1].size for part in (first, second))
    if _length(chain) > _MOST_FORMULAS or routine.axes[-1].size < min(longest, LONG_LOOP):
        return None
    constants = View.of_constant(np.concatenate([first.constants, padding, second.constants]))
    return replace(step, routine=routine, arguments=[constants, *views])
