"""MUL and PRELU on codes, and the way back from int32 to codes with one multiplier."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import multiplier_parts, round_twice
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import can_hold, held_offset, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op, Tensor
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
class Prelu(Formula):
    """Constants: the rescaling above zero, and then that below."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        above, below = Rescale().prepare(constants), Product().prepare(constants.cast(INT32) + _WORDS)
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
    if op.node.op == "MUL":
        formula, requantizers = Product(), [QuantizedProduct.of(op).requantizer]
    else:
        prelu = QuantizedPrelu.of(op)
        formula, requantizers = Prelu(), [prelu.above, prelu.below]
    constants = np.concatenate([rescaling(each.multiplier, each.clamp, op.output) for each in requantizers])

    def build(program: Program) -> None:
        program.map(formula, list(map(program.view, op.inputs)), program.result(op.output), constants)

    return Lowered(build)
