"""Pools, means, sums and softmax."""

import math

import cupy
import numpy as np

from interpreter.backends.cuda.generation import Constants, clamp_constants, generate, window_constants
from interpreter.backends.cuda.lowering import DeviceArray, Lowered, lowering
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, QUANTIZED, U8
from interpreter.ops.families.pooling import PoolingLayer
from interpreter.ops.families.reduction import FloatTotal, Reduction, total_form
from interpreter.ops.families.softmax import SUM_INTEGER_BITS, Exponentials, float_exponentials
from interpreter.ops.numerics.elementwise import runs_on_codes
from interpreter.ops.numerics.epilogue import Clamp

_MAX_TERMS = 1 << 15
"""So many 16-bit codes, less their zero points, can be added in 32 bits."""
_CONSTANTS_OF_A_TOTAL = (
    *("ROUNDS_IN_FLOAT32", "HALVES_TO_EVEN", "FACTOR", "ADDEND"),
    *("BEFORE", "MANTISSA", "EXPONENT", "NUDGE", "AFTER", "LOW", "HIGH"),
)


def _thread_each(op: Op, templates: list[str], constants: Constants, per_row: int, *tables: DeviceArray) -> Lowered:
    launch = generate(templates, {"In": op.input(0).dtype, "Out": op.output.dtype, **constants}, op.output.shape)
    return Lowered(lambda x, *_: launch(len(x) * per_row, len(x) * per_row, x, *tables), packed=(1,))


@lowering("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pooling(op: Op) -> Lowered | None:
    pool = PoolingLayer.of(op)
    dtype = op.input(0).dtype
    if math.prod(pool.window.kernel) > _MAX_TERMS:
        return None
    lowest = float(np.finfo(np.float32).min) if dtype is F32 else dtype.bounds[0]
    constants = {"CHANNELS": pool.shape[3], "AVERAGES": op.node.op == "AVERAGE_POOL_2D", "LOWEST": lowest}
    geometry = {**window_constants(pool.window), **clamp_constants(pool.clamp, dtype)}
    return _thread_each(op, ["window.cuh", "pool.cu"], {**constants, **geometry}, op.output.size)


@lowering("MEAN", "SUM")
def total(op: Op) -> Lowered | None:
    x = op.input(0)
    reduction = Reduction.of(op)
    axes = reduction.axes
    count = reduction.count
    if not axes or axes[-1] - axes[0] >= len(axes) or infer(op).simulated:
        return None
    constants: dict[str, int | float] = {"COUNT": count, "INNER": math.prod(x.shape[axes[-1] + 1 :])}
    constants |= dict.fromkeys(_CONSTANTS_OF_A_TOTAL, 0) | {"DIVISOR": count if op.node.op == "MEAN" else 1}
    if x.dtype is not F32:
        fits = count * (abs(x.zero_point) + _MAX_TERMS) < 1 << 31 if x.is_quantized else False
        if not (fits and x.dtype in QUANTIZED and runs_on_codes(x, op.output)):
            return None
        form = total_form(op, count)
        clamp = Clamp.of(op)
        constants |= {"DIVISOR": int(form.divisor), "AFTER": form.after, "LOW": clamp.low, "HIGH": clamp.high}
        if isinstance(form, FloatTotal):
            constants |= {"ROUNDS_IN_FLOAT32": True, "HALVES_TO_EVEN": form.halves_to_even}
            constants |= {"FACTOR": float(form.factor), "ADDEND": float(form.addend)}
        else:
            constants |= {"MANTISSA": int(form.multiplier.mantissa), "EXPONENT": int(form.multiplier.exponent)}
            constants |= {"BEFORE": form.before, "NUDGE": form.divisor_nudge}
    return _thread_each(op, ["total.cu"], constants, op.output.size)


@lowering("SOFTMAX")
def softmax(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    if x.dtype is output.dtype is F32:
        beta = op.options["beta"]

        def on_floats(rows: DeviceArray) -> DeviceArray:
            exponentials = cupy.exp((rows - rows.max(axis=-1, keepdims=True)) * beta)
            return exponentials / exponentials.sum(axis=-1, keepdims=True)

        return Lowered(on_floats)
    if x.dtype not in (I8, U8) or infer(op).simulated:
        return None
    constants = {"LENGTH": x.shape[-1], "OUT_ZERO": output.zero_point, "HIGH": output.dtype.bounds[1]}
    if op.rounding is Rounding.FLOAT32_AWAY:
        table = cupy.asarray(float_exponentials(op))
        with_scale = {**constants, "OUT_SCALE": float(output.scale)}
        return _thread_each(op, ["float_softmax.cu"], with_scale, x.size // x.shape[-1], table)
    tables = Exponentials.of(op)
    constants |= {"SUM_INTEGER_BITS": SUM_INTEGER_BITS}
    constants |= {"FORTY_EIGHT_SEVENTEENTHS": round(48 / 17 * 2**29), "THIRTY_TWO_SEVENTEENTHS": round(32 / 17 * 2**29)}
    on_device = (cupy.asarray(table.astype(np.int32)) for table in (tables.values, tables.terms))
    return _thread_each(op, ["softmax.cu"], constants, x.size // x.shape[-1], *on_device)
