"""MUL and PRELU on codes."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import multiplier_parts, round_twice
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import can_hold, held_offset, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import FLOAT32, INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.activation import QuantizedPrelu
from interpreter.ops.families.arithmetic import QuantizedProduct
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.fixedpoint import Multiplier

_WORDS = 5


def rescaling(multiplier: Multiplier, clamp: Clamp, output: Tensor) -> Array:
    """The constants of `Rescale`: the multiplier's parts, and the least and the greatest result as they are held."""
    bounds = [bound - held_offset(output) for bound in (clamp.low, clamp.high)]
    return np.array([*multiplier_parts(multiplier), *bounds], np.int32)


@dataclass(frozen=True)
class Rescale(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        *parts, low, high = constants.scalars(INT32, _WORDS)
        return lambda x: round_twice(x, *parts).at_least(low).at_most(high).to(INT16)


@dataclass(frozen=True)
class Product(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        rescale = Rescale().prepare(constants)
        return lambda x, y: rescale(x.to(INT32) * y.to(INT32))


@dataclass(frozen=True)
class FloatProduct(Formula):
    """Constants, as floats: the multiplier, and the least and the greatest result as they are held."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        multiplier, low, high = constants.scalars(FLOAT32, 3)

        def compute(x: Expr, y: Expr) -> Expr:
            scaled = x.to(FLOAT32) * y.to(FLOAT32) * multiplier
            return simd.nearest(scaled.at_least(low).at_most(high)).to(INT16)

        return compute


@dataclass(frozen=True)
class Prelu(Formula):
    """Constants: the rescaling above zero, and then that below."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        above = Rescale().prepare(constants)
        below = Product().prepare(constants.cast(INT32) + _WORDS)
        return lambda x, alpha: (x >= 0).select(above(x.to(INT32)), below(x, alpha))


def are_centered(*tensors: Tensor) -> bool:
    """Whether these are codes of one type that are held as int16 less their zero points."""
    coded = all(can_hold(x) and x.is_quantized and held_type(x) == INT16 for x in tensors)
    return coded and all(x.dtype is tensors[0].dtype and held_offset(x) == x.zero_point for x in tensors)


@lowering("MUL", "PRELU")
def product_of_codes(op: Op) -> Lowered | None:
    if not are_centered(*op.inputs, op.output):
        return None
    formula: Formula
    if op.node.op == "PRELU":
        prelu = QuantizedPrelu.of(op)
        sides = [rescaling(side.multiplier, side.clamp, op.output) for side in (prelu.above, prelu.below)]
        formula = Prelu()
        constants = np.concatenate(sides)
    elif (requantizer := QuantizedProduct.of(op).requantizer).rounding is Rounding.FLOAT32:
        bounds = np.subtract(astuple(requantizer.clamp), held_offset(op.output))
        formula = FloatProduct()
        constants = np.append(requantizer.real, bounds).astype(np.float32)
    else:
        formula = Product()
        constants = rescaling(requantizer.multiplier, requantizer.clamp, op.output)

    def build(program: Program) -> None:
        program.map(formula, list(map(program.view, op.inputs)), program.result(op.output), constants)

    return Lowered(build)
