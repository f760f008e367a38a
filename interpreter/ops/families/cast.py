"""Operators that give numbers another type: CAST, BITCAST and BUCKETIZE."""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import BOOL, I32, I64, QUANTIZED, Trait, operator
from interpreter.ops.numerics.elementwise import FLOATS, operands
from interpreter.ops.numerics.minifloat import FLOAT8_VALUES, nearest_bfloat16
from interpreter.ops.numerics.tables import look_up

_NATIVE = (*FLOATS, *QUANTIZED, I32, I64, DType.UINT16, DType.UINT32, DType.UINT64, DType.COMPLEX64, DType.COMPLEX128)
_NARROW = (DType.INT2, DType.INT4, DType.UINT4)
_TARGETS = (*_NATIVE, *_NARROW, DType.BFLOAT16, BOOL)


@operator(
    "CAST",
    dtypes=(*_TARGETS, *FLOAT8_VALUES),
    note="converts codes, not the numbers that they stand for",
    traits=Trait.UNARY,
)
def cast(op: Op) -> Execute:
    (x,) = operands(op, 1)
    target = op.output.dtype
    require_supported(target in _TARGETS, f"a cast to {target}")
    op.returns(x.shape, dtype=target)

    def convert(rows: Array) -> Array:
        if x.dtype in FLOAT8_VALUES:
            rows = look_up(FLOAT8_VALUES[x.dtype], rows)
        if rows.dtype.kind == "c" and target.numpy.kind != "c":
            rows = rows.real
        if rows.dtype.kind == "f" and target.is_integer:
            return _truncated(rows, target)
        if target in _NARROW:
            rows = np.clip(rows, *target.bounds)
        converted = rows.astype(target.numpy, copy=False)
        return nearest_bfloat16(converted) if target is DType.BFLOAT16 else converted

    return convert


def _truncated(x: Array, target: DType) -> Array:
    """Toward zero. C leaves it open what is out of range; here that saturates, and NaN gives 0, on every CPU."""
    least, greatest = target.bounds
    wide = np.nan_to_num(x.astype(np.float64, copy=False))
    return np.where(wide >= greatest, target.numpy.type(greatest), np.maximum(wide, least).astype(target.numpy))


@operator("BITCAST", dtypes=_NATIVE)
def bitcast(op: Op) -> Execute:
    (x,) = operands(op, 1)
    target = op.output.dtype
    require_supported(target in _NATIVE, f"a bitcast to {target}")
    width = x.dtype.numpy.itemsize
    new_width = target.numpy.itemsize
    if new_width > width:
        require(x.shape[-1:] == (new_width // width,), f"its last axis must hold {new_width // width} elements")
    shape = x.shape if new_width == width else x.shape[:-1] if new_width > width else (*x.shape, width // new_width)
    op.returns(shape, dtype=target)
    return lambda rows: np.ascontiguousarray(rows).reshape(-1).view(target.numpy).reshape(len(rows), *shape)


@operator("BUCKETIZE", dtypes=(*FLOATS, I32, I64))
def bucketize(op: Op) -> Execute:
    (x,) = operands(op, 1)
    boundaries = np.array(op.options["boundaries"] or (), np.float32)
    require((boundaries[:-1] <= boundaries[1:]).all(), "its boundaries are not sorted")
    op.returns(x.shape, dtype=I32)
    compared_as = np.float64 if x.dtype is DType.FLOAT64 else np.float32
    return lambda rows: np.searchsorted(boundaries, rows.astype(compared_as, copy=False), "right").astype(np.int32)
