"""Which layers LiteRT's default kernels compute otherwise than its reference, for the weight mode `xnnpack`.

All of them have float32 activations and constant integer weights. What the XNNPACK delegate declines goes to LiteRT's
own kernels, and so keeps the arithmetic of the mode `dynamic-range`.
"""

import numpy as np

from interpreter.ir.types import Array, DType, Quantization
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import F32, I8
from interpreter.ops.numerics.epilogue import CURVES

_BLOCK_MULTIPLE = 32
_PACKED_IN_A_BYTE = {I8: 1, DType.INT4: 2, DType.INT2: 4}


def rounds_for_blocks(op: Op) -> bool:
    """Whether it is a dense layer whose blockwise weights meet quantized activations, on XNNPACK or not."""
    if op.node.op != "FULLY_CONNECTED" or not _is_plain(op) or op.input(1).dtype is not DType.INT4:
        return False
    blocks = op.input(1).quantization
    if blocks is None or not blocks.block_size or blocks.block_shape or blocks.zero_point.any():
        return False
    with np.errstate(over="ignore"):  # those kernels take any scales for float16
        return blocks.stored_scale.dtype == np.float16 or np.array_equal(blocks.scale.astype(np.float16), blocks.scale)


def is_delegated(op: Op) -> bool:
    """Whether XNNPACK takes a product, and quantizes its activations."""
    name = op.node.op
    weights = op.input(1)
    bias = op.optional(3 if name == "TRANSPOSE_CONV" else 2)
    if not _is_plain(op) or (scales := weights.quantization) is None or (bias and not bias.is_constant):
        return False
    if scales.block_size:
        return rounds_for_blocks(op) and scales.block_size % _BLOCK_MULTIPLE == 0
    if name == "FULLY_CONNECTED":
        one_scale_for_two_bits = weights.dtype is DType.INT2 and scales.scale.size != weights.shape[0]
        packed = _PACKED_IN_A_BYTE.get(weights.dtype)
        return packed is not None and weights.shape[1] % packed == 0 and not one_scale_for_two_bits
    if name == "DEPTHWISE_CONV_2D" or (name != "BATCH_MATMUL" and scales.axis):
        return False
    if not scales.per_tensor and scales.zero_point.any():
        return False
    return weights.dtype is I8 and has_normal_scales(scales)


def is_pointwise(op: Op) -> bool:
    """Whether XNNPACK takes a convolution for a dense layer, in which each pixel has a range of its own."""
    if op.node.op != "CONV_2D":
        return False
    channels, height, width, depth = op.input(1).shape
    one_pixel = height == width == op.options["stride_h"] == op.options["stride_w"] == 1
    return one_pixel and depth == op.input(0).shape[-1] and channels + depth > 2


def has_normal_scales(quantization: Quantization) -> bool:
    scales = quantization.stored_scale
    return bool(float(scales.min()) >= 2.0**-126 and np.isfinite(scales.max()))


def in_bfloat16(scales: Array) -> Array:
    """XNNPACK keeps only 8 bits of each block's scale. Halves go to even."""
    bits = scales.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def _is_plain(op: Op) -> bool:
    x = op.optional(2 if op.node.op == "TRANSPOSE_CONV" else 0)
    weights = op.optional(1)
    stored = op.node.inputs[1:2]
    if op.weight_mode != "xnnpack" or x is None or x.dtype is not F32 or weights is None or not weights.is_constant:
        return False
    in_order = op.options.get("weights_format", "DEFAULT") == "DEFAULT" and not any(w and w.sparsity for w in stored)
    return in_order and op.options.get("fused_activation_function") not in CURVES and not op.options.get("quant_spec")
