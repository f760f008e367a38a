"""Where a product's results go: to memory, or first through the formula of the elementwise step that follows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from interpreter.backends.native.code import CACHE_LINE, Code, Expr, Pointer, concatenated
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import Copy, Formula, gather
from interpreter.backends.native.types import INT8, Type

_LEAST_LANES = 8
"""That every formula takes."""


@dataclass(frozen=True)
class OutputStage:
    """Arguments: the formula's constants, its other operands, and the result."""

    formula: Formula
    fed: tuple[bool, ...]
    """Which of the formula's operands are the product."""
    elements: tuple[Type, ...]
    steps: tuple[int, ...]
    """The distance from one channel to the next, in each of the other operands and in the result: 0 or 1."""

    @classmethod
    def of(cls, views: Sequence[View], formula: Formula | None = None, fed: tuple[bool, ...] = (True,)) -> Self:
        steps = (*(view.strides[-1] for view in views[:-1]), 1)
        return cls(formula or Copy(), fed, tuple(view.element for view in views), steps)

    def open(self, code: Code) -> "Place":
        constants, *pointers = code.arguments(INT8, *self.elements)
        return Place(self, constants, pointers)


@dataclass(frozen=True)
class Place:
    """One channel of one pixel, in all the views of an output stage. Adding to it steps over channels."""

    output_stage: OutputStage
    constants: Pointer
    pointers: Sequence[Pointer]

    def __add__(self, channels: Expr | int) -> "Place":
        return self.moved(channels if step else 0 for step in self.output_stage.steps)

    def at(self, pointers: Sequence[Pointer]) -> "Place":
        return replace(self, pointers=pointers)

    def moved(self, offsets: Iterable[Expr | int]) -> "Place":
        return self.at([pointer + offset for pointer, offset in zip(self.pointers, offsets, strict=True)])

    def prefetch(self, count: int, which: Iterable[bool]) -> None:
        """Counting back from the last channel: if they straddle cache lines, the panel before had the first line."""
        for pointer, step, wanted in zip(self.pointers, self.output_stage.steps, which):
            for at in range(count * step * wanted - 1, -1, -CACHE_LINE // pointer.element.bytes):
                (pointer + at).prefetch()


class Piece(NamedTuple):
    """A vector of a product's results, of which the first `present` are wanted."""

    place: Place
    values: Expr
    present: int


def finished(pieces: Sequence[Piece]) -> Iterator[tuple[Pointer, Expr, int]]:
    """Applies the output stage's formula. Yields each piece's destination, its values, and how many of them to store.

    Several pieces are joined into one wide vector first, so that the formula's operations overlap and fill all lanes.
    """
    output_stage = pieces[0].place.output_stage
    constants = pieces[0].place.constants
    code = pieces[0].values.code
    for width in dict.fromkeys(piece.values.lanes for piece in pieces):
        alike = [piece for piece in pieces if piece.values.lanes == width]
        lanes = max(width, _LEAST_LANES)
        while alike:
            most = max(output_stage.formula.vectors * code.target.lanes // lanes, 1)
            group = alike[: min(most, 1 << len(alike).bit_length() - 1)]
            operands = zip(*(_operands(piece, lanes) for piece in group))
            results = output_stage.formula.prepare(constants)(*map(concatenated, operands))
            for at, (place, _, count) in enumerate(group):
                yield place.pointers[-1], results.shuffle(range(at * lanes, (at + 1) * lanes)), count
            del alike[: len(group)]


def _operands(piece: Piece, lanes: int) -> list[Expr]:
    output_stage = piece.place.output_stage
    others = (gather(x, step, lanes, piece.present) for x, step in zip(piece.place.pointers, output_stage.steps))
    return [piece.values.resized(lanes) if fed else next(others) for fed in output_stage.fed]
