"""Operators that fold axes away, and the running sum."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array, Shape, round_half_away
from interpreter.ops.contract.batching import normal_axis
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import BOOL, I8, I16, I32, I64, QUANTIZED, U8, Trait, operator
from interpreter.ops.numerics.elementwise import (
    FLOATS,
    centered,
    in_float_unless,
    in_float_unless_alike,
    operands,
    runs_on_codes,
    saturated,
    scale_ratio,
)
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.fixedpoint import Multiplier

_NUMBERS = (*FLOATS, I32, I64, *QUANTIZED)


@dataclass(frozen=True)
class Reduction:
    """The axes that a reduction folds. `count` elements go into each element of the result."""

    axes: tuple[int, ...]
    """The model's axes, ascending and each once."""
    count: int
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        x, named = operands(op, 2)
        axes = tuple(sorted({normal_axis(axis, x.rank) for axis in named.ints()})) if x.rank else ()
        if op.options["keep_dims"]:
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        else:
            shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return cls(axes, math.prod(x.shape[axis] for axis in axes), shape)

    def __call__(self, fold: np.ufunc, rows: Array, **details: Any) -> Array:
        folded = fold.reduce(np.ascontiguousarray(rows), axis=tuple(axis + 1 for axis in self.axes), **details)
        return np.asarray(folded).reshape(len(rows), *self.shape)

    def sum(self, rows: Array, dtype: npt.DTypeLike) -> Array:
        """Sums with `einsum`, which has far less overhead than `reduce` where the innermost axis is short."""
        kept = [axis for axis in range(rows.ndim) if axis - 1 not in self.axes]
        sums = np.einsum(np.ascontiguousarray(rows, dtype), range(rows.ndim), kept)
        return np.asarray(sums).reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class QuantizedTotal:
    """MEAN and SUM of codes in fixed point: round_twice(their sum - `before`) / `divisor` + `after`, clamped."""

    before: int
    multiplier: Multiplier
    after: int
    divisor: int = 1
    divisor_nudge: int = 0
    """What is added to a magnitude ahead of the division, which truncates."""

    @classmethod
    def of(cls, op: Op, count: int) -> Self:
        x = op.input(0)
        output = op.output
        if op.rounding is Rounding.TWICE and count:
            zero = x.zero_point * x.scale / output.scale
            multiplier = Multiplier.of(x.scale / (np.float32(count) * output.scale))
            return cls(0, multiplier, output.zero_point - int(zero + np.copysign(np.float32(0.5), zero)))
        multiplier = Multiplier.of(scale_ratio(x, over=output))
        if op.rounding is Rounding.THEN_DIVIDED:  # of uint8, only between equal zero points
            return cls(0, multiplier, 0, max(count, 1), count // 2 if x.dtype is I16 else 0)
        if op.node.op == "MEAN" and count:
            # The mantissa is divided by the count in integers, so it need not be normalized.
            shift = min(count.bit_length() - 1, 32, 31 + int(multiplier.exponent))
            mantissa = (int(multiplier.mantissa) << shift) // count
            multiplier = Multiplier(np.array(mantissa), np.array(int(multiplier.exponent) - shift))
        return cls(count * x.zero_point, multiplier, output.zero_point)

    def __call__(self, sums: Array) -> Array:
        scaled = self.multiplier.round_twice(sums - self.before)
        return np.asarray(np.sign(scaled) * ((np.abs(scaled) + self.divisor_nudge) // self.divisor) + self.after)


@dataclass(frozen=True)
class FloatTotal:
    """A total of codes that is rescaled in float32.

    The result is round(sum / `divisor` * `factor` + `addend`) + `after`, clamped to the codes' range.
    """

    divisor: np.float32
    factor: np.float32
    addend: np.float32
    after: int
    halves_to_even: bool

    @classmethod
    def of(cls, op: Op, count: int) -> Self:
        x = op.input(0)
        output = op.output
        gain = x.scale / output.scale
        terms = np.float32(count)
        one = np.float32(1)
        is_mean = op.node.op == "MEAN"
        if op.rounding is Rounding.FLOAT32:
            factor = gain * (1 / terms) if is_mean else gain
            return cls(one, factor, np.float32(output.zero_point) - np.float32(count * x.zero_point) * factor, 0, True)
        addend = -x.zero_point * gain
        return cls(terms if is_mean else one, gain, addend if is_mean else addend * terms, output.zero_point, False)

    def __call__(self, sums: Array) -> Array:
        real = sums.astype(np.float32) / self.divisor * self.factor + self.addend
        return np.asarray((np.rint(real) if self.halves_to_even else round_half_away(real)) + self.after)


def total_form(op: Op, count: int) -> QuantizedTotal | FloatTotal:
    in_floats = count and op.rounding in (Rounding.FLOAT32, Rounding.FLOAT32_AWAY)
    return FloatTotal.of(op, count) if in_floats else QuantizedTotal.of(op, count)


def _on_total_of_codes(op: Op) -> Execute:
    reduction = Reduction.of(op)
    dtype = op.output.dtype.numpy
    form = total_form(op, reduction.count)
    clamp = Clamp.of(op)
    op.returns(reduction.shape)
    exact_in_float32 = reduction.count << 8 * dtype.itemsize <= 1 << 24  # which numpy adds fastest
    accumulator = np.float32 if exact_in_float32 else np.float64
    return lambda codes, _: clamp(form(reduction.sum(codes, accumulator).astype(np.int64))).astype(dtype)


@operator("SUM", dtypes=(*_NUMBERS, BOOL), traits=Trait.RESCALES)
def total(op: Op) -> Execute:
    if runs_on_codes(op.input(0), op.output):
        return _on_total_of_codes(op)
    reduction = Reduction.of(op)
    op.returns(reduction.shape)
    return lambda x, _: reduction.sum(x, _accumulator(x)).astype(x.dtype, copy=False)


@operator("MEAN", dtypes=_NUMBERS, traits=Trait.RESCALES)
def mean(op: Op) -> Execute:
    if runs_on_codes(op.input(0), op.output):
        return _on_total_of_codes(op)
    reduction = Reduction.of(op)
    op.returns(reduction.shape)

    def truncated(x: Array, _: Array) -> Array:
        sums = reduction.sum(x, np.int64)
        return np.asarray(np.sign(sums) * (np.abs(sums) // max(reduction.count, 1))).astype(x.dtype)

    if op.output.dtype.is_integer:
        return truncated
    return lambda x, _: (reduction.sum(x, _accumulator(x)) / reduction.count).astype(x.dtype, copy=False)


def _accumulator(x: Array) -> np.dtype[Any]:
    return np.dtype(np.float32) if x.dtype == np.float16 else x.dtype


@operator("REDUCE_PROD", dtypes=(*FLOATS, I32, I64, I8, I16, U8, BOOL))
def product(op: Op) -> Execute:
    x = op.input(0)
    output = op.output
    reduction = Reduction.of(op)
    quantized = runs_on_codes(x, output)
    in_float_unless(not quantized or (reduction.count and x.dtype is not U8))
    op.returns(reduction.shape)
    if not quantized:
        return lambda rows, _: reduction(np.multiply, rows, dtype=rows.dtype)
    # Each factor brings an equal share of the rescaling, and is rounded: so they must be taken in turn.
    share = Multiplier.of(float(x.scale) / float(output.scale) ** (1 / reduction.count))
    axes = [axis + 1 for axis in reduction.axes]

    def on_codes(codes: Array, _: Array) -> Array:
        factors = np.moveaxis(centered(x, codes), axes, range(len(axes)))
        running, *others = factors.reshape(reduction.count, len(codes), *reduction.shape)
        for factor in others:
            running = share.round_short(running * factor)
        return saturated(output, share.round_short(running))

    return on_codes


@operator("REDUCE_MAX", "REDUCE_MIN", dtypes=(*_NUMBERS, BOOL), traits=Trait.PICKS)
@operator("REDUCE_ANY", "REDUCE_ALL", dtypes=(BOOL,))
def extreme(op: Op) -> Execute:
    x = op.input(0)
    reduction = Reduction.of(op)
    in_float_unless_alike(x, op.output)
    op.returns(reduction.shape)
    least, greatest = finite_bounds(x)
    fold, start = (np.maximum, least) if op.node.op in ("REDUCE_MAX", "REDUCE_ANY") else (np.minimum, greatest)
    return lambda rows, _: reduction(fold, rows, initial=start)


def finite_bounds(x: Tensor) -> tuple[float, float]:
    if x.dtype is BOOL:
        return False, True
    if x.dtype.is_integer:
        return x.dtype.bounds
    greatest = float(np.finfo(x.dtype.numpy).max)
    return -greatest, greatest


def _one_axis(op: Op) -> int:
    x, named = operands(op, 2)
    require(named.size == 1, f"it needs one axis, not {named.size}")
    return normal_axis(named.ints()[0], x.rank)


@operator("ARG_MAX", "ARG_MIN", dtypes=(*_NUMBERS, BOOL), traits=Trait.PICKS)
def position_of_extreme(op: Op) -> Execute:
    x = op.input(0)
    axis = _one_axis(op)
    dtype = op.output.dtype
    in_float_unless(x.quantization is None or x.quantization.per_tensor)
    require(dtype in (I32, I64), f"its result must be int32 or int64, not {dtype}")
    require(x.shape[axis], f"axis {axis} is empty")
    op.returns(x.shape[:axis] + x.shape[axis + 1 :], dtype=dtype)
    find = np.argmax if op.node.op == "ARG_MAX" else np.argmin
    return lambda rows, _: find(rows, axis=axis + 1).astype(dtype.numpy, copy=False)


@operator("CUMSUM", dtypes=(*FLOATS, I32, I64))
def cumsum(op: Op) -> Execute:
    x = op.input(0)
    axis = _one_axis(op) + 1
    in_float_unless(not runs_on_codes(x, op.output))
    op.returns(x.shape)
    step = -1 if op.options["reverse"] else 1
    skipped = int(op.options["exclusive"])

    def running_sum(rows: Array, _: Array) -> Array:
        result = np.zeros(rows.shape, rows.dtype)
        terms = np.moveaxis(rows, axis, 0)[::step]
        sums = np.moveaxis(result, axis, 0)[::step]
        np.cumsum(terms[: len(terms) - skipped], axis=0, dtype=rows.dtype, out=sums[skipped:])
        return result

    return running_sum
