"""TOPK_V2, as a tournament: each pick looks only at the winners of the blocks, and then at its own block again."""

from dataclasses import dataclass

from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.kernels.conversion import Cast
from interpreter.backends.native.kernels.folding import LineTotal
from interpreter.backends.native.kernels.reduction import Ranking
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, held_alike, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import FLOAT32, INT16, INT32, INT64, Type
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op

_BLOCK = 64
_TAKEN = -(1 << 63)
"""Less than every key, whose lower half is never 0."""
_RANKING = Ranking(INT64, _TAKEN, ascending=True, nan_wins=False)


@dataclass(frozen=True)
class Top(Routine):
    """Arguments: the dense vectors, the positions of their greatest, and `room` for the keys and the winners."""

    element: Type
    vectors: int
    size: int
    count: int
    row_stride: int

    @property
    def blocks(self) -> int:
        return -(-self.size // _BLOCK)

    @property
    def room(self) -> int:
        return (self.blocks + -(-self.blocks // _BLOCK)) * _BLOCK

    def emit(self, code: Code) -> None:
        *operands, keys = code.arguments(self.element, INT32, INT64)
        lanes = code.target.lanes
        winners = keys + code.size(self.blocks * _BLOCK)
        taken = code.constant(INT64.times(lanes), _TAKEN)
        axes = (code.rows, (self.row_stride, self.vectors * self.count)), (self.vectors, (self.size, self.count))
        for source, positions in walk(code, operands, axes):
            for at in code.loop(code.size(self.room), lanes, code.size(self.size - self.size % lanes)):
                (keys + at).store(taken)
            for at, count in code.pieces(self.size, lanes):
                (keys + at).store(_RANKING.term((source + at).load(lanes, count), at, 1), count)
            for block in code.loop(self.blocks):
                (winners + block).store(_greatest(keys + block * _BLOCK, _BLOCK))
            for pick in code.loop(self.count):
                position = (_greatest(winners, self.blocks) ^ -1) & (1 << 32) - 1
                (positions + pick).store(position.to(INT32))
                (keys + position).store(taken.lane(0))
                (winners + position / _BLOCK).store(_greatest(keys + (position & -_BLOCK), _BLOCK))


def _greatest(keys: Pointer, size: int) -> Expr:
    """The greatest of `size` keys. It reads whole vectors, and so may read past them."""
    code = keys.code
    total = LineTotal(code, _RANKING, lanes := code.target.lanes)
    for at in code.loop(size, lanes):
        total.add((keys + at).load(lanes), lanes)
    return total.result()


@dataclass(frozen=True)
class Pick(Routine):
    """Arguments: the vectors and the positions of a `Top`, and the elements there."""

    top: Top

    def emit(self, code: Code) -> None:
        top = self.top
        picks = self.top.vectors * self.top.count
        axes = (code.rows, (top.row_stride, picks, picks)), (top.vectors, (top.size, top.count, top.count))
        for source, positions, values in walk(code, code.arguments(top.element, INT32, top.element), axes):
            for pick in code.loop(top.count):
                (values + pick).store((source + (positions + pick).load()).load())


@lowering("TOPK_V2")
def top_k(op: Op) -> Lowered | None:
    x = op.input(0)
    values, indices = op.outputs
    if not held_alike(x, values) or held_type(x) not in (FLOAT32, INT16, INT32):
        return None

    def build(program: Program) -> None:
        source = program.dense(x)
        positions = program.temporary(INT32, indices.shape)
        top = Top(source.element, x.size // x.shape[-1], x.shape[-1], indices.shape[-1], source.block.row_stride)
        program.call(top, source, positions, View.scratch(INT64, top.room))
        program.call(Pick(top), source, positions, program.result(values, dense=True))
        program.map(Cast(DType.INT32, indices.dtype), [positions], program.result(indices))

    return Lowered(build)
