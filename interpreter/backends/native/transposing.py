"""Speeds up an elementwise step that transposes: it reads squares line by line, and turns them in registers."""

from dataclasses import dataclass
from typing import Self

from interpreter.backends.native.code import Code, Expr, Routine, concatenated
from interpreter.backends.native.strided import Axis, Elementwise, walk
from interpreter.backends.native.types import INT8

_SIDES = (8, 4)


@dataclass(frozen=True)
class Transposing(Routine):
    """Takes the place of an `Elementwise`, with the same arguments."""

    plain: Elementwise
    down: int
    """The axis along which the operand is unbroken, as the result is along the last."""
    side: int

    @classmethod
    def instead_of(cls, plain: Elementwise) -> Self | None:
        *outer, last = plain.axes
        if len(plain.elements) != 2 or last.strides[0] in (0, 1) or last.strides[1] != 1:
            return None
        candidates = ((at, side) for side in _SIDES for at, axis in enumerate(outer) if axis.strides[0] == 1)
        return next((cls(plain, at, side) for at, side in candidates if min(outer[at].size, last.size) >= side), None)

    def emit(self, code: Code) -> None:
        plain = self.plain
        side = self.side
        constants, *pointers = code.arguments(INT8, *plain.elements)
        compute = plain.formula.prepare(constants)
        *outer, across = plain.axes
        down = outer.pop(self.down)
        step = code.size(across.strides[0])
        line_step = code.size(down.strides[1])
        for source, result in walk(code, pointers, [(code.rows, plain.row_strides), *outer]):
            for y in code.loop(down.size, side):
                for x in code.loop(across.size, side):
                    top, left = self._inside(y, down), self._inside(x, across)
                    first = source + top + left * step
                    corner = result + top * line_step + left
                    lines = turned([(first + step * at).load(side) for at in range(side)])
                    for at in range(0, side, 2):
                        pair = compute(concatenated(lines[at : at + 2]))
                        for line in range(2):
                            values = pair.shuffle(range(line * side, (line + 1) * side))
                            (corner + line_step * (at + line)).store(values)

    def _inside(self, start: Expr, axis: Axis) -> Expr:
        """The last square moves back over the one before it, so there is no remainder."""
        return start.at_most(start.code.size(axis.size - self.side))


def turned(lines: list[Expr]) -> list[Expr]:
    """Each round swaps one bit of a line's number with that bit of a lane's."""
    side = len(lines)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        lines = [
            lines[line & ~bit].shuffle(
                ((lane & ~bit | line & bit) + side * bool(lane & bit) for lane in range(side)), lines[line | bit]
            )
            for line in range(side)
        ]
    return lines
