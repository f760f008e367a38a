"""Operators that fold axes away."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Expr, Pointer, vector_of
from interpreter.backends.native.kernels.arithmetic import Function, are_floats, are_numbers, scalar
from interpreter.backends.native.kernels.epilogue import INT32_LIMIT, multiplier_parts, round_twice
from interpreter.backends.native.kernels.folding import Folding, Greatest, Sum, totals_over
from interpreter.backends.native.kernels.rescaling import are_centered
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, held_alike, held_offset, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import FLOAT32, INT16, INT32, INT64, Type
from interpreter.ir.types import DType
from interpreter.ops.contract.batching import normal_axis
from interpreter.ops.contract.context import Op
from interpreter.ops.families.reduction import FloatTotal, Reduction, finite_bounds, total_form
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear_kernel import code_range


@dataclass(frozen=True)
class Extreme(Folding):
    """A NaN stays."""

    intrinsic: str

    def combine(self, total: Expr, term: Expr) -> Expr:
        return total.intrinsic(self.intrinsic, term)


@dataclass(frozen=True)
class Ranking(Greatest):
    """An element's rank is in a term's upper half, and its position, inverted so that the first wins, in the lower."""

    ascending: bool
    nan_wins: bool = True

    def term(self, x: Expr, position: Expr, step: int) -> Expr:
        rank = _ordered_bits(x) if x.type.is_float else x
        rank = rank if self.ascending else rank ^ -1
        if x.type.is_float:
            rank = x.equals(x).select(rank, INT32_LIMIT - 1 if self.nan_wins else -INT32_LIMIT)
        half = self.total.bits // 2
        lanes = vector_of([x.code.constant(self.total, (1 << half) - 1 - lane * step) for lane in range(x.lanes)])
        return rank.to(self.total) << half | lanes - position.to(self.total)


def _ordered_bits(x: Expr) -> Expr:
    bits = (x + 0).reinterpreted(INT32)  # adding 0 turns -0 into +0
    return bits ^ (bits >> 31 & INT32_LIMIT - 1)


@dataclass(frozen=True)
class RankedPosition(Formula):
    result: Type

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda total: ((total ^ -1) & (1 << total.type.bits // 2) - 1).to(self.result)


@dataclass(frozen=True)
class FixedPointEnd(Formula):
    """Constants, as int32: what the sum lacks, the multiplier's parts, the divisor and its nudge, and `_ends`."""

    divides: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        lacking, mantissa, left, right, divisor, nudge, after, low, high = constants.scalars(INT32, 9)

        def compute(total: Expr) -> Expr:
            scaled = round_twice(total + lacking, mantissa, left, right)
            if self.divides:
                scaled = (scaled < 0).select(scaled - nudge, scaled + nudge) / divisor
            return (scaled.at_least(low).at_most(high) + after).to(INT16)

        return compute


@dataclass(frozen=True)
class FloatEnd(Formula):
    """Constants: what the sum lacks, as int32; then as floats the divisor, the factor, the addend, and `_ends`."""

    halves_to_even: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        lacking = constants.cast(INT32).load()
        divisor, factor, addend, after, low, high = (constants.cast(FLOAT32) + 1).scalars(FLOAT32, 6)

        def compute(total: Expr) -> Expr:
            real = (total + lacking).to(FLOAT32) / divisor * factor + addend
            whole = real.intrinsic("roundeven" if self.halves_to_even else "round")
            return (whole.at_least(low).at_most(high) + after).to(INT32).to(INT16)

        return compute


def _ends(op: Op, after: int) -> list[float]:
    """The number that is added last, to give the result as it is held; and the bounds that apply before that."""
    clamp = Clamp.of(op)
    return [after - held_offset(op.output), clamp.low - after, clamp.high - after]


def _totals(program: Program, op: Op, folding: Folding, axes: tuple[int, ...]) -> View:
    return totals_over(program, folding, program.view(op.input(0)), axes).reshaped(op.output.shape)


@lowering("SUM", "MEAN")
def total_of_numbers(op: Op) -> Lowered | None:
    if not (are_numbers if op.node.op == "SUM" else are_floats)(op.input(0)):
        return None
    reduction = Reduction.of(op)

    def build(program: Program) -> None:
        sums = _totals(program, op, Sum(held_type(op.output)), reduction.axes)
        if op.node.op == "SUM":
            program.alias(op.output, sums)
        else:
            program.map(Function("DIV"), [sums, scalar(reduction.count)], program.result(op.output))

    return Lowered(build)


@lowering("SUM", "MEAN")
def total_of_codes(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    if not are_centered(x, output):
        return None
    reduction = Reduction.of(op)
    if reduction.count * max(map(abs, (*x.dtype.bounds, *code_range(x)))) >= INT32_LIMIT:
        return None
    form = total_form(op, reduction.count)
    zeros = reduction.count * x.zero_point
    formula: Formula
    if isinstance(form, FloatTotal):
        numbers = np.array([form.divisor, form.factor, form.addend, *_ends(op, form.after)], np.float32)
        formula = FloatEnd(form.halves_to_even)
        constants = np.append(np.int32(zeros), numbers.view(np.int32))
    else:
        parts = *multiplier_parts(form.multiplier), form.divisor, form.divisor_nudge, *_ends(op, form.after)
        formula = FixedPointEnd(form.divisor > 1)
        constants = np.array([zeros - form.before, *parts], np.int32)

    def build(program: Program) -> None:
        program.map(formula, [_totals(program, op, Sum(INT32), reduction.axes)], program.result(output), constants)

    return Lowered(build)


@lowering("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def extreme(op: Op) -> Lowered | None:
    x = op.input(0)
    element = held_type(op.output)
    axes = Reduction.of(op).axes
    if not held_alike(x, op.output) or (x.dtype is DType.UINT8 and not x.is_quantized):
        return None
    least, greatest = (bound - held_offset(x) for bound in finite_bounds(x))
    if op.node.op in ("REDUCE_MAX", "REDUCE_ANY"):
        folding = Extreme(element, least, "maximum" if element.is_float else "smax")
    else:
        folding = Extreme(element, greatest, "minimum" if element.is_float else "smin")
    return Lowered(lambda program: program.alias(op.output, _totals(program, op, folding, axes)))


@lowering("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: Op) -> Lowered | None:
    x = op.input(0)
    axis = normal_axis(op.input(1).ints()[0], op.input(0).rank)
    if held_type(x) not in (FLOAT32, INT16, INT32):
        return None
    total = INT32 if held_type(x) == INT16 and x.shape[axis] <= 1 << 16 else INT64
    ranking = Ranking(total, -(1 << total.bits - 1), op.node.op == "ARG_MAX")

    def build(program: Program) -> None:
        best = _totals(program, op, ranking, (axis,))
        program.map(RankedPosition(held_type(op.output)), [best], program.result(op.output))

    return Lowered(build)
