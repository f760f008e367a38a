"""ROPE: each half of a vector is mixed with the other."""

from collections.abc import Callable
from dataclasses import dataclass

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.arithmetic import are_floats
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.ops.contract.context import Op


@dataclass(frozen=True)
class Rotate(Formula):
    upper_half: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda other, value, sin, cos: value * cos + (other if self.upper_half else -other) * sin


@lowering("ROPE")
def rope(op: Op) -> Lowered | None:
    size = op.output.shape[-1]
    spans = (0, size // 2), (size // 2, size)

    def build(program: Program) -> None:
        views = *map(program.view, op.inputs), program.result(op.output)
        lower, upper = ([view.sliced(len(view.shape) - 1, *span) for view in views] for span in spans)
        for (*operands, result), other, upper_half in (lower, upper[0], False), (upper, lower[0], True):
            program.map(Rotate(upper_half), [other, *operands], result)

    return Lowered(build) if are_floats(*op.inputs) else None
