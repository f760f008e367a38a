"""QUANTIZE of floats, DEQUANTIZE and CAST. From codes to codes, QUANTIZE is a table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.arithmetic import Function, are_floats
from interpreter.backends.native.kernels.tables import translate
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, can_hold, held_offset, held_type, is_byte_coded
from interpreter.backends.native.narrowing import Narrow, Widen
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import FLOAT32, INT8, INT16, INT32, Type
from interpreter.backends.tabulation import code_table
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.quantize import vector_and_scalar_forms, vector_mask

_ALMOST_HALF = 0.5 - 2.0**-25


@dataclass(frozen=True)
class Quantize(Formula):
    """Constants, as floats: the scale; the steps to the least code, the greatest and 0; and how 0 steps are held."""

    by_reciprocal: bool
    """Then halves go to even, and otherwise away from zero."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        scale, low, high, if_undefined, zero = constants.scalars(FLOAT32, 5)
        held_zero = zero.to(INT32)
        reciprocal = scale.like(1) / scale

        def compute(x: Expr) -> Expr:
            steps = x * reciprocal if self.by_reciprocal else x / scale
            steps = steps.equals(steps).select(steps, if_undefined).at_least(low).at_most(high)
            if self.by_reciprocal:
                return (simd.nearest(steps) + held_zero).to(INT16)
            return ((steps + steps.like(_ALMOST_HALF).intrinsic("copysign", steps)).to(INT32) + held_zero).to(INT16)

        return compute


@dataclass(frozen=True)
class Dequantize(Formula):
    """Constants, as floats: the scale, and the zero point as it is held."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        scale, zero = constants.scalars(FLOAT32, 2)
        return lambda x: (x.to(FLOAT32) - zero) * scale


@dataclass(frozen=True)
class Cast(Formula):
    """Casts the bits as the caller has them. Floats saturate, and integers wrap around."""

    source: DType
    target: DType

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        element = Type.of(self.target.numpy)

        def compute(x: Expr) -> Expr:
            if self.target is DType.BOOL:
                return x.equals(0).to(INT8, unsigned=True) ^ 1
            if not x.type.is_float or element.is_float:
                return x.to(element, unsigned=self.source is DType.UINT8)
            whole = max(element, INT32, key=lambda kind: kind.bits).times(x.lanes)
            low, high = self.target.bounds
            truncated = x.code.call(f"llvm.fptosi.sat.{whole.suffix}.{x.type.suffix}", whole, x)
            return truncated.at_least(low).at_most(high).to(element)

        return compute


def _converting(op: Op, formula: Formula, *constants: float | np.float32) -> Lowered:
    numbers = np.array(constants, np.float32)
    return Lowered(lambda p: p.map(formula, [p.view(op.input(0))], p.result(op.output), numbers))


def _held_zero(tensor: Tensor) -> int:
    return tensor.zero_point - held_offset(tensor)


@lowering("QUANTIZE")
def quantize(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    if held_type(output) != INT16 or not (are_floats(x) or (op.depends_on_position and can_hold(x))):
        return None

    def convert(program: Program, form: Op, destination: View) -> None:
        if (table := code_table(form)) is not None:
            translate(program, table, [x], output, destination)
            return
        steps = (code - output.zero_point for code in (*output.dtype.bounds, 0))
        numbers = np.array([output.scale, *steps, _held_zero(output)], np.float32)
        program.map(Quantize(form.rounding is Rounding.FLOAT32), [program.view(x)], destination, numbers)

    def both_ways(program: Program) -> None:
        ways = [program.temporary(INT16, x.shape) for _ in range(2)]
        for form, destination in zip(vector_and_scalar_forms(op), ways):
            convert(program, form, destination)
        mask = View.of_constant(vector_mask(op).astype(np.int8))
        program.map(Function("SELECT"), [mask, *ways], program.result(output))

    return Lowered(both_ways if op.depends_on_position else lambda p: convert(p, op, p.result(output)))


@lowering("DEQUANTIZE")
def dequantize(op: Op) -> Lowered | None:
    x = op.input(0)
    if x.is_constant or held_type(x) != INT16:
        return None
    return _converting(op, Dequantize(), x.scale, _held_zero(x))


@lowering("CAST")
def cast(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    if x.is_constant:
        return None

    def build(program: Program) -> None:
        source = program.view(x)
        formula = Cast(x.dtype, output.dtype)
        if is_byte_coded(x):
            held = source
            source = program.temporary(INT8, x.shape)
            program.map(Narrow(), [held], source, np.array([x.zero_point], np.int16))
        if not is_byte_coded(output):
            program.map(formula, [source], program.result(output))
            return
        program.map(formula, [source], codes := program.temporary(INT8, x.shape))
        widen = Widen(output.dtype is DType.UINT8)
        program.map(widen, [codes], program.result(output), np.array([output.zero_point], np.int16))

    return Lowered(build, gains=False)
