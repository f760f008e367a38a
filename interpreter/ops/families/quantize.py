"""Conversions between real numbers and codes."""

from dataclasses import replace

import numpy as np

from interpreter.ir.types import Array, DType, Shape, round_half_away
from interpreter.ops.contract.batching import normal_axis
from interpreter.ops.contract.context import Execute, Op, Tensor, require, require_supported
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import F32, I32, I64, QUANTIZED, Trait, operator
from interpreter.ops.numerics.elementwise import FLOATS, centered, gain_of, narrowly_scaled, operands, saturated
from interpreter.ops.numerics.fixedpoint import Multiplier
from interpreter.ops.numerics.minifloat import FLOAT8_VALUES, MICROSCALED, microscaled
from interpreter.ops.numerics.tables import Unary, look_up, tabulated

_PACKED = (DType.INT2, DType.INT4, DType.UINT4, DType.GGML_Q4_0, DType.GGML_Q4_1, DType.GGML_Q8_0, DType.GGML_Q8_1)


def _require_fitting_scales(tensor: Tensor, shape: Shape) -> None:
    quantization = tensor.quantization
    require(quantization, f"{tensor.name!r} has no scale")
    if quantization and quantization.block_size:
        require(quantization.fits(shape), "its blocks do not fit its shape")
    elif quantization and not quantization.per_tensor:
        channels = shape[normal_axis(quantization.axis, len(shape))]
        require(channels == quantization.scale.size, f"it has {quantization.scale.size} scales for {channels} channels")


@operator("QUANTIZE", dtypes=(*FLOATS, *QUANTIZED, I32), traits=Trait.UNARY)
def quantize(op: Op) -> Execute:
    (x,) = operands(op, 1)
    output = op.output
    if output.dtype in MICROSCALED:
        return _quantize_microscaled(op)
    _require_fitting_scales(output, x.shape)
    if x.dtype.is_integer:
        _require_fitting_scales(x, x.shape)
    op.returns(x.shape, dtype=output.dtype)
    if not op.depends_on_position:
        return _conversion(op)
    in_vectors, rest = (_conversion(part) for part in vector_and_scalar_forms(op))
    is_in_vector = vector_mask(op)
    return lambda rows: np.where(is_in_vector, in_vectors(rows), rest(rows))


def vector_and_scalar_forms(op: Op) -> tuple[Op, Op]:
    """The two forms of a node that `depends_on_position`: one for its first elements, and one for its last few."""
    return replace(op, numerics=replace(op.numerics, lanes=1)), replace(op, numerics=Numerics())


def vector_mask(op: Op) -> Array:
    """True for the elements that the first of those forms gives."""
    x = op.input(0)
    return (np.arange(x.size) < op.numerics.in_vectors(x.size)).reshape(x.shape)


def _conversion(op: Op) -> Unary:
    x = op.input(0)
    output = op.output
    source = x.quantization
    target = output.quantization
    assert target is not None
    if op.rounding is Rounding.FLOAT32:
        return lambda rows: saturated(output, np.nan_to_num(np.rint(rows * (1 / output.scale)), nan=-output.zero_point))
    if source is None or not (source.per_tensor and target.per_tensor):
        return lambda rows: target.quantize(x.real(rows), x.rank, output.dtype)
    if x.scale == output.scale and _differ_by_sign_bit(x, output):
        return lambda codes: (codes.view(np.uint8) ^ 0x80).view(output.dtype.numpy)
    gain = gain_of(op, x)
    multiplier = Multiplier.of(gain, halves_up=op.rounding is Rounding.TWICE_UP)

    def requantize(codes: Array) -> Array:
        steps = centered(x, codes)
        is_narrow = op.rounding is Rounding.NARROW
        return saturated(output, narrowly_scaled(steps, gain) if is_narrow else multiplier.round_twice(steps))

    return requantize if x.dtype is I32 else tabulated(requantize, x.dtype)


def _differ_by_sign_bit(x: Tensor, output: Tensor) -> bool:
    shift = output.dtype.bounds[0] - x.dtype.bounds[0]
    return {x.dtype, output.dtype} == {DType.INT8, DType.UINT8} and output.zero_point - x.zero_point == shift


def _quantize_microscaled(op: Op) -> Execute:
    x = op.input(0)
    dtype = op.output.dtype
    stored = op.declared[0].quantization
    axis = normal_axis(stored.axis if stored else -1, x.rank)
    op.returns(x.shape, dtype=dtype)
    return lambda rows: microscaled(x.real(rows), dtype, axis + 1)


@operator(
    "DEQUANTIZE",
    dtypes=(*FLOATS, DType.BFLOAT16, *FLOAT8_VALUES, *MICROSCALED, *QUANTIZED, I32, I64, *_PACKED),
    traits=Trait.UNARY,
)
def dequantize(op: Op) -> Execute:
    (x,) = operands(op, 1)
    if x.dtype.is_integer:
        _require_fitting_scales(x, x.shape)
    op.returns(x.shape, dtype=F32)
    if x.dtype in FLOAT8_VALUES:
        return lambda codes: look_up(FLOAT8_VALUES[x.dtype], codes)
    return x.real


@operator("FAKE_QUANT", dtypes=(F32,))
def fake_quant(op: Op) -> Execute:
    (x,) = operands(op, 1)
    bits = op.options["num_bits"]
    low, high = np.float32(op.options["min"]), np.float32(op.options["max"])
    require(low < high, "its min must be below its max")
    require_supported(1 <= bits <= 16, f"{bits} bits")
    op.returns(x.shape)
    first, last = np.float32(op.options["narrow_range"]), np.float32(2**bits - 1)
    scale = (high - low) / (last - first)
    zero_point = np.float32(round_half_away(np.clip(first - low / scale, first, last))[()])
    low, high = (first - zero_point) * scale, (last - zero_point) * scale  # so that zero is on the grid
    return lambda rows: round_half_away((np.clip(rows, low, high) - low) * (1 / scale)) * scale + low
