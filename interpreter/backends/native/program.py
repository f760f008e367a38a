"""A region as a list of routine calls on views, which each node's lowering appends to."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.memory import NO_BORDER, Block, Border, View, as_held, can_hold, held_offset, held_type
from interpreter.backends.native.narrowing import Narrow, Widen
from interpreter.backends.native.output_stage import OutputStage
from interpreter.backends.native.strided import ClearBorder, Copy, Elementwise, Formula, lengthened
from interpreter.backends.native.targets import ByteDot, Target
from interpreter.backends.native.transposing import Transposing
from interpreter.backends.native.types import INT8, INT16, Type
from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Tensor

Table: TypeAlias = Callable[[int], Array]
"""Makes constants that depend on the number of rows in a slice. Steps whose tables are equal share them."""

Through: TypeAlias = Callable[[OutputStage, Sequence[View]], tuple[Routine, Sequence[View | Table]] | None]
"""Given an output stage and its views, which have one shape, returns a routine and its arguments, or None."""

NO_CONSTANTS = np.zeros(1, np.uint8)
"""The argument for a formula that reads no constants."""


@dataclass(frozen=True)
class Launch:
    routine: Routine
    arguments: Sequence[View | Table]
    meter: int
    """Which of the region's inputs, calls and outputs its time goes to."""
    through: "Through | None" = None
    """Set if the routine has an output stage, whose result is then the last argument."""
    group: int | None = None
    """Neighbouring steps with the same number take one row through all of them, and then the next row."""

    @property
    def views(self) -> list[View]:
        return [argument for argument in self.arguments if isinstance(argument, View)]

    @property
    def result(self) -> Block | None:
        """A routine writes only to scratch memory and to the last of its arguments that has rows."""
        return next((view.block for view in reversed(self.views) if not view.block.shared), None)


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
        self._bytes: dict[Tensor, View] = {}
        self.shared: dict[Hashable, tuple[View, ...]] = {}
        """What one node has computed from an operand and others may want too, under a key of its lowering's."""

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
        _, _, width, channels = view.shape
        _, _, pixel, channel = view.strides
        unbroken = (channels == 1 or channel == 1) and (width == 1 or pixel == channels)
        return view if unbroken and view.border.union(border) == view.border else self._copied(view, border)

    def zero_byte(self, tensor: Tensor) -> int:
        """The byte that stands for 0 when the tensor is held as bytes.

        The bytes are signed or unsigned, as the target's products need them.
        """
        return held_offset(tensor) - tensor.dtype.bounds[0] - 128 * (self.target.byte_dot is ByteDot.SIGNED)

    def in_bytes(self, tensor: Tensor, border: Border = NO_BORDER) -> View:
        """8-bit codes as bytes with at least this border, or dense. Their producer narrows them if it can."""
        known = self._bytes.get(tensor)
        zero = self.zero_byte(tensor)
        if known is None or known.border.union(border) != known.border:
            source = self.view(tensor)
            known = self.temporary(INT8, tensor.shape, border.union(source.border), zero)
            self.map(Narrow(zero != 0), [source], known, np.array([zero], np.int16))
            self._bytes[tensor] = known
        return known

    def reread(self, tensor: Tensor) -> View:
        """An operand's view for an elementwise step.

        If the operand is held as bytes, it is widened from those, so that its int16 form need not be stored too.
        """
        if tensor not in self._bytes:
            return self.view(tensor)
        self._widen(tensor, held := self.temporary(INT16, tensor.shape))
        return held

    @contextmanager
    def byte_result(self, tensor: Tensor) -> Iterator[View]:
        """Memory for a result that its producer writes as bytes. They are widened only if a later step needs that."""
        border = self._borders.get(tensor, NO_BORDER)
        self._bytes[tensor] = self.temporary(INT8, tensor.shape, border, self.zero_byte(tensor))
        yield self._bytes[tensor]
        self._widen(tensor, self.result(tensor))

    def _widen(self, tensor: Tensor, held: View) -> None:
        widen = Widen(self.target.byte_dot is ByteDot.UNSIGNED)
        self.map(widen, [self._bytes[tensor]], held, np.array([self.zero_byte(tensor)], np.int16))

    def result(self, tensor: Tensor, *, dense: bool = False) -> View:
        """Memory for a result. Unless it must be `dense`, an NHWC result may have gaps between its lines."""
        border = NO_BORDER if dense else self._borders.get(tensor, NO_BORDER)
        self._views[tensor] = self.temporary(held_type(tensor), tensor.shape, border)
        return self._views[tensor]

    def temporary(self, element: Type, shape: Shape, border: Border = NO_BORDER, zero: int = 0) -> View:
        """Memory for each row, whose border is cleared."""
        view = View.allocate(element, shape, border)
        if border != NO_BORDER:
            self.call(ClearBorder(view.layout, border, zero), view)
        return view

    def alias(self, tensor: Tensor, view: View) -> None:
        """Let a result be elements that are there already."""
        assert (view.shape, view.element) == (tensor.shape, held_type(tensor))
        self._views[tensor] = view

    def call(self, routine: Routine, *arguments: View | Array | Table) -> None:
        kept = [View.of_constant(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
        self.steps.append(Launch(routine, kept, self.meters))

    def call_with_output_stage(self, through: Through, result: View) -> None:
        """A routine that can take over the elementwise step that reads its result."""
        plain = through(OutputStage.of([result]), [result])
        assert plain is not None
        self.steps.append(Launch(plain[0], [*plain[1], View.of_constant(NO_CONSTANTS), result], self.meters, through))

    def map(
        self, formula: Formula, operands: Sequence[View], result: View, constants: Array | View = NO_CONSTANTS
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

    def _copied(self, view: View, border: Border) -> View:
        self.copy(view, copy := self.temporary(view.element, view.shape, border))
        return copy
