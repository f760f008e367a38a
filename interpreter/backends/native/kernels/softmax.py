"""SOFTMAX: three passes over each vector, for its peak, for the exponentials and their sum, and for the shares."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from interpreter.backends.native import floatmath, simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.kernels.folding import Greatest, LineTotal, Sum, line_lanes
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, held_offset, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import gather, scatter, walk
from interpreter.backends.native.types import FLOAT32, INT16, INT32, INT64, Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.softmax import SUM_INTEGER_BITS, Exponentials, Softmax16, float_exponentials

_CODES_16 = 1 << 16


@dataclass(frozen=True)
class Softmax(Routine):
    """Arguments: the dense vectors, the result, the constants, and scratch memory for one vector's exponentials."""

    vectors: int
    size: int
    row_stride: int
    peak: ClassVar[Greatest] = Greatest(INT16, -(1 << 15))
    exponential: ClassVar[Type] = INT32
    """The type of the exponentials, and of the constants."""
    total: ClassVar[Type] = INT64
    sums_in_turn: ClassVar[bool] = False
    """Whether the exponentials must be added from the first to the last."""
    longest_side_by_side: ClassVar[int] = 0
    """Vectors up to this size are faster with a lane each, as a segmentation's are."""

    def emit(self, code: Code) -> None:
        element = self.peak.total
        *operands, constants, kept = code.arguments(element, element, self.exponential, self.exponential)
        short = self.size <= self.longest_side_by_side and self.vectors >= code.target.lanes
        if short:
            self._side_by_side(code, operands, constants)
            return
        axes = (code.rows, (self.row_stride, self.vectors * self.size)), (self.vectors, (self.size, self.size))
        for source, destination in walk(code, operands, axes):
            self.of_vector(source, destination, constants, kept)

    def _side_by_side(self, code: Code, operands: list[Pointer], constants: Pointer) -> None:
        size = self.size
        lanes = code.target.lanes
        for row in walk(code, operands, [(code.rows, (self.row_stride, self.vectors * size))]):
            for first in code.loop(self.vectors, lanes):  # the last ones overlap those before them
                source, destination = (
                    pointer + first.at_most(code.size(self.vectors - lanes)) * size for pointer in row
                )
                xs = [gather(source + at, size, lanes, lanes) for at in range(size)]
                peak = reduce(self.peak.combine, xs, xs[0].like(self.peak.start))
                values, terms = zip(*(self.exponentials(x, peak, lanes, constants) for x in xs))
                share = self.normalizer(reduce(operator.add, terms), constants)
                for at, vector in enumerate(values):
                    scatter(destination + at, size, share(vector), lanes)

    def of_vector(self, source: Pointer, destination: Pointer, constants: Pointer, kept: Pointer) -> None:
        code = source.code
        size = self.size
        lanes = line_lanes(source.code.target, self.size)
        greatest = LineTotal(code, self.peak, lanes)
        unit = min(lanes, code.target.lanes)
        for at, count, _ in code.overlapping(size, lanes, unit):
            greatest.add((source + at).load(lanes, count), count)
        peak = greatest.result()
        total = LineTotal(code, Sum(self.total), lanes)
        in_turn = code.variable(code.constant(self.total, 0))
        for at, count, again in code.overlapping(size, lanes, unit):
            values, terms = self.exponentials((source + at).load(lanes, count), peak, count, constants)
            (kept + (at if again is None else at + again)).store(values)
            if again is not None:
                numbers = vector_of([code.constant(INT32, lane) for lane in range(lanes)])
                terms = (numbers >= again.to(INT32)).select(terms, 0)
            if self.sums_in_turn:
                in_turn.set(reduce(operator.add, map(terms.lane, range(count)), in_turn.get()))
            else:
                total.add(terms.to(self.total), count)
        share = self.normalizer(in_turn.get() if self.sums_in_turn else total.result(), constants)
        for at, count, again in code.overlapping(size, lanes, unit):
            (destination + at).store(share((kept + (at if again is None else at + again)).load(lanes)), count)

    @abstractmethod
    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        """The values to keep for the first `count` lanes, and the terms that they add to the sum."""

    @abstractmethod
    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]: ...


@dataclass(frozen=True)
class FloatSoftmax(Softmax):
    """Constants: beta."""

    peak = Greatest(FLOAT32, -math.inf)
    exponential = FLOAT32
    total = FLOAT32
    longest_side_by_side = 10

    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        values = floatmath.exp_of_negative((x - peak) * constants.load())
        return values, values

    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]:
        inverse = total.like(1) / total
        return lambda values: values * inverse


@dataclass(frozen=True)
class FloatLogSoftmax(FloatSoftmax):
    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        below_peak = x - peak
        return below_peak, floatmath.exp_of_negative(below_peak)

    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]:
        logarithm = floatmath.log(total) if total.lanes else floatmath.log(total.splat(4)).lane(0)
        return lambda below_peak: below_peak - logarithm


