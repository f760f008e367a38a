"""The loop nest of every elementwise kernel and every copy: a formula applied to strided operands."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.memory import Border, Layout, View
from interpreter.backends.native.types import INT8, Type
from interpreter.ir.types import Shape

LONG_LOOP = 16
"""Elements in an innermost loop that fills its vectors."""
_MOST_REPEATED = 8192


class Formula(ABC):
    """A frozen dataclass, since it is part of a routine."""

    @property
    def vectors(self) -> int:
        """How many go through the formula side by side. A long chain of float operations needs 4 to hide its waits."""
        return 2

    @abstractmethod
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        """Load what it needs ahead of the loops, and return the function from operand vectors to the result."""


@dataclass(frozen=True)
class Copy(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda x: x


class Axis(NamedTuple):
    size: int
    strides: Shape
    """One for each operand."""


def merged_axes(layouts: Sequence[Layout]) -> tuple[Axis, ...]:
    """The fewest loops, at least one, that walk layouts of one shape together."""
    axes: list[Axis] = []
    for size, strides in zip(layouts[0].shape, zip(*(layout.strides for layout in layouts))):
        if size == 1:
            continue
        if axes and axes[-1].strides == tuple(size * stride for stride in strides):
            size *= axes.pop().size
        axes.append(Axis(size, strides))
    return tuple(axes) or (Axis(1, (1,) * len(layouts)),)


def lengthened(views: Sequence[View]) -> Sequence[View]:
    """Repeat the constants among views of one shape, if only they keep the innermost loop short."""
    shape = views[0].shape
    inner = merged_axes([view.layout for view in views])[-1].size
    if inner >= LONG_LOOP:
        return views
    possible = min(merged_axes([view.layout for view in views if view.block.data is None])[-1].size, _MOST_REPEATED)
    tails = [axis for axis in range(len(shape)) if inner < math.prod(shape[axis:]) <= possible]
    if not tails:
        return views
    first = max((axis for axis in tails if math.prod(shape[axis:]) >= 4 * LONG_LOOP), default=tails[0])

    def repeated(view: View) -> View:
        if view.block.data is None or any(view.strides[:first]) or not any(view.strides):
            return view
        return View.of_constant(view.strided(shape[first:], view.strides[first:]).values()).broadcast_to(shape)

    return list(map(repeated, views))


def walk(code: Code, pointers: Sequence[Pointer], axes: Sequence[tuple[Expr | int, Shape]]) -> Iterator[list[Pointer]]:
    """Nested loops over `axes`, in which each pointer moves by its own strides."""
    if not axes:
        yield list(pointers)
        return
    size, strides = axes[0]
    steps = {stride: code.size(stride) for stride in dict.fromkeys(strides)}
    for at in code.loop(size):
        yield from walk(code, [pointer + at * steps[stride] for pointer, stride in zip(pointers, strides)], axes[1:])


def gather(source: Pointer, stride: int, lanes: int, count: int) -> Expr:
    """`count` elements that lie `stride` apart, in a vector of `lanes`."""
    if stride == 0:
        return source.load().splat(lanes)
    if stride == 1:
        return source.load(lanes, count)
    return vector_of([(source + lane * stride).load() for lane in range(count)]).resized(lanes)


def scatter(destination: Pointer, stride: int, vector: Expr, count: int) -> None:
    if stride == 1:
        destination.store(vector, count)
        return
    for lane in range(count):
        (destination + lane * stride).store(vector.lane(lane))


@dataclass(frozen=True)
class Elementwise(Routine):
    """Arguments: the formula's constants, the operands, the result."""

    formula: Formula
    elements: tuple[Type, ...]
    row_strides: Shape
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, formula: Formula, layouts: Sequence[Layout]) -> Self:
        assert all(layout.shape == layouts[0].shape for layout in layouts)
        elements, row_strides = zip(*((layout.element, layout.row_stride) for layout in layouts))
        return cls(formula, elements, row_strides, merged_axes(layouts))

    def emit(self, code: Code) -> None:
        constants, *pointers = code.arguments(INT8, *self.elements)
        compute = self.formula.prepare(constants)
        size, strides = self.axes[-1]
        vectors = self.formula.vectors if size > 2 * code.target.lanes else 2
        lanes = vectors * code.target.lanes_for(-(-size // vectors))
        for line in walk(code, pointers, [(code.rows, self.row_strides), *self.axes[:-1]]):
            for at, count in code.pieces(size, lanes):
                *sources, destination = (pointer + at * stride for pointer, stride in zip(line, strides))
                operands = [gather(source, stride, lanes, count) for source, stride in zip(sources, strides)]
                scatter(destination, strides[-1], compute(*operands), count)


@dataclass(frozen=True)
class ClearBorder(Routine):
    """Argument: the images, without their border."""

    layout: Layout
    border: Border
    zero: int
    """What stands for 0."""

    def emit(self, code: Code) -> None:
        (images,) = code.arguments(self.layout.element)
        count, height, width, _ = self.layout.shape
        image, line, pixel, _ = self.layout.strides
        ahead = self.border.top * line + self.border.left * pixel
        behind = self.border.bottom * line
        for (first,) in walk(code, [images], [(code.rows * count, (image,))]):
            self._clear(first + code.size(-ahead), ahead)
            for (gap,) in walk(code, [first + code.size(width * pixel)], [(height - 1, (line,))]):
                self._clear(gap, line - width * pixel)
            self._clear(first + code.size((height - 1) * line + width * pixel), self.border.right * pixel + behind)

    def _clear(self, start: Pointer, size: int) -> None:
        code = start.code
        element = start.element
        zero = code.size(self.zero).to(element) if self.zero else code.constant(element, 0)
        for at, count in code.pieces(size, code.target.lanes * 32 // element.bits):
            (start + at).store(zero.splat(count))
