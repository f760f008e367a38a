"""ADD and SUB on quantized operands."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer, concatenated
from interpreter.backends.native.kernels.arithmetic import Function
from interpreter.backends.native.kernels.epilogue import multiplier_parts, round_twice
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, can_hold, held_offset, held_type, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT16, INT32
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.arithmetic import NarrowSum, QuantizedSum, sum_forms
from interpreter.ops.families.quantize import vector_mask
from interpreter.ops.numerics.elementwise import runs_on_codes, scaled_pair
from interpreter.ops.numerics.epilogue import Clamp

_LOW_BITS = 14


@dataclass(frozen=True)
class StepByStep(Formula):
    """The reference's three rescalings.

    Constants, as int32: for each operand and then the result, the zero point as it is held and the parts of the
    multiplier; then the least and the greatest result less its zero point.
    """

    subtract: bool
    left_shift: int

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        numbers = [(constants.cast(INT32) + at).load() for at in range(14)]
        *inputs, (zero_point, *to_output), (low, high) = (numbers[at : at + 4] for at in range(0, 16, 4))

        def compute(*operands: Expr) -> Expr:
            a, b = (round_twice(x.to(INT32) - z << self.left_shift, *parts) for x, (z, *parts) in zip(operands, inputs))
            total = round_twice(a - b if self.subtract else a + b, *to_output)
            return (total.at_least(low).at_most(high) + zero_point).to(INT16)

        return compute


def _stages(op: Op, form: QuantizedSum) -> Array:
    requantizer = form.requantizer
    zero_points = (*form.zero_points, requantizer.zero_point)
    multipliers = (*form.multipliers, requantizer.multiplier)
    stages = [
        [zero_point - held_offset(tensor), *map(int, multiplier_parts(multiplier))]
        for tensor, zero_point, multiplier in zip((*op.inputs, op.output), zero_points, multipliers)
    ]
    return np.append(stages, np.subtract(astuple(requantizer.clamp), requantizer.zero_point)).astype(np.int32)


@dataclass(frozen=True)
class Plane(Formula):
    """(x * a + y * b + c) >> shift, with factors of 29 bits that are multiplied in two parts.

    Constants: the upper parts of a and b, their lower parts, the least and the greatest result, all as int16; then c
    and the shift that remains after the lower parts' own, as int32.
    """

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        factors = constants.cast(INT16)
        depth = simd.dot_depth(constants.code.target, INT16)
        low, high = (factors + 4).load(), (factors + 5).load()
        offset, shift = ((constants.cast(INT32) + at).load() for at in (3, 4))

        def compute(*operands: Expr) -> Expr:
            lanes = operands[0].lanes // 2
            if lanes > constants.code.target.lanes:  # a chain has made the loop wider than a bundle
                return concatenated([compute(*half) for half in zip(*map(simd.halves, operands))])
            groups = {at: simd.lanewise_operands(operands[at : at + depth]) for at in range(0, 2, depth)}

            def plus_products(total: Expr, half: int, part: int) -> Expr:
                for at, group in groups.items():
                    total = simd.dot(total, group[half], simd.broadcast_operand(factors + 2 * part + at, lanes))
                return total

            lower = [plus_products(offset.splat(lanes), half, 1) >> _LOW_BITS for half in range(2)]
            whole = [plus_products(lower[half], half, 0) >> shift for half in range(2)]
            return simd.narrowed(whole).at_least(low).at_most(high)

        return compute


def _fitted_plane(op: Op, form: QuantizedSum, sign: int) -> Array | None:
    """The constants of a `Plane` that gives the reference's result for every pair of 8-bit codes, if there is one."""
    least, greatest = op.input(0).dtype.bounds
    codes = np.arange(least, greatest + 1)
    requantizer = form.requantizer
    slopes = np.array([1, sign]) * [float(x.scale) for x in op.inputs] / float(op.output.scale)
    shift = min(28 - int(np.frexp(np.abs(slopes).max())[1]), 30)
    if shift < _LOW_BITS:
        return None
    factors = np.rint(np.ldexp(slopes, shift)).astype(np.int64)
    wanted = requantizer(np.add.outer(form.rescaled(0, codes), sign * form.rescaled(1, codes))).astype(np.int64)
    plane = np.add.outer(*((codes - zero) * factor for zero, factor in zip(form.zero_points, factors)))
    # Each result that is not clamped from below asks for an offset of at least this, and likewise from above.
    needed = ((wanted - requantizer.zero_point) << shift) - plane
    clamp = requantizer.clamp
    offset = needed.max(where=wanted > clamp.low, initial=0)
    if offset >= needed.min(where=wanted < clamp.high, initial=0) + (1 << shift):
        return None
    return _plane(factors, offset, shift, clamp, requantizer.zero_point)


def _narrow_plane(form: NarrowSum) -> Array:
    widening = max(_LOW_BITS - form.shift, 0)
    shift = form.shift + widening
    return _plane(np.array(form.factors) << widening, 1 << shift - 1, shift, form.clamp, form.output.zero_point)


def _plane(factors: Array, offset: int, shift: int, clamp: Clamp, zero_point: int) -> Array:
    bounds = [clamp.low - zero_point, clamp.high - zero_point]
    narrow = np.array([*(factors >> _LOW_BITS), *(factors % (1 << _LOW_BITS)), *bounds], np.int16)
    return np.append(narrow.view(np.int32), np.array([offset, shift - _LOW_BITS], np.int32))


@lowering("ADD", "SUB")
def quantized_sum(op: Op) -> Lowered | None:
    held_alike = all(can_hold(x) and held_type(x) == INT16 for x in (*op.inputs, op.output))
    if not held_alike or not runs_on_codes(*scaled_pair(op), op.output):
        return None
    form = NarrowSum.of(op) if op.rounding is Rounding.NARROW else QuantizedSum.of(op)
    subtract = op.node.op == "SUB"

    def build(program: Program) -> None:
        operands = list(map(program.reread, op.inputs))
        result = program.result(op.output)
        if isinstance(form, NarrowSum):
            program.map(Plane(), operands, result, _narrow_plane(form))
        elif is_byte_coded(op.output) and (plane := _fitted_plane(op, form, -1 if subtract else 1)) is not None:
            program.map(Plane(), operands, result, plane)
        elif len(forms := sum_forms(op)) == 1:
            program.map(StepByStep(subtract, form.left_shift), operands, result, _stages(op, form))
        else:
            ways = [program.temporary(INT16, op.output.shape) for _ in forms]
            for part, way in zip(map(QuantizedSum.of, forms), ways):
                program.map(StepByStep(subtract, part.left_shift), operands, way, _stages(op, part))
            mask = View.of_constant(vector_mask(op).astype(np.int8))
            program.map(Function("SELECT"), [mask, *ways], result)

    return Lowered(build)
