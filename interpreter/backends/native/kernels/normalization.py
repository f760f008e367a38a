"""Operators that scale floats by their own statistics. Long sums are in float64."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native import floatmath
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.arithmetic import Function, are_floats, scalar
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.kernels.folding import Sum, totals_over
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import FLOAT32, FLOAT64
from interpreter.ops.contract.context import Op
from interpreter.ops.numerics.epilogue import Clamp

_LEAST_LENGTH = 1e-6
_MOST_NEIGHBOURS = 16
"""The most neighbours on either side of a channel, since the sum over them is unrolled."""


@dataclass(frozen=True)
class SumOfSquares(Sum):
    def term(self, x: Expr, position: Expr, step: int) -> Expr:
        wide = x.to(self.total)
        return wide * wide


@dataclass(frozen=True)
class InverseRoot(Formula):
    """1 / sqrt(max(sum / count + epsilon, floor)). Constants, as float64: count, epsilon and floor."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        count, epsilon, floor = constants.scalars(FLOAT64, 3)
        return lambda total: (total.like(1) / (total / count + epsilon).at_least(floor).intrinsic("sqrt")).to(FLOAT32)


@dataclass(frozen=True)
class Deviation(Formula):
    """Constants: the inverse of the count, as float64."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        share = constants.cast(FLOAT64).load()
        return lambda x, total: (x.to(FLOAT64) - total * share).to(FLOAT32)


@dataclass(frozen=True)
class Scaled(Formula):
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(x: Expr, inverse: Expr, gain: Expr, offset: Expr | None = None) -> Expr:
            scaled = x * inverse * gain
            return clamped(scaled if offset is None else scaled + offset, self.clamp)

        return compute


def _inverse_root(
    program: Program, x: View, axes: tuple[int, ...], count: int, epsilon: float = 0, floor: float = -np.inf
) -> View:
    squares = totals_over(program, SumOfSquares(FLOAT64), x, axes)
    inverse = program.temporary(FLOAT32, squares.shape)
    program.map(InverseRoot(), [squares], inverse, np.array([count, epsilon, floor], np.float64))
    return inverse


@lowering("RMS_NORM")
def rms_norm(op: Op) -> Lowered | None:
    x, gamma = op.inputs

    def build(program: Program) -> None:
        source = program.view(x)
        gain = program.dense(gamma).reshaped((gamma.size,))
        inverse = _inverse_root(program, source, (x.rank - 1,), x.shape[-1], op.options["epsilon"])
        program.map(Scaled(Clamp.of(op)), [source, inverse, gain], program.result(op.output))

    return Lowered(build) if are_floats(x, gamma) else None


@lowering("L2_NORMALIZATION")
def l2_normalization(op: Op) -> Lowered | None:
    x = op.input(0)

    def build(program: Program) -> None:
        inverse = _inverse_root(program, program.view(x), (x.rank - 1,), 1, floor=_LEAST_LENGTH**2)
        program.map(Function("MUL", Clamp.of(op)), [program.view(x), inverse], program.result(op.output))

    return Lowered(build) if are_floats(x) else None


@lowering("INSTANCE_NORM")
def instance_norm(op: Op) -> Lowered | None:
    x, *parameters = op.inputs
    axes, behind_channels = ((1, 2), ()) if x.rank == 4 else ((2,), (1,))
    pixels = int(np.prod([x.shape[axis] for axis in axes]))

    def build(program: Program) -> None:
        sums = totals_over(program, Sum(FLOAT64), program.view(x), axes)
        deviations = program.temporary(FLOAT32, x.shape)
        program.map(Deviation(), [program.view(x), sums], deviations, np.array([1 / pixels]))
        inverse = _inverse_root(program, deviations, axes, pixels, op.options["epsilon"])
        per_channel = (
            program.dense(parameter).reshaped((parameter.size, *behind_channels)) for parameter in parameters
        )
        program.map(Scaled(Clamp.of(op)), [deviations, inverse, *per_channel], program.result(op.output))

    return Lowered(build) if are_floats(*op.inputs) else None


@dataclass(frozen=True)
class Response(Formula):
    """Operands: x, and the squares around it. Constants: the bias, alpha and beta."""

    beta: float | None
    """If roots make the power."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        bias, alpha, beta = constants.scalars(FLOAT32, 3)

        def compute(x: Expr, first: Expr, *squares: Expr) -> Expr:
            base = sum(squares, first) * alpha + bias
            if self.beta is None:
                return x * floatmath.exp(floatmath.log(base) * -beta)
            root = base.intrinsic("sqrt")
            return x / (root if self.beta == 0.5 else root * root.intrinsic("sqrt"))

        return compute


@lowering("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: Op) -> Lowered | None:
    x = op.input(0)
    bias, alpha, beta = (op.options[name] for name in ("bias", "alpha", "beta"))
    *pixels, size = x.shape
    last = x.rank - 1
    radius = min(op.options["radius"], x.shape[-1] - 1)
    if not are_floats(x) or radius > _MOST_NEIGHBOURS or not (bias > 0 and alpha >= 0 and beta > 0):
        return None

    def build(program: Program) -> None:
        squares = program.temporary(FLOAT32, (*pixels, size + 2 * radius))
        windows = [squares.sliced(last, at, at + size) for at in range(2 * radius + 1)]
        for start in (0, radius + size) if radius else ():
            program.copy(scalar(0), squares.sliced(last, start, start + radius))
        program.map(Function("SQUARE"), [program.view(x)], windows[radius])
        formula = Response(beta if beta in (0.5, 0.75) else None)
        constants = np.array([bias, alpha, beta], np.float32)
        program.map(formula, [program.view(x), *windows], program.result(op.output), constants)

    return Lowered(build)
