"""Joins elementwise steps with each other and with their producers, so that values stay in registers.

The arithmetic is the same, so no result changes. A chain's time goes to its last node, or to the product ahead of it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.memory import ALIGNMENT, Block, View
from interpreter.backends.native.narrowing import Narrow
from interpreter.backends.native.output_stage import OutputStage
from interpreter.backends.native.program import Launch, Nothing
from interpreter.backends.native.strided import LONG_LOOP, ClearBorder, Elementwise, Formula
from interpreter.ir.types import Array

_MOST_FORMULAS = 8


@dataclass(frozen=True)
class FusedFormulas(Formula):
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
            extra_operands = len(operands) - self.fed.count(False)
            passed = first(*operands[:extra_operands])
            others = iter(operands[extra_operands:])
            return second(*(passed if fed else next(others) for fed in self.fed))

        return compute


def _length(formula: Formula) -> int:
    return _length(formula.first) + _length(formula.second) if isinstance(formula, FusedFormulas) else 1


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
        constants, *operands, result = step.views
        if constants.block.data is None:
            return None
        return cls(step.routine, constants.block.data[constants.offset :].view(np.uint8), operands, result)


def without_unread(steps: Sequence[Launch], nodes: range) -> list[Launch]:
    """Empties the elementwise steps of `nodes`, and the clearing of borders, where no later step reads the result."""
    result = list(steps)
    seen = set[Block]()
    for at, step in reversed(list(enumerate(steps))):
        only_stores = isinstance(step.routine, Elementwise | ClearBorder)
        if step.meter in nodes and only_stores and step.views[-1].block not in seen:
            result[at] = Launch(Nothing(), (), step.meter)
        seen.update(view.block for view in result[at].views)
    return result


def fused(steps: Sequence[Launch], nodes: range) -> list[Launch]:
    """`nodes` are the meters of the steps that are no PERMUTEs."""

    def chain(first: Launch, second: Launch) -> Launch | None:
        one, other = _Map.of(first), _Map.of(second)
        if one is None or other is None:
            return None
        converts = second.meter not in nodes or isinstance(other.routine.formula, Narrow)
        if first.meter not in nodes and not (second.meter in nodes and converts):
            return None  # only one step may use a port, and the PERMUTE keeps its own time
        return _joined(one, other, first if converts else second)

    chained = merged(steps, chain, range(len(steps)))
    # Of two products that meet in a sum, the later one takes it.
    return merged(chained, _through_output_stage, reversed(range(len(steps))))


def merged(
    steps: Sequence[Launch], join: Callable[[Launch, Launch], Launch | None], order: Iterable[int]
) -> list[Launch]:
    """Offer `join` each step whose result only one later step uses, with that step, whose place both then take."""
    result = list(steps)
    users = defaultdict[Block, set[int]](set)
    clearing = dict[Block, int]()
    for at, step in enumerate(steps):
        for view in step.views:
            if isinstance(step.routine, ClearBorder):
                clearing[view.block] = at
            else:
                users[view.block].add(at)
    for at in order:
        if (passed := result[at].result) is None or len(users[passed]) != 2 or min(users[passed]) != at:
            continue
        later = max(users[passed])
        read = {view.block for view in result[at].views} - {passed}
        if any(result[user].result in read for block in read for user in users[block] if at < user <= later):
            continue
        if (both := join(result[at], result[later])) is not None:
            idle = result[later].meter if both.meter == result[at].meter else result[at].meter
            result[at] = Launch(Nothing(), (), idle)
            result[later] = both
            if passed in clearing:
                result[clearing[passed]] = Launch(Nothing(), (), steps[clearing[passed]].meter)
            for block in read:
                users[block] = users[block] - {at} | {later}
    return result


def _through_output_stage(first: Launch, step: Launch) -> Launch | None:
    """`step` must read the product's result element for element, with its axes in any order."""
    if first.through is None or (second := _Map.of(step)) is None:
        return None
    passed = first.views[-1]
    fed = tuple(view.block is passed.block for view in second.operands)
    if not any(fed) or np.prod(second.result.shape) != np.prod(passed.shape):
        return None
    if any(view.block is second.result.block for view in second.operands):
        return None  # a product computes some pixels twice
    strides = second.operands[fed.index(True)].strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    regrouped = [view.transposed(*order).regrouped(passed.shape) for view in (*second.operands, second.result)]
    if None in regrouped:
        return None
    *operands, result = (view.broadcast_to(passed.shape) for view in regrouped if view)
    views = [*(view for view, is_fed in zip(operands, fed) if not is_fed), result]
    if any(is_fed and view != passed.broadcast_to(passed.shape) for view, is_fed in zip(operands, fed)):
        return None
    channels = passed.shape[-1]
    fills_vectors = channels % 8 == 0 or channels >= 4 * LONG_LOOP
    if not fills_vectors or result.strides[-1] != 1 or any(view.strides[-1] not in (0, 1) for view in views):
        return None
    if (taken := first.through(OutputStage.of(views, second.routine.formula, fed), views)) is None:
        return None
    return Launch(taken[0], [*taken[1], step.views[0], *views], first.meter)


def _joined(first: _Map, second: _Map, step: Launch) -> Launch | None:
    """`second` must read the result of `first` element for element, in whatever shape."""
    shape = second.result.shape
    block = first.result.block
    if np.prod(shape) != np.prod(first.result.shape) or second.result.block is block:
        return None
    passed, *regrouped = (view.regrouped(shape) for view in (first.result, *first.operands))
    operands = list(filter(None, regrouped))
    fed = tuple(view.block is block for view in second.operands)
    if passed is None or len(operands) < len(regrouped) or not any(fed):
        return None
    if any(view.block is block and view != passed.broadcast_to(shape) for view in second.operands):
        return None
    views = [*operands, *(view for view in second.operands if view.block is not block), second.result]
    padding = np.zeros(-len(first.constants) % ALIGNMENT, np.uint8)
    chain = FusedFormulas(first.routine.formula, second.routine.formula, fed, len(first.constants) + len(padding))
    routine = Elementwise.of(chain, [view.layout for view in views])
    longest = max(part.routine.axes[-1].size for part in (first, second))
    if _length(chain) > _MOST_FORMULAS or routine.axes[-1].size < min(longest, LONG_LOOP):
        return None
    constants = View.of_constant(np.concatenate([first.constants, padding, second.constants]))
    return replace(step, routine=routine, arguments=[constants, *views])
