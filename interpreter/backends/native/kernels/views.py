"""Operators whose results are elements of their operand under other strides, so that nothing moves."""

from collections.abc import Callable

import numpy as np

from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, held_alike
from interpreter.backends.native.program import Program
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.families.joining import Pieces
from interpreter.ops.families.reshaping import permutation
from interpreter.ops.families.slicing import Box
from interpreter.trace.calls import PERMUTE


def _viewing(op: Op, x: Tensor, select: Callable[[View], list[View]]) -> Lowered | None:
    """`select` gives each result's elements in their order, in any shape."""
    if not held_alike(x, *op.outputs):
        return None

    def build(program: Program) -> None:
        for output, view in zip(op.outputs, select(program.view(x)), strict=True):
            program.alias(output, view.regrouped(output.shape) or program.compact(view).reshaped(output.shape))

    return Lowered(build, gains=False)


@lowering("RESHAPE", "SQUEEZE", "EXPAND_DIMS", PERMUTE)
def reshape(op: Op) -> Lowered | None:
    return _viewing(op, op.input(0), lambda x: [x])


@lowering("TRANSPOSE")
def transpose(op: Op) -> Lowered | None:
    order = permutation(op)
    return _viewing(op, op.input(0), lambda x: [x.transposed(*order)])


@lowering("BROADCAST_TO")
def broadcast(op: Op) -> Lowered | None:
    return _viewing(op, op.input(0), lambda x: [x.broadcast_to(op.output.shape)])


@lowering("SLICE", "STRIDED_SLICE")
def take_box(op: Op) -> Lowered | None:
    box = Box.of(op)

    def select(x: View) -> list[View]:
        strides = [stride * step * (size > 1) for stride, step, size in zip(x.strides, box.step, box.size)]
        return [x.strided(box.size, strides, int(np.dot(box.start, x.strides)))]

    return _viewing(op, op.input(0), select)


@lowering("SPLIT", "SPLIT_V", "UNPACK")
def split(op: Op) -> Lowered | None:
    pieces = Pieces.of(op)
    whole = op.input(1 if op.node.op == "SPLIT" else 0)
    return _viewing(op, whole, lambda x: [x.sliced(pieces.axis, *span) for span in pieces.spans])
