"""Operators that copy elements in a fixed order, which is found by running the numpy kernel on their numbers."""

from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import as_held, held_alike
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import INT32, Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import EveryRowFails
from interpreter.ops.contract.binding import configure
from interpreter.ops.contract.context import Op
from interpreter.ops.families.padding import zero_of

_MOST_NUMBERED = 1 << 24


@dataclass(frozen=True)
class Take(Routine):
    """Arguments: the operand, the dense result, and for each run of the result where it starts: -1 for zeros."""

    element: Type
    runs: int
    length: int
    row_stride: int
    has_zeros: bool

    def emit(self, code: Code) -> None:
        *operands, starts = code.arguments(self.element, self.element, INT32)
        lanes = code.target.lanes * 64 // self.element.bits
        for source, result in walk(code, operands, [(code.rows, (self.row_stride, self.runs * self.length))]):
            for run in code.loop(self.runs):
                start = (starts + run).load()
                first = source + (start.at_least(0) if self.has_zeros else start)
                for at, count in code.pieces(self.length, lanes):
                    values = (first + at).load(count)
                    values = (start >= 0).select(values, 0) if self.has_zeros else values
                    (result + run * self.length + at).store(values)


def _sources(op: Op) -> Array:
    """For each element of the result, the number of the operand's element that it is; -1 for padding."""
    x, *others = op.inputs
    numbered, result = (replace(tensor, dtype=DType.INT32, quantization=None) for tensor in (x, op.output))
    execute = configure(replace(op, operands=[numbered, *others], outputs=[result]))
    numbers = np.arange(1, x.size + 1, dtype=np.int32).reshape(1, *x.shape)
    moved = execute(numbers, *(operand.constant()[None] for operand in others))
    return np.asarray(np.ravel(moved[0]) - 1)


@lowering("GATHER", "GATHER_ND", "TILE", "MIRROR_PAD", "REVERSE_V2", "RESIZE_NEAREST_NEIGHBOR")
@lowering("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def rearrange(op: Op) -> Lowered | None:
    x, *others = op.inputs
    output = op.output
    fixed = all(operand.is_constant for operand in others)
    if not fixed or not held_alike(x, output) or max(x.size, output.size) > _MOST_NUMBERED:
        return None
    try:
        sources = _sources(op)
    except EveryRowFails:
        return None
    padding = sources < 0
    if padding.any() and as_held(output, zero_of(output)).any():
        return None
    continued = np.where(padding[:-1], padding[1:], np.diff(sources) == 1)
    length = int(np.gcd.reduce(np.flatnonzero(~continued) + 1, initial=output.size))
    starts = sources[::length].copy()
    has_zeros = bool(padding.any())

    def build(program: Program) -> None:
        source = program.dense(x)
        routine = Take(source.element, len(starts), length, source.block.row_stride, has_zeros)
        program.call(routine, source, program.result(output, dense=True), starts)

    return Lowered(build, gains=False)
