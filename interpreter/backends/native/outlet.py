"""Where a product's results go: to memory, or first through the formula of the elementwise step that follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import Copy, Formula, gather
from interpreter.backends.native.types import INT8, Type

_LEAST_LANES = 8
"""That every formula takes."""
_CACHE_LINE = 64


@dataclass(frozen=True)
class Outlet:
    """Arguments: the formula's constants, its other operands, and the result."""

    formula: Formula
    fed: tuple[bool, ...]
    """Which of the formula's operands are the product."""
    elements: tuple[Type, ...]
    steps: tuple[int, ...]
    """From one channel to the next in each of the other operands and in the result: 0 or 1."""

    @classmethod
    def of(cls, views: Sequence[View], formula: Formula | None = None, fed: tuple[bool, ...] = (True,)) -> Self:
        steps = (*(view.strides[-1] for view in views[:-1]), 1)
        return cls(formula or Copy(), fed, tuple(view.element for view in views), steps)

    def open(self, code: Code) -> "Place":
        constants, *pointers = code.arguments(INT8, *self.elements)
        return Place(self, constants, pointers)


@dataclass(frozen=True)
class Place:
    """One channel of one pixel, in all the views of an outlet. Adding to it steps over channels."""

    outlet: Outlet
    constants: Pointer
    pointers: Sequence[Pointer]

    def __add__(self, channels: Expr | int) -> "Place":
        return self.moved(channels if step else 0 for step in self.outlet.steps)

    def at(self, pointers: Sequence[Pointer]) -> "Place":
        return replace(self, pointers=pointers)

    def moved(self, offsets: Iterable[Expr | int]) -> "Place":
        return self.at([pointer + offset for pointer, offset in zip(self.pointers, offsets, strict=True)])

    def prefetch(self, count: int, which: Iterable[bool]) -> None:
        for pointer, step, wanted in zip(self.pointers, self.outlet.steps, which):
            for at in range(0, count * step * wanted, _CACHE_LINE // pointer.element.bytes):
                (pointer + at).prefetch()

    def finished(self, values: Expr, count: int) -> tuple[Pointer, Expr]:
        """Where `count` of the product's results go, and what the formula makes of them."""
        outlet, values = self.outlet, values.resized(max(values.lanes, _LEAST_LANES))
        others = (gather(x, step, values.lanes, count) for x, step in zip(self.pointers, outlet.steps))
        operands = [values if fed else next(others) for fed in outlet.fed]
        return self.pointers[-1], outlet.formula.prepare(self.constants)(*operands)