@dataclass(frozen=True)
class ByteSoftmax(Softmax):
    """Constants: `Exponentials.values`, and then the result for a share of 0 as it is held."""

    result_bits: int
    longest_side_by_side = 24

    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        values = _by_distance(constants, x, peak, count)
        return values, (values >> SUM_INTEGER_BITS - 1) + 1 >> 1

    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]:
        width = total.type.bits
        length = _bit_length(total)
        fraction = (total << total.like(width) - length >> width - 32).to(INT32) & (1 << 31) - 1
        inverse = _one_over_one_plus(fraction)
        least = (constants + 256).load()
        shift = (length.to(INT32) + (SUM_INTEGER_BITS - 2 - self.result_bits)).at_most(31)

        def share(values: Expr) -> Expr:
            steps = (simd.multiply_fraction(values, inverse) >> shift) + 1 >> 1
            return (steps.at_most((1 << self.result_bits) - 1) + least).to(INT16)

        return share


@dataclass(frozen=True)
class ByteSoftmaxInFloats(Softmax):
    """Constants: `float_exponentials`, the result's scale, what is added to round, and a share of 0 as it is held."""

    result_bits: int
    exponential = FLOAT32
    total = FLOAT32
    sums_in_turn = True
    longest_side_by_side = 24

    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        values = _by_distance(constants, x, peak, count)
        return values, values

    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]:
        scale, half, least = (constants + 256).scalars(FLOAT32, 3)
        inverse = total.like(1) / (total * scale)
        held_least = least.to(INT32)
        greatest = (1 << self.result_bits) - 1
        return lambda values: ((values * inverse + half).to(INT32).at_most(greatest) + held_least).to(INT16)


@dataclass(frozen=True)
class WordSoftmax(Softmax):
    """Constants: the exponential for each distance, and then `Softmax16.inverse` of each code from the least."""

    exponential = INT16

    def exponentials(self, x: Expr, peak: Expr, count: int, constants: Pointer) -> tuple[Expr, Expr]:
        values = _by_distance(constants, x, peak, count)
        return values, values

    def normalizer(self, total: Expr, constants: Pointer) -> Callable[[Expr], Expr]:
        length = _bit_length(total)
        fraction = ((total << 18 >> length) + 1 >> 1) - _CODES_16
        inverse = (constants + _CODES_16 + fraction.at_least(0).at_most(_CODES_16 - 1)).load().to(INT32)
        shift = (length - 2).at_most(31).to(INT32)
        return lambda values: ((values.to(INT32) * inverse >> shift) + 1 >> 1).at_least(0).at_most(32767).to(INT16)


def _by_distance(table: Pointer, x: Expr, peak: Expr, count: int) -> Expr:
    distances = (x.like(peak) - x).to(INT32, unsigned=True)
    return table.lookup(distances.resized(count)).resized(x.lanes)


def _bit_length(x: Expr) -> Expr:
    return x.like(x.type.bits) - x.code.call(f"llvm.ctlz.{x.type.suffix}", x.type, x, x.code.constant(Type(1), 0))


def _one_over_one_plus(a: Expr) -> Expr:
    """Q0 1 / (1 + a) by Newton's division, rounded as in `fixedmath.reciprocal`."""
    multiply = simd.multiply_fraction
    half_sum = (a >> 1) + (1 << 30)
    one = 1 << 29
    x = multiply(half_sum, a.like(round(-32 / 17 * one))) + round(48 / 17 * one)
    for _ in range(3):
        x = x + (multiply(x, x.like(one) - multiply(half_sum, x)) << 2)
    return x.intrinsic("sadd.sat", x)


def _on_vectors(op: Op, kind: Callable[..., Softmax], constants: Callable[[], Array], *details: int) -> Lowered:
    x = op.input(0)

    def build(program: Program) -> None:
        source = program.dense(x)
        size = x.shape[-1]
        routine = kind(x.size // size, size, source.block.row_stride, *details)
        kept = View.scratch(routine.exponential, size + line_lanes(program.target, size))
        program.call(routine, source, program.result(op.output, dense=True), constants(), kept)

    return Lowered(build)


def _word_tables(op: Op) -> Array:
    form = Softmax16.of(op)
    return np.append(form.exp_by_distance(), form.inverse(np.arange(_CODES_16) - _CODES_16 // 2))


@lowering("SOFTMAX")
def softmax(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    if not op.options["beta"] > 0:
        return None
    if x.dtype is DType.FLOAT32:
        return _on_vectors(op, FloatSoftmax, lambda: np.array([op.options["beta"]], np.float32))
    if not is_byte_coded(x):
        return _on_vectors(op, WordSoftmax, lambda: _word_tables(op))
    if op.rounding is Rounding.FLOAT32_AWAY:
        half = 0.5 if output.dtype is DType.UINT8 else 0.5 - 2.0**-25
        numbers = np.append(
            float_exponentials(op), np.array([output.scale, half, output.zero_point - held_offset(output)], np.float32)
        )
        return _on_vectors(op, ByteSoftmaxInFloats, lambda: numbers, 8 * output.dtype.numpy.itemsize)
    table = np.append(Exponentials.of(op).values, output.zero_point - held_offset(output)).astype(np.int32)
    return _on_vectors(op, ByteSoftmax, lambda: table, 8 * output.dtype.numpy.itemsize)


@lowering("LOG_SOFTMAX")
def log_softmax(op: Op) -> Lowered | None:
    if op.output.dtype is not DType.FLOAT32:
        return None
    return _on_vectors(op, FloatLogSoftmax, lambda: np.zeros(1, np.float32))
