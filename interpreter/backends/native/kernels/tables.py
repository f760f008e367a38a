"""Operators on 8- and 16-bit codes as look-ups in a table that the numpy kernel has filled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends import tabulation
from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, as_held, can_hold, held_offset
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT16, INT32, Type
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.registry import Trait, operators_with
from interpreter.ops.numerics.tables import all_codes

_COMPUTED = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "PRELU", "CAST", "DEQUANTIZE")
"""Faster in arithmetic, or of operands too wide for a table."""


@dataclass(frozen=True)
class Lookup(Formula):
    """Constants: a table with an axis for each operand, which is indexed by the low bits of the operand as held."""

    index: Type
    entry: Type

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(*operands: Expr) -> Expr:
            first, *second = (x.to(self.index).to(INT32, unsigned=True) for x in operands)
            return constants.cast(self.entry).lookup(first << 8 | second[0] if second else first)

        return compute


@dataclass(frozen=True)
class ByteLookup(Formula):
    """Constants: a `simd.byte_table` of the results less the least, and then the least as int16."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        least = (constants + 256).cast(INT16).load()
        return lambda x: simd.look_up_bytes(constants, x.to(INT16)) + least


def changes_nothing(table: Array, x: Tensor, output: Tensor) -> bool:
    """Whether each code is held the same before and after, as when only the sign bit and the zero point change."""
    before, after = as_held(x, all_codes(x.dtype)), as_held(output, table)
    return before.dtype == after.dtype and np.array_equal(before, after)


def translate(program: Program, table: Array, inputs: list[Tensor], output: Tensor, destination: View) -> None:
    """`table` is as `tabulation.code_table` gives it."""
    held = np.roll(as_held(output, table), [-held_offset(x) for x in inputs], range(len(inputs)))
    operands = list(map(program.view, inputs))
    if held.shape == (256,) and held.dtype == np.int16 and np.ptp(held.astype(int)) < 256:
        entries = simd.byte_table(program.target, (held - held.min()).astype(np.uint8))
        program.map(ByteLookup(), operands, destination, np.append(entries, held.min(keepdims=True).view(np.uint8)))
    else:
        program.map(Lookup(Type.of(inputs[0].dtype.numpy), destination.element), operands, destination, held)


@lowering(*(name for name in operators_with(Trait.ELEMENTWISE, without=Trait.PARTIAL) if name not in _COMPUTED))
def tabulated(op: Op) -> Lowered | None:
    if not all(map(can_hold, op.inputs)) or (table := tabulation.code_table(op)) is None:
        return None
    x = op.input(0)
    if table.ndim == 1 and changes_nothing(table, x, op.output):
        return Lowered(lambda program: program.alias(op.output, program.view(x)), gains=False)
    return Lowered(lambda program: translate(program, table, op.inputs, op.output, program.result(op.output)))
