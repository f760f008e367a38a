"""Elementwise operators on codes, as look-up tables; and the quantizing of floats."""

import cupy
import numpy as np

from interpreter.backends.cuda.lowering import DeviceArray, Lowered, lowering
from interpreter.backends.tabulation import code_table
from interpreter.ops.contract.batching import with_rank
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, QUANTIZED, Trait, operators_with
from interpreter.ops.families.quantize import vector_and_scalar_forms, vector_mask

_LOOK_UP = cupy.ElementwiseKernel(
    "X x, raw T table", "T y", "y = table[sizeof(X) == 1 ? x & 0xFF : x & 0xFFFF]", "look_up"
)
_LOOK_UP_PAIR = cupy.ElementwiseKernel(
    "A a, B b, raw T table", "T y", "y = table[(a & 0xFF) << 8 | (b & 0xFF)]", "look_up_pair"
)
_QUANTIZE, _QUANTIZE_TO_EVEN = (
    cupy.ElementwiseKernel(
        "float32 x, float32 scale, float32 zero, float32 low, float32 high",
        "T y",
        f"y = isnan(x) ? 0 : int(fminf(fmaxf({steps} + zero, low), high))",
        name,
    )
    for name, steps in (
        ("quantize", "roundf(__fdiv_rn(x, scale))"),
        ("quantize_to_even", "rintf(__fmul_rn(x, __fdiv_rn(1.0f, scale)))"),
    )
)


@lowering(*operators_with(Trait.ELEMENTWISE, without=Trait.PARTIAL))
def by_table(op: Op) -> Lowered | None:
    if (table := code_table(op)) is None:
        return None
    on_device = cupy.asarray(table.ravel())
    rank = op.output.rank
    if table.ndim == 1:
        return Lowered(lambda x: _LOOK_UP(x, on_device))
    return Lowered(lambda a, b: _LOOK_UP_PAIR(with_rank(a, rank), with_rank(b, rank), on_device))


@lowering("QUANTIZE")
def quantize(op: Op) -> Lowered | None:
    output = op.output
    if op.depends_on_position:
        in_vectors, rest = (by_table(form) or quantize(form) for form in vector_and_scalar_forms(op))
        mask = cupy.asarray(vector_mask(op))
        if in_vectors is None or rest is None:
            return None
        return Lowered(lambda x: cupy.where(mask, in_vectors.kernel(x), rest.kernel(x)))
    if (
        op.input(0).dtype is not F32
        or output.dtype not in QUANTIZED
        or not (output.quantization and output.quantization.per_tensor)
    ):
        return None
    parameters = np.array([output.scale, output.zero_point, *output.dtype.bounds], np.float32)

    def kernel(x: DeviceArray) -> DeviceArray:
        rounded = _QUANTIZE_TO_EVEN if op.rounding is Rounding.FLOAT32 else _QUANTIZE
        return rounded(x, *parameters, cupy.empty(x.shape, output.dtype.numpy))

    return Lowered(kernel)
