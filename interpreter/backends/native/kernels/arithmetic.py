"""Elementwise operators on floats, plain integers and booleans, with broadcasting.

Operations that IEEE 754 rounds exactly are done in the numpy kernel's order. The last bit matters, since it can change
the code that a later QUANTIZE gives.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from interpreter.backends.native import floatmath
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, can_hold, held_alike, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT8, INT16
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.families.activation import TAIL_SCALE, TAIL_SERIES, rectifier_clamp
from interpreter.ops.numerics.elementwise import arithmetic_clamp
from interpreter.ops.numerics.epilogue import Clamp

UNBOUNDED = Clamp(-math.inf, math.inf)


def _square(x: Expr) -> Expr:
    return x * x


def _gelu(x: Expr) -> Expr:
    """GELU by the same formula as the numpy kernel."""
    z = x.intrinsic("fabs").at_most(40)
    t = z.like(1) / z.intrinsic("fmuladd", TAIL_SCALE, 1)
    return x.at_least(0) - floatmath.polynomial(t, TAIL_SERIES) * t * z * floatmath.exp_of_negative(z * z * -0.5)


def _gelu_by_tanh(x: Expr) -> Expr:
    return x * floatmath.logistic(x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi)))


_ON_NUMBERS: dict[str, Callable[..., Expr]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "ADD_N": lambda *terms: reduce(operator.add, terms),
    "SQUARED_DIFFERENCE": lambda x, y: _square(x - y),
    "SQUARE": _square,
    "NEG": operator.neg,
    "ABS": lambda x: x.intrinsic("fabs") if x.type.is_float else x.at_least(-x),
    "EQUAL": lambda x, y: x.equals(y).to(INT8, unsigned=True),
    "NOT_EQUAL": lambda x, y: x.equals(y).to(INT8, unsigned=True) ^ 1,
    "LESS": lambda x, y: (x < y).to(INT8, unsigned=True),
    "LESS_EQUAL": lambda x, y: (x <= y).to(INT8, unsigned=True),
    "GREATER": lambda x, y: (x > y).to(INT8, unsigned=True),
    "GREATER_EQUAL": lambda x, y: (x >= y).to(INT8, unsigned=True),
}
_ON_FLOATS: dict[str, Callable[..., Expr]] = {
    "DIV": operator.truediv,
    "SQRT": lambda x: x.intrinsic("sqrt"),
    "RSQRT": lambda x: x.like(1) / x.intrinsic("sqrt"),
    "FLOOR": lambda x: x.intrinsic("floor"),
    "CEIL": lambda x: x.intrinsic("ceil"),
    "ROUND": lambda x: x.intrinsic("rint"),
    "EXP": floatmath.exp,
    "LOG": floatmath.log,
    "SIN": floatmath.sine,
    "COS": lambda x: floatmath.sine(x, quarters=1),
}
_ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    "LOGISTIC": floatmath.logistic,
    "TANH": floatmath.tanh,
    "GELU": _gelu,
    "ELU": lambda x: floatmath.expm1(x.at_most(0)) + x.at_least(0),
    "HARD_SWISH": lambda x: (x + 3).at_least(0).at_most(6) * x / 6,
    "PRELU": lambda x, alpha: x.at_most(0) * alpha + x.at_least(0),
}
_ON_TRUTHS: dict[str, Callable[..., Expr]] = {
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "LOGICAL_NOT": lambda x: x ^ 1,
}
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **_ON_NUMBERS,
    **_ON_FLOATS,
    **_ACTIVATIONS,
    **_ON_TRUTHS,
    "MAXIMUM": lambda x, y: x.intrinsic("maximum" if x.type.is_float else "smax", y),
    "MINIMUM": lambda x, y: x.intrinsic("minimum" if x.type.is_float else "smin", y),
    "SELECT": lambda condition, x, y: condition.equals(0).select(y, x),
    "GELU_BY_TANH": _gelu_by_tanh,
    "CUBE": lambda x: x * x * x,
    "IDENTITY": lambda x: x,
}
_SERIES = ("EXP", "LOG", "LOGISTIC", "TANH", "GELU", "GELU_BY_TANH", "ELU")


@dataclass(frozen=True)
class Function(Formula):
    name: str
    clamp: Clamp = UNBOUNDED

    @property
    def vectors(self) -> int:
        return 4 if self.name in _SERIES else 2

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda *operands: clamped(_FUNCTIONS[self.name](*operands), self.clamp)


def scalar(number: float) -> View:
    return View.of_constant(np.array(number, np.float32))


def are_floats(*tensors: Tensor) -> bool:
    return all(tensor.dtype is DType.FLOAT32 and can_hold(tensor) for tensor in tensors)


def are_numbers(*tensors: Tensor) -> bool:
    """Floats or wide integers, and none of them codes."""
    return are_floats(*tensors) or all(x.dtype in (DType.INT32, DType.INT64) and can_hold(x) for x in tensors)


def _applying(op: Op, function: Function, operands: Sequence[Tensor], *numbers: float) -> Lowered:
    def build(program: Program) -> None:
        program.map(function, [*map(program.view, operands), *map(scalar, numbers)], program.result(op.output))

    return Lowered(build, gains=op.node.op in (*_ACTIVATIONS, "LEAKY_RELU", "SIN", "COS"))


@lowering(*_ON_NUMBERS, *_ON_FLOATS, *_ACTIVATIONS)
def on_numbers(op: Op) -> Lowered | None:
    name = op.node.op
    if not (are_numbers if name in _ON_NUMBERS else are_floats)(*op.inputs):
        return None
    clamp = arithmetic_clamp(op) if name in ("ADD", "SUB", "MUL", "DIV") else UNBOUNDED
    return _applying(op, Function("GELU_BY_TANH" if op.options.get("approximate") else name, clamp), op.inputs)


@lowering(*_ON_TRUTHS)
def on_truths(op: Op) -> Lowered:
    return _applying(op, Function(op.node.op), op.inputs)


@lowering("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def rectifier(op: Op) -> Lowered | None:
    return _applying(op, Function("IDENTITY", rectifier_clamp(op)), op.inputs) if are_numbers(*op.inputs) else None


@lowering("LEAKY_RELU")
def leaky_rectifier(op: Op) -> Lowered | None:
    return _applying(op, Function("PRELU"), op.inputs, op.options["alpha"]) if are_floats(*op.inputs) else None


@lowering("POW")
def small_power(op: Op) -> Lowered | None:
    base, exponent = op.inputs
    if not are_floats(base) or exponent.size != 1:
        return None
    name = {2.0: "SQUARE", 3.0: "CUBE"}.get(exponent.constant().item())
    return None if name is None else _applying(op, Function(name), [base])


@lowering("MAXIMUM", "MINIMUM")
def extremum(op: Op) -> Lowered | None:
    ordered = held_alike(*op.inputs, op.output) and (are_numbers(op.output) or held_type(op.output) == INT16)
    return _applying(op, Function(op.node.op), op.inputs) if ordered else None


@lowering("SELECT", "SELECT_V2")
def select(op: Op) -> Lowered | None:
    condition, x, y = op.inputs
    rank = op.output.rank
    if not held_alike(x, y, op.output) or max(condition.rank, x.rank, y.rank) > rank:
        return None

    def build(program: Program) -> None:
        mask = program.view(condition)
        if op.node.op == "SELECT":  # its condition goes with the first axes
            missing = rank - condition.rank
            mask = mask.strided(mask.shape + (1,) * missing, mask.strides + (0,) * missing)
        program.map(Function("SELECT"), [mask, program.view(x), program.view(y)], program.result(op.output))

    return Lowered(build, gains=False)
