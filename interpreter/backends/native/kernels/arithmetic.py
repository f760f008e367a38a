"""Arithmetic on broadcast float operands."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.values import Pointer, Value
from interpreter.ir.types import DType
from interpreter.ops.context import Op
from interpreter.ops.elementwise import arithmetic_clamp
from interpreter.ops.epilogue import Clamp

_BINARY: dict[str, Callable[[Value, Value], Value]] = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul}


@dataclass(frozen=True)
class FloatBinary(Formula):
    name: str
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Value]:
        return lambda x, y: clamped(_BINARY[self.name](x, y), self.clamp)


@lowering(*_BINARY)
def float_binary(op: Op) -> Lowered | None:
    if any(tensor.dtype is not DType.FLOAT32 for tensor in (*op.inputs, op.output)):
        return None

    def build(program: Program) -> None:
        operands = list(map(program.view, op.inputs))
        program.map(FloatBinary(op.node.op, arithmetic_clamp(op)), operands, program.result(op.output))

    return Lowered(build, gains=False)
