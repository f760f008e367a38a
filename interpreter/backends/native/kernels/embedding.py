"""GATHER and EMBEDDING_LOOKUP of a constant table's first axis, at indices that are data."""

from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import as_held
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import INT32, Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.binding import configure
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.families.gathering import Gather

_MOST_ELEMENTS = 1 << 22
"""The table is copied. A model with a larger one has enough other work that numpy's look-up does not show."""


@dataclass(frozen=True)
class Embed(Routine):
    """Arguments: the dense indices, the dense result, the table, the program's alarm."""

    index: Type
    element: Type
    indices: int
    row_stride: int
    entries: int
    length: int

    def emit(self, code: Code) -> None:
        *operands, table, alarm = code.arguments(self.index, self.element, self.element, INT32)
        lanes, faulty = code.target.lanes * 64 // self.element.bits, code.variable(alarm.load())
        axes = (code.rows, (self.row_stride, self.indices * self.length)), (self.indices, (1, self.length))
        for source, result in walk(code, operands, axes):
            wanted = source.load()
            index = wanted.at_least(0).at_most(self.entries - 1)
            faulty.set(index.equals(wanted).select(faulty.get(), 1))
            for at, count in code.pieces(self.length, lanes):
                (result + at).store((table + index * self.length + at).load(count))
        alarm.store(faulty.get())


def _entries(op: Op, table: Tensor, indices: Tensor) -> Array:
    """The result for each index, from the numpy kernel, which knows how a quantized table is decoded."""
    every_index = np.arange(table.shape[0], dtype=indices.dtype.numpy)
    operands = [x if x is table else x.specialized(every_index.shape, every_index) for x in op.inputs]
    return np.asarray(configure(replace(op, operands=operands))(*(x.constant()[None] for x in operands))[0])


@lowering("GATHER", "EMBEDDING_LOOKUP")
def embedding(op: Op) -> Lowered | None:
    table, indices = op.inputs if op.node.op == "GATHER" else reversed(op.inputs)
    if not table.is_constant or indices.is_constant or indices.dtype not in (DType.INT32, DType.INT64):
        return None
    if not 0 < table.size <= _MOST_ELEMENTS or (op.node.op == "GATHER" and Gather.of(op).axis):
        return None

    def build(program: Program) -> None:
        source, result = program.dense(indices), program.result(op.output, dense=True)
        entries, length = table.shape[0], table.size // table.shape[0]
        routine = Embed(source.element, result.element, indices.size, source.block.row_stride, entries, length)
        program.call(routine, source, result, as_held(op.output, _entries(op, table, indices)), program.alarm)

    return Lowered(build)
