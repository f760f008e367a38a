"""Comparisons, operators on truth values and bits, and the choice between two operands."""

import math

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import broadcast_shape
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.registry import BOOL, I16, I32, I64, QUANTIZED, Trait, operator
from interpreter.ops.numerics.elementwise import (
    FLOATS,
    broadcasting,
    centered,
    common_shape,
    in_float_unless_alike,
    operands,
    runs_on_codes,
)
from interpreter.ops.numerics.fixedpoint import Multiplier
from interpreter.ops.numerics.tables import Binary, Unary, tabulated

_INTEGERS = (*QUANTIZED, I32, I64, DType.UINT16, DType.UINT32, DType.UINT64)
_ORDERED = (*FLOATS, DType.BFLOAT16, *_INTEGERS, BOOL)
_EQUALITIES = {"EQUAL": np.equal, "NOT_EQUAL": np.not_equal}
_ORDERINGS = {"LESS": np.less, "LESS_EQUAL": np.less_equal, "GREATER": np.greater, "GREATER_EQUAL": np.greater_equal}


def _comparable(x: Tensor) -> Unary:
    """The reference compares real values rounded to 1/256, however fine the scales are."""
    multiplier = Multiplier.of(x.scale)
    return tabulated(lambda codes: multiplier.round_twice(centered(x, codes) << 8).astype(np.int32), x.dtype)


@operator(*_EQUALITIES, dtypes=(*_ORDERED, DType.STRING), traits=Trait.BINARY)
@operator(*_ORDERINGS, dtypes=_ORDERED, traits=Trait.BINARY | Trait.RESCALES)
def comparison(op: Op) -> Execute:
    a, b = operands(op, 2)
    quantized = runs_on_codes(a, b)
    if quantized and a.dtype is I16 and op.node.op in _ORDERINGS:
        in_float_unless_alike(a, b)  # the reference orders int16 codes as they are, whatever their scales
        quantized = False
    op.returns(shape := common_shape(a, b), dtype=BOOL)
    compare = (_EQUALITIES | _ORDERINGS)[op.node.op]
    if not quantized:
        return broadcasting(compare, shape)
    left, right = _comparable(a), _comparable(b)
    return broadcasting(lambda x, y: compare(left(x), right(y)), shape)


def _right_shift(x: Array, count: Array) -> Array:
    return np.asarray(x >> np.clip(count, 0, 8 * x.itemsize - 1))


_ON_BITS: dict[str, Binary] = {
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "BITWISE_XOR": np.bitwise_xor,
    "RIGHT_SHIFT": _right_shift,
}


@operator("LOGICAL_AND", "LOGICAL_OR", dtypes=(BOOL,), traits=Trait.BINARY)
@operator("BITWISE_XOR", "RIGHT_SHIFT", dtypes=_INTEGERS)
def on_bits(op: Op) -> Execute:
    op.returns(shape := common_shape(*operands(op, 2)))
    return broadcasting(_ON_BITS[op.node.op], shape)


@operator("SELECT", "SELECT_V2", dtypes=(*_ORDERED, DType.COMPLEX64), typed_by=1, traits=Trait.PICKS)
def select(op: Op) -> Execute:
    condition, x, y = operands(op, 3)
    require(condition.dtype is BOOL, f"its condition is {condition.dtype}, not bool")
    # TensorFlow's converter leaves SELECT int16 operands of unlike scales, whose codes LiteRT copies as they are.
    if op.node.op == "SELECT_V2" or len({x.dtype, y.dtype, op.output.dtype}) > 1:
        in_float_unless_alike(x, y, op.output)
    shape = common_shape(x, y)
    mask = condition.shape
    if condition.size == math.prod(shape) == op.declared[0].size == 1 and -1 not in op.declared[0].signature:
        # The reference keeps the stored rank where there is just one element, and converters rely on it.
        op.returns(stored := op.declared[0].shape)
        return lambda *arrays: np.where(*[rows.reshape(len(rows), *stored) for rows in arrays])
    if op.node.op == "SELECT":
        require(x.shape == y.shape, "the operands that it chooses from differ in shape")
        require(mask in (shape, shape[:1], ()), f"a condition of {list(mask)} does not fit inputs of {list(shape)}")
        mask += (1,) * (len(shape) - len(mask))
    op.returns(shape := broadcast_shape(mask, shape))
    choose = broadcasting(np.where, shape)
    return lambda chosen, *arrays: choose(chosen.reshape(len(chosen), *mask), *arrays)
