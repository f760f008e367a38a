"""Helpers for the arithmetic operators: broadcasting, and the choice between plain numbers, codes and float."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from interpreter.ir.types import Array, DType, Quantization, Shape
from interpreter.ops.contract.batching import broadcast_shape, with_rank
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I16, I32, I64, QUANTIZED
from interpreter.ops.numerics.epilogue import Clamp

F16 = DType.FLOAT16
F64 = DType.FLOAT64
BF16 = DType.BFLOAT16
FLOATS = (F32, F16, F64)


def operands(op: Op, count: int) -> list[Tensor]:
    require(len(op.operands) == count, f"it has {len(op.operands)} inputs, not {count}")
    return op.inputs


def scaled_pair(op: Op) -> tuple[Tensor, Tensor]:
    """Returns both operands. If only one is quantized and the other has the same type, that gets scale 0, as in LiteRT.

    Converters store a tensor in that way if it only ever held zeros.
    """
    a, b = operands(op, 2)
    if a.dtype is b.dtype and holds_codes(a) != holds_codes(b):
        a, b = (x if x.is_quantized else replace(x, quantization=Quantization(0)) for x in (a, b))
    return a, b


def common_shape(*tensors: Tensor) -> Shape:
    """The broadcast shape of operands that must have one type."""
    types = " and ".join(str(tensor.dtype) for tensor in tensors)
    require(len({tensor.dtype for tensor in tensors}) == 1, f"its inputs are {types}")
    return broadcast_shape(*(tensor.shape for tensor in tensors))


def broadcasting(function: Callable[..., Array], shape: Shape) -> Execute:
    rank = len(shape)
    return lambda *arrays: function(*[with_rank(x, rank) for x in arrays])


def holds_codes(tensor: Tensor) -> bool:
    """Converters leave scales on some wide integers, which every runtime computes on as plain numbers."""
    return tensor.is_quantized and tensor.dtype not in (I32, I64)


def runs_on_codes(*tensors: Tensor) -> bool:
    """Whether these operands and results are quantized as integer kernels need, or else not at all.

    Any other mix runs in float: several types, scales for each channel, or int16 with a zero point.
    """
    if not any(map(holds_codes, tensors)):
        return False
    for tensor in tensors:
        if tensor.quantization is None or not tensor.quantization.per_tensor:
            raise NoIntegerKernel
        in_float_unless(tensor.dtype is tensors[0].dtype and tensor.dtype in QUANTIZED)
        in_float_unless(tensor.dtype is not I16 or tensor.zero_point == 0)
    return True


def in_float_unless(condition: object) -> None:
    if not condition:
        raise NoIntegerKernel


def in_float_unless_alike(*tensors: Tensor) -> None:
    """Falls back to float unless all operands have the same quantization.

    Comparing or selecting codes is only right if a code means the same value in every operand.
    """
    if meanings := {tensor.quantization for tensor in tensors if tensor.quantization and holds_codes(tensor)}:
        in_float_unless(len({tensor.dtype for tensor in tensors}) == len(meanings) == 1 and meanings.pop().per_tensor)


def has_parameters(output: Tensor, scale: float, zero_point: int, tolerance: float = 1e-6) -> bool:
    """Whether a result is quantized as a kernel assumes, with a relative `tolerance` on the scale."""
    per_tensor = output.quantization is not None and output.quantization.per_tensor
    return per_tensor and abs(float(output.scale) / scale - 1) <= tolerance and output.zero_point == zero_point


def scale_ratio(*factors: Tensor, over: Tensor) -> float:
    """The product of scales over another, in float64."""
    return math.prod(float(factor.scale) for factor in factors) / float(over.scale)


def gain_of(op: Op, *factors: Tensor) -> float:
    """The product of their scales over the result's, at the width that the node's kernel has."""
    if op.numerics.float32_scales or op.rounding in (Rounding.FLOAT32, Rounding.FLOAT32_AWAY, Rounding.NARROW):
        return float(np.prod([factor.scale for factor in factors], dtype=np.float32) / op.output.scale)
    return scale_ratio(*factors, over=op.output)


def narrowly_scaled(steps: Array, gain: float | np.float32) -> Array:
    """XNNPACK's rescaling of 8-bit codes, whose multiplier has only 8 bits of fraction."""
    return np.asarray(steps * int(np.rint(256 * np.float32(gain))) + 128 >> 8)


def arithmetic_clamp(op: Op) -> Clamp:
    """The fused activation of ADD, SUB, MUL and DIV, which also turns an infinity into the greatest finite float."""
    clamp = Clamp.of(op)
    dtype = op.output.dtype
    if dtype not in FLOATS:
        return clamp
    greatest = float(np.finfo(dtype.numpy).max)
    return Clamp(max(clamp.low, -greatest), min(clamp.high, greatest))


def centered(tensor: Tensor, codes: Array) -> Array:
    """Codes less their one zero point, as int64."""
    return np.asarray(np.subtract(codes, tensor.zero_point, dtype=np.int64))


def saturated(output: Tensor, steps: Array) -> Array:
    """The codes that lie `steps` from the output's zero point, or the nearest that it has."""
    return np.asarray(np.clip(steps + output.zero_point, *output.dtype.bounds)).astype(output.dtype.numpy)
