"""Functions of one number. `unary` makes an operator of one; the activations use it too."""

import math
from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import reject_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import BOOL, F32, I8, I16, I32, I64, Trait, operator
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.elementwise import (
    BF16,
    FLOATS,
    centered,
    in_float_unless,
    operands,
    runs_on_codes,
    saturated,
    scale_ratio,
)
from interpreter.ops.numerics.fixedpoint import Multiplier
from interpreter.ops.numerics.minifloat import nearest_bfloat16
from interpreter.ops.numerics.tables import Unary, c_math, sampled, tabulated

OnCodes: TypeAlias = Callable[[Op], Unary]
"""Prepares a node's function from input codes to output codes."""


def unary(op: Op, on_numbers: Unary, on_codes: OnCodes | None = None, *, on_integers: bool = False) -> Execute:
    """Configures an elementwise function of one operand.

    Codes go through a table, and 16-bit floats are computed in float32. With `on_integers`, `on_numbers` also takes
    integers that are not quantized.
    """
    (x,) = operands(op, 1)
    quantized = runs_on_codes(x, op.output)
    in_float_unless(on_codes or not quantized)
    require(quantized or on_integers or not x.dtype.is_integer, "its input has no scale")
    op.returns(x.shape)
    if quantized and on_codes:
        return tabulated(on_codes(op), x.dtype)
    if x.dtype is DType.FLOAT16:
        return lambda rows: on_numbers(rows.astype(np.float32)).astype(np.float16)
    if x.dtype is BF16:
        return lambda rows: nearest_bfloat16(on_numbers(rows))
    return on_numbers


def rescaled(op: Op, steps: Array) -> Array:
    """Output codes for a number of the input's steps."""
    return saturated(op.output, Multiplier.of(scale_ratio(op.input(0), over=op.output)).round_twice(steps))


def _abs_codes(op: Op) -> Unary:
    return lambda codes: rescaled(op, np.abs(centered(op.input(0), codes)))


def _neg_codes(op: Op) -> Unary:
    return lambda codes: rescaled(op, -centered(op.input(0), codes))


def _exp_codes(op: Op) -> Unary:
    return sampled(op, c_math("exp"))


def _log_codes(op: Op) -> Unary:
    lowest = (op.output.dtype.bounds[0] - op.output.zero_point) * op.output.scale
    return sampled(op, lambda x: np.where(x > 0, c_math("log")(x), lowest))


def _register(name: str, dtypes: Collection[DType], on_numbers: Unary, on_codes: OnCodes | None = None) -> None:
    traits = Trait.UNARY | Trait.PARTIAL_ON_CODES if name == "LOG" else Trait.UNARY
    traits |= Trait.RESCALES if on_codes else Trait.NONE
    operator(name, dtypes=dtypes, traits=traits)(lambda op: unary(op, on_numbers, on_codes, on_integers=I32 in dtypes))


_register("ABS", (*FLOATS, I8, I16, I32, I64), np.abs, _abs_codes)
_register("NEG", (*FLOATS, BF16, I8, I16, I32, I64), np.negative, _neg_codes)
_register("SIGN", (*FLOATS, I32, I64), np.sign)
_register("SQUARE", (*FLOATS, I32, I64), np.square)
_register("EXP", (*FLOATS, I8, I16), np.exp, _exp_codes)
_register("LOG", (*FLOATS, I8, I16), np.log, _log_codes)
_register("SIN", FLOATS, np.sin)
_register("COS", FLOATS, np.cos)
_register("FLOOR", (*FLOATS, BF16), np.floor)
_register("CEIL", FLOATS, np.ceil)
_register("ROUND", (*FLOATS, BF16), np.rint)
_register("LOGICAL_NOT", (BOOL,), np.logical_not)


def _sqrt_codes(op: Op) -> Unary:
    """The reference truncates here, where every other operator rounds."""
    x = op.input(0)
    output = op.output
    return lambda codes: saturated(output, np.trunc(np.sqrt(np.maximum(x.real(codes), 0)) / output.scale))


def _rsqrt_codes(op: Op) -> Unary:
    x = op.input(0)
    output = op.output
    greatest = output.dtype.bounds[1]
    if x.dtype is I16 and op.rounding is not Rounding.SERIES:
        return sampled(op, lambda real: np.where(real > 0, 1 / np.sqrt(real), greatest * output.scale))
    fraction_bits = 20
    to_output = Multiplier.of(1 / (math.sqrt(x.scale) * float(output.scale)))

    def on_codes(codes: Array) -> Array:
        steps = centered(x, codes)
        root = fixedmath.inverse_sqrt(np.maximum(steps, 0))
        fixed = Multiplier(root.mantissa, root.exponent + fraction_bits).round_twice(np.ones_like(steps))
        result = Multiplier(to_output.mantissa, np.maximum(to_output.exponent - fraction_bits, -31)).round_twice(fixed)
        return saturated(output, np.where(steps > 0, result, greatest - output.zero_point))

    return on_codes


@operator("SQRT", "RSQRT", dtypes=(*FLOATS, I8, I16), traits=Trait.UNARY | Trait.PARTIAL_ON_CODES | Trait.RESCALES)
def root(op: Op) -> Execute:
    if op.node.op == "SQRT":
        execute = unary(op, np.sqrt, _sqrt_codes)
    else:
        execute = unary(op, lambda x: 1 / np.sqrt(x), _rsqrt_codes)
    x = op.input(0)
    if not x.is_quantized or x.zero_point == x.dtype.bounds[0]:
        return execute

    def checked(codes: Array) -> Array:
        reject_rows(codes < x.zero_point, "a negative number has no square root")
        return np.asarray(execute(codes))

    return checked


@operator("ZEROS_LIKE", dtypes=(*FLOATS, BOOL, I8, DType.UINT8, I16, I32, I64), shape_only=True)
def zeros_like(op: Op) -> Execute:
    (x,) = operands(op, 1)
    op.returns(x.shape)
    zero = op.output.zero_point if op.output.is_quantized else 0
    zeros = np.broadcast_to(np.array(zero, x.dtype.numpy), (1, *x.shape))
    return lambda _: zeros


_COMPLEX_PARTS: dict[str, Unary] = {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}


@operator(*_COMPLEX_PARTS, dtypes=(DType.COMPLEX64, DType.COMPLEX128))
def complex_part(op: Op) -> Execute:
    (x,) = operands(op, 1)
    op.returns(x.shape, dtype=F32 if x.dtype is DType.COMPLEX64 else DType.FLOAT64)
    return _COMPLEX_PARTS[op.node.op]
