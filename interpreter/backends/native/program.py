"""A region as a list of routine calls on views, which each node's lowering appends to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.memory import NO_BORDER, Block, Border, View, as_held, can_hold, held_type
from interpreter.backends.native.strided import ClearBorder, Copy, Elementwise, Formula, lengthened
from interpreter.backends.native.targets import Target
from interpreter.backends.native.transposing import Transposing
from interpreter.backends.native.types import Type
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Tensor

Table: TypeAlias = Callable[[int], Array]
"""Makes constants that depend on the number of rows in a slice. Steps whose tables are equal share them."""

_NO_CONSTANTS = np.zeros(1, np.uint8)


@dataclass(frozen=True)
class Launch:
    routine: Routine
    arguments: Sequence[View | Table]
    meter: int
    """Which of the region's inputs, calls and outputs its time goes to."""


@dataclass(frozen=True)
class Nothing(Routine):
    def emit(self, code: Code) -> None:
        pass


class Program:
    """`borders` are those that later nodes will ask for, so that a producer can write straight into them."""

    def __init__(self, target: Target, borders: Mapping[Tensor, Border]) -> None:
        self.target = target
        self.steps: list[Launch] = []
        self.meters = 0
        self.alarm = View.of_constant(np.zeros(1, np.int32))
        """A routine that meets a bad row sets this to 1, and goes on within its bounds."""
        self._borders = borders
        self._views: dict[Tensor, View] = {}

    def view(self, tensor: Tensor) -> View:
        """An operand as it lies, with any strides."""
        if tensor not in self._views:
            assert can_hold(tensor), "a lowering must ask this of each constant that it views"
            self._views[tensor] = View.of_constant(as_held(tensor, tensor.constant()))
        return self._views[tensor]

    def dense(self, tensor: Tensor) -> View:
        """An operand whose elements follow one another within a row; copied if they do not."""
        return self.compact(self.view(tensor))

    def compact(self, view: View) -> View:
        return view if view.layout.is_dense else self._copied(view, NO_BORDER)

    def image(self, tensor: Tensor, border: Border = NO_BORDER) -> View:
        """An NHWC operand with unbroken lines of pixels and at least this border; copied if it is not so."""
        view = self.view(tensor)
        (_, _, width, channels), (_, _, pixel, channel) = view.shape, view.strides
        unbroken = (channels == 1 or channel == 1) and (width == 1 or pixel == channels)
        return view if unbroken and view.border.union(border) == view.border else self._copied(view, border)

    def result(self, tensor: Tensor, *, dense: bool = False) -> View:
        """Memory for a result. Unless it must be `dense`, an NHWC result may have gaps between its lines."""
        border = NO_BORDER if dense else self._borders.get(tensor, NO_BORDER)
        self._views[tensor] = self.temporary(held_type(tensor), tensor.shape, border)
        return self._views[tensor]

    def temporary(self, element: Type, shape: Shape, border: Border = NO_BORDER) -> View:
        """Memory for each row, whose border is cleared."""
        view = View.allocate(element, shape, border)
        if border != NO_BORDER:
            self.call(ClearBorder(view.layout, border), view)
        return view

    def alias(self, tensor: Tensor, view: View) -> None:
        """Let a result be elements that are there already."""
        assert (view.shape, view.element) == (tensor.shape, held_type(tensor))
        self._views[tensor] = view

    def call(self, routine: Routine, *arguments: View | Array | Table) -> None:
        kept = [View.of_constant(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
        self.steps.append(Launch(routine, kept, self.meters))

    def map(
        self, formula: Formula, operands: Sequence[View], result: View, constants: Array | View = _NO_CONSTANTS
    ) -> None:
        """Apply a formula to each element, broadcasting the operands."""
        views = lengthened([*(operand.broadcast_to(result.shape) for operand in operands), result])
        routine = Elementwise.of(formula, [view.layout for view in views])
        self.call(Transposing.instead_of(routine) or routine, constants, *views)

    def copy(self, source: View, destination: View) -> None:
        self.map(Copy(), [source], destination)

    def close_meter(self) -> None:
        """The steps since the last call of this are one node's. Even a node that only made a view is timed."""
        if not self.steps or self.steps[-1].meter != self.meters:
            self.call(Nothing())
        self.meters += 1

    def lifetimes(self) -> dict[Block, range]:
        """The steps during which each block is needed, constants apart."""
        lives: dict[Block, range] = {}
        for at, step in enumerate(self.steps):
            for argument in step.arguments:
                if isinstance(argument, View) and argument.block.data is None:
                    lives[argument.block] = range(lives.get(argument.block, range(at, at)).start, at + 1)
        return lives

    def _copied(self, view: View, border: Border) -> View:
        self.copy(view, copy := self.temporary(view.element, view.shape, border))
        return copy
