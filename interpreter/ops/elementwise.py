"""What the arithmetic operators share: broadcasting, and the choice between plain numbers, codes and float."""

from collections.abc import Callable

import numpy as np

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.batching import broadcast_shape, with_rank
from interpreter.ops.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.registry import F32, I16, I32, I64, QUANTIZED

F16, F64 = DType.FLOAT16, DType.FLOAT64
FLOATS = (F32, F16, F64)


def operands(op: Op, count: int) -> list[Tensor]:
    require(len(op.operands) == count, f"it has {len(op.operands)} inputs, not {count}")
    return op.inputs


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
    """For operators that pick among their operands' codes, which is sound only if all mean the same by a code."""
    if any(map(holds_codes, tensors)):
        first = tensors[0]
        in_float_unless(all(t.dtype is first.dtype and t.quantization == first.quantization for t in tensors))
        in_float_unless(first.quantization is not None and first.quantization.per_tensor)


def centered(tensor: Tensor, codes: Array) -> Array:
    """Codes less their one zero point, as int64."""
    return np.asarray(np.subtract(codes, tensor.zero_point, dtype=np.int64))


def saturated(output: Tensor, steps: Array) -> Array:
    """The codes that lie `steps` from the output's zero point, or the nearest that it has."""
    return np.asarray(np.clip(steps + output.zero_point, *output.dtype.bounds)).astype(output.dtype.numpy)
