"""AVERAGE_POOL_2D and MAX_POOL_2D."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.convolution import patches_of
from interpreter.backends.native.kernels.epilogue import clamped
from interpreter.backends.native.kernels.folding import Greatest, Sum, fold
from interpreter.backends.native.kernels.padding import surround
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Border, View, held_alike, held_offset, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT16, INT32, INT64
from interpreter.ops.contract.context import Op
from interpreter.ops.families.padding import Padding
from interpreter.ops.families.pooling import PoolingLayer
from interpreter.ops.numerics.epilogue import Clamp


@dataclass(frozen=True)
class FloatAverage(Formula):
    clamp: Clamp

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda total, count: clamped(total / count, self.clamp)


@dataclass(frozen=True)
class AverageCode(Formula):
    """Halves go away from the code 0. Constants, as int32: the held offset, the least and the greatest code."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        offset, low, high = constants.scalars(INT32, 3)

        def compute(total: Expr, count: Expr) -> Expr:
            codes = total.to(FLOAT64) + count * offset.to(FLOAT64)
            average = (codes + (count * 0.5).intrinsic("copysign", codes)) / count
            return (average.to(INT32).at_least(low).at_most(high) - offset).to(INT16)

        return compute


@dataclass(frozen=True)
class Bounded(Formula):
    """Constants: the least and the greatest result, in the operand's type."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(x: Expr) -> Expr:
            low, high = constants.scalars(x.type.times(0), 2)
            return x.at_least(low).at_most(high)

        return compute


def _is_poolable(op: Op) -> bool:
    return held_alike(op.input(0), op.output) and held_type(op.output) in (FLOAT32, INT16)


def _cells(padded: View, pool: PoolingLayer) -> View:
    """[image, y, x, channel, window's y, window's x]"""
    return patches_of(padded, pool.window).transposed(0, 1, 2, 5, 3, 4)


@lowering("AVERAGE_POOL_2D")
def average_pool(op: Op) -> Lowered | None:
    if not _is_poolable(op):
        return None
    x = op.input(0)
    pool = PoolingLayer.of(op)
    border = Border(*pool.window.before, *pool.window.after)
    counts = pool.counts()[..., None]
    counts = counts[:1, :1] if (counts == counts[0, 0]).all() else counts

    def build(program: Program) -> None:
        total = FLOAT32 if held_type(x) == FLOAT32 else INT32 if counts.max() < 1 << 15 else INT64
        totals = program.temporary(total, pool.shape)
        fold(program, Sum(total), _cells(program.image(x, border).with_border(border), pool), totals)
        operands = totals, View.of_constant(counts.astype(np.float32 if total.is_float else np.float64))
        if total.is_float:
            program.map(FloatAverage(pool.clamp), operands, program.result(op.output))
        else:
            constants = np.array([held_offset(x), pool.clamp.low, pool.clamp.high], np.int32)
            program.map(AverageCode(), operands, program.result(op.output), constants)

    return Lowered(build, {x: border})


@lowering("MAX_POOL_2D")
def max_pool(op: Op) -> Lowered | None:
    if not _is_poolable(op):
        return None
    x = op.input(0)
    pool = PoolingLayer.of(op)
    element = held_type(op.output)
    padding = Padding((0, *pool.window.before, 0), (0, *pool.window.after, 0))
    bounds = (np.array([pool.clamp.low, pool.clamp.high]) - held_offset(x)).astype(element.numpy)
    lowest = np.finfo(np.float32).min if element.is_float else np.int16(np.iinfo(np.int16).min)
    greatest = Greatest(element, lowest.item())

    def build(program: Program) -> None:
        padded = program.image(x)
        if any(padding.before + padding.after):
            images = padded
            padded = program.temporary(element, padding.around(x.shape))
            surround(program, images, padding, np.array(lowest), padded)
        if pool.clamp == Clamp.of(op, "NONE"):
            fold(program, greatest, _cells(padded, pool), program.result(op.output))
        else:
            fold(program, greatest, _cells(padded, pool), peaks := program.temporary(element, pool.shape))
            program.map(Bounded(), [peaks], program.result(op.output), bounds)

    return Lowered(build)
