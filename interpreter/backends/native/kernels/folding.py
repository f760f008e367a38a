"""The loop nest of pools and reductions: the last axes of a strided operand are folded into one total."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, gather, merged_axes, scatter, walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import Type

_UNROLLED_TERMS = 9
_SHORTEST_LINE = 8
"""Below this, it is faster to give each lane a total of its own than to combine the lanes of a vector."""


@dataclass(frozen=True)
class Folding(ABC):
    total: Type
    start: float

    def term(self, x: Expr, position: Expr, step: int) -> Expr:
        """The terms that elements add to the total.

        Along the last axis, the first is at `position`, and the others `step` apart.
        """
        return x.to(self.total)

    @abstractmethod
    def combine(self, total: Expr, term: Expr) -> Expr: ...


@dataclass(frozen=True)
class Sum(Folding):
    start: float = 0

    def combine(self, total: Expr, term: Expr) -> Expr:
        return total + term


@dataclass(frozen=True)
class Greatest(Folding):
    """Passes over NaN."""

    def combine(self, total: Expr, term: Expr) -> Expr:
        return (term > total).select(term, total)


class LineTotal:
    """A total over vectors, whose lanes are combined at the end."""

    def __init__(self, code: Code, folding: Folding, lanes: int) -> None:
        self._folding = folding
        self._start = code.constant(folding.total.times(lanes), folding.start)
        self._total = code.variable(self._start)

    def add(self, terms: Expr, count: int) -> None:
        """Only the first `count` lanes count."""
        if count < terms.lanes:
            terms = terms.shuffle((lane + terms.lanes * (lane >= count) for lane in range(terms.lanes)), self._start)
        self._total.set(self._folding.combine(self._total.get(), terms))

    def result(self) -> Expr:
        return simd.across(self._total.get(), self._folding.combine)


def line_lanes(target: Target, size: int, registers: int = 2) -> int:
    """The width in which to go along `size` elements. Several registers hide the latency of a running total."""
    return min(registers * target.lanes, max(4, 1 << (size - 1).bit_length()))


@dataclass(frozen=True)
class Fold(Routine):
    """Arguments: the operand and the totals."""

    folding: Folding
    element: Type
    row_strides: tuple[int, int]
    kept: tuple[Axis, ...]
    folded: tuple[Axis, ...]

    def emit(self, code: Code) -> None:
        pointers = code.arguments(self.element, self.folding.total)
        rows = (code.rows, self.row_strides)
        if self.folded[-1].strides == (1,) and self.folded[-1].size >= _SHORTEST_LINE:
            for source, destination in walk(code, pointers, [rows, *self.kept]):
                destination.store(self._along_lines(source))
            return
        size, (stride, result_stride) = self.kept[-1]
        lanes = line_lanes(code.target, size, 4 if stride == 1 else 1)
        for source, destination in walk(code, pointers, [rows, *self.kept[:-1]]):
            for at, count in code.pieces(size, lanes):
                total = code.variable(code.constant(self.folding.total.times(lanes), self.folding.start))
                for terms, position in self._terms(source + at * stride):
                    term = self.folding.term(gather(terms, stride, lanes, count), position, 0)
                    total.set(self.folding.combine(total.get(), term))
                scatter(destination + at * result_stride, result_stride, total.get(), count)

    def _along_lines(self, source: Pointer) -> Expr:
        code = source.code
        size = self.folded[-1].size
        lanes = line_lanes(code.target, size // 2, 4)
        total = LineTotal(code, self.folding, lanes)
        for (line,) in walk(code, [source], self.folded[:-1]):
            for at, count in code.pieces(size, lanes):
                total.add(self.folding.term((line + at).load(lanes, count), at, 1), count)
        return total.result()

    def _terms(self, source: Pointer) -> Iterator[tuple[Pointer, Expr]]:
        code = source.code
        size, (stride,) = self.folded[-1]
        if math.prod(axis.size for axis in self.folded) <= _UNROLLED_TERMS:
            for place in itertools.product(*(range(axis.size) for axis in self.folded)):
                yield source + sum(at * axis.strides[0] for at, axis in zip(place, self.folded)), code.index(place[-1])
            return
        for (line,) in walk(code, [source], self.folded[:-1]):
            for at in code.loop(size):
                yield line + at * stride, at


def fold(program: Program, folding: Folding, x: View, totals: View) -> None:
    """`x` has the axes of `totals`, and then those to be folded."""
    rank = len(totals.shape)
    assert x.shape[:rank] == totals.shape and totals.element == folding.total
    kept = x.strided(x.shape[:rank], x.strides[:rank])
    folded = x.strided(x.shape[rank:], x.strides[rank:])
    axes = merged_axes([kept.layout, totals.layout]), merged_axes([folded.layout])
    program.call(Fold(folding, x.element, (x.block.row_stride, totals.block.row_stride), *axes), x, totals)


def totals_over(program: Program, folding: Folding, x: View, axes: tuple[int, ...]) -> View:
    """New totals, in which each of `axes` has size 1."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    totals = program.temporary(folding.total, tuple(x.shape[axis] for axis in kept))
    fold(program, folding, x.transposed(*kept, *axes), totals)
    return totals.reshaped(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
