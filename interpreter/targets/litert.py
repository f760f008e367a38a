"""LiteRT 2.4.1 on x86-64: as it comes, and with only its reference kernels.

As it comes, it hands every node that XNNPACK accepts to XNNPACK, and runs the others on its optimized kernels.
"""

import numpy as np

from interpreter.ir.graph import Node
from interpreter.ir.module import WeightMode
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, U8, Trait, has_trait
from interpreter.ops.numerics.epilogue import CURVES
from interpreter.ops.numerics.fixedpoint import power_of_two
from interpreter.ops.numerics.xnnpack import has_normal_scales
from interpreter.targets.base import Target, computed_operand, is_over_pixels, is_stored, rank_of
from interpreter.targets.kernel_table import data_type
from interpreter.targets.litert_faults import DEFAULT_FAULTS, REFERENCE_FAULTS
from interpreter.targets.litert_refusals import activations_of, litert_lacks, reference_lacks

_MOST_AXES = 6
_MOST_GAIN = 256
"""From a product's sum to its result. XNNPACK accepts such a node, and then fails to prepare it."""
_WEIGHTS_IN_A_BYTE = {I8: 1, DType.INT4: 2, DType.INT2: 4}
_XNNPACK_ROUNDINGS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"), Rounding.FLOAT32),
    **dict.fromkeys(("BATCH_MATMUL", "MUL", "MEAN", "SUM", "ELU", "LOGISTIC", "TANH"), Rounding.FLOAT32),
    **dict.fromkeys(("ADD", "SUB", "LEAKY_RELU", "QUANTIZE", "RESIZE_BILINEAR"), Rounding.NARROW),
    "MAX_POOL_2D": Rounding.REFERENCE,
}
"""Of the operators that it takes on 8-bit codes, those that compute anything."""
_XNNPACK_ON_FLOAT16 = {
    **dict.fromkeys(("ABS", "CEIL", "DEPTH_TO_SPACE", "DIV", "ELU", "EXP", "HARD_SWISH", "LEAKY_RELU", "LOG"), ()),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RSQRT", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB"), ()),
    **dict.fromkeys(("MEAN", "PRELU", "REDUCE_MAX", "REDUCE_MIN", "SUM"), (1,)),
    "SPLIT": (0,),
}
"""Of the operators that the reference lacks on float16, with the operands that must be stored."""
_REDUCTIONS = ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
_WITH_STORED_PARAMETERS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "MEAN", "SUM", "RESIZE_BILINEAR"),
)


class LitertReference(Target):
    name = "litert-reference"
    runtime = "LiteRT's reference"
    kernels = "LiteRT 2.4.1 BUILTIN_REF"
    faults = REFERENCE_FAULTS
    has_signatures = True

    def lacks(self, op: Op) -> str | None:
        return reference_lacks(op) or litert_lacks(op.node)


class Litert(Target):
    name = "litert"
    runtime = "LiteRT"
    kernels = "LiteRT 2.4.1 with XNNPACK, on x86-64"
    faults = DEFAULT_FAULTS
    has_signatures = True

    def lacks(self, op: Op) -> str | None:
        if has_trait(op.node, Trait.PRODUCT) and _xnnpack_takes(op) and _largest_gain(op) >= _MOST_GAIN:
            return f"a product that is scaled up by {_MOST_GAIN} or more"
        if op.node.op in _REDUCTIONS and data_type(op) is DType.BOOL:
            return f"{op.node.op} on bool"
        return (
            litert_lacks(op.node) if _has_no_need_of_the_reference(op) else reference_lacks(op) or litert_lacks(op.node)
        )

    def minds_storage(self, node: Node, position: int) -> bool:
        is_parameter = node.inputs[position] is not activations_of(node)
        return is_parameter and node.op in _WITH_STORED_PARAMETERS and node.outputs[0].type.dtype in (I8, U8)

    def weight_mode(self, stored: WeightMode) -> WeightMode:
        return "xnnpack" if stored == "dynamic-range" else stored

    def numerics(self, op: Op) -> Numerics:
        if not _xnnpack_takes(op):
            return _optimized_product(op) if has_trait(op.node, Trait.PRODUCT) else _optimized(op)
        is_from_floats = op.input(0).dtype is F32
        return Numerics(Rounding.FLOAT32 if is_from_floats else _XNNPACK_ROUNDINGS[op.node.op], clamps_to_even=True)


def _has_no_need_of_the_reference(op: Op) -> bool:
    """Whether XNNPACK, or the list of custom operators, has a kernel that the reference may lack."""
    if op.node.label == "aeq.hadamard_rotation":
        return True
    if op.node.op == "LOGISTIC":
        return _xnnpack_takes(op)
    is_listed = data_type(op) is DType.FLOAT16 and op.node.op in _XNNPACK_ON_FLOAT16
    return is_listed and not computed_operand(op, _XNNPACK_ON_FLOAT16)


def _xnnpack_takes(op: Op) -> bool:
    """Whether it computes a node whose result is 8-bit codes."""
    name, output = op.node.op, op.output
    if name not in _XNNPACK_ROUNDINGS or not _has_byte_codes(output):
        return False
    if op.options.get("fused_activation_function") in CURVES:
        return False
    x = op.input(2 if name == "TRANSPOSE_CONV" else 0)
    if x.dtype is F32 and name == "QUANTIZE":
        return rank_of(op, 0) <= _MOST_AXES
    if x.dtype is not output.dtype or not _has_byte_codes(x) or rank_of(op, 0) > _MOST_AXES:
        return False
    if has_trait(op.node, Trait.PRODUCT):
        return _takes_product(op, x)
    if has_trait(op.node, Trait.BINARY):
        return _takes_pair(op, x, op.input(1))
    gain = x.scale / output.scale
    if name == "LEAKY_RELU":
        below_zero = gain * np.float32(op.options["alpha"])
        return bool(1 / 256 <= gain <= 128 and -127.99609375 <= below_zero <= 128 and abs(below_zero) >= 1 / 256)
    if name == "QUANTIZE":
        return bool(1 / 256 <= gain <= 128)
    if name == "MAX_POOL_2D":
        options = op.options
        return bool(options["stride_h"] <= options["filter_height"] and options["stride_w"] <= options["filter_width"])
    if name in ("MEAN", "SUM", "RESIZE_BILINEAR"):
        return is_stored(op, 1) and op.input(1).dtype is I32 and 0 < op.input(1).size <= _MOST_AXES
    return name != "ELU" or x.dtype is I8


def _has_byte_codes(x: Tensor) -> bool:
    scales = x.quantization
    return x.dtype in (I8, U8) and scales is not None and scales.per_tensor and has_normal_scales(scales)


def _takes_pair(op: Op, a: Tensor, b: Tensor) -> bool:
    if b.dtype is not a.dtype or not _has_byte_codes(b) or rank_of(op, 1) > _MOST_AXES:
        return False
    if op.node.op == "MUL":
        return bool(2**-16 <= a.scale * b.scale / op.output.scale < 256)
    return all(2**-10 <= x.scale / op.output.scale < 256 for x in (a, b))


def _takes_product(op: Op, x: Tensor) -> bool:
    name, weights = op.node.op, op.input(1)
    if (scales := weights.quantization) is None or scales.block_size or not has_normal_scales(scales):
        return False
    if name == "BATCH_MATMUL":
        return weights.dtype is I8 and scales.per_tensor and not scales.zero_point.any()
    bias_at = 3 if name == "TRANSPOSE_CONV" else 2
    if (bias := op.optional(bias_at)) is None:
        has_usable_bias = name in ("FULLY_CONNECTED", "TRANSPOSE_CONV")
    else:
        bias_scales = bias.quantization
        is_scaled = bias_scales is not None and has_normal_scales(bias_scales) and not bias_scales.zero_point.any()
        has_usable_bias = is_scaled and bias.dtype is I32 and is_stored(op, bias_at)
    if not (has_usable_bias and _has_stored_weights(op)) or (name == "TRANSPOSE_CONV" and not is_stored(op, 0)):
        return False
    if x.dtype is U8:
        return weights.dtype is U8 and scales.per_tensor
    if scales.zero_point.any() or not (scales.per_tensor or scales.axis == 3 * (name == "DEPTHWISE_CONV_2D")):
        return False
    if name != "FULLY_CONNECTED":
        return weights.dtype is I8
    in_a_byte = _WEIGHTS_IN_A_BYTE.get(weights.dtype)
    is_in_order = op.options["weights_format"] == "DEFAULT"
    return in_a_byte is not None and weights.shape[-1] % in_a_byte == 0 and is_in_order


def _has_stored_weights(op: Op) -> bool:
    """XNNPACK's delegate unpacks sparse constants by itself."""
    weights = op.node.inputs[1]
    return is_stored(op, 1) or bool(weights and weights.producer and weights.producer.op == "DENSIFY")


def _largest_gain(op: Op) -> float:
    x, scales = op.input(2 if op.node.op == "TRANSPOSE_CONV" else 0), op.input(1).quantization
    return float(x.scale * scales.scale.max() / op.output.scale) if scales else 0


def _optimized_product(op: Op) -> Numerics:
    """Most go through the matrix library ruy. What it has no form for runs on a reference kernel."""
    name, weights = op.node.op, op.node.inputs[1]
    x = op.input(2 if name == "TRANSPOSE_CONV" else 0)
    if not x.is_quantized or weights is None or weights.type.dtype is I16 or name == "BATCH_MATMUL":
        return Numerics()
    if name == "FULLY_CONNECTED":
        bias = op.optional(2)
        has_wide_sums = (bias is not None and bias.dtype is I64) or op.options["quantized_bias_type"] is I64
        is_special = weights.sparsity is not None or op.options["weights_format"] != "DEFAULT"
        return Numerics() if is_special or (x.dtype is I16 and has_wide_sums) else Numerics(Rounding.TWICE_UP)
    if x.dtype is I16 and op.options.get("quantized_bias_type") is not I32:
        return Numerics()
    if name == "CONV_2D":
        is_grouped = (value := op.node.inputs[0]) is not None and value.type.shape[-1:] != weights.type.shape[-1:]
        return Numerics() if is_grouped else Numerics(Rounding.TWICE_UP)
    if x.dtype is U8:
        return Numerics(Rounding.TWICE_UP) if name == "TRANSPOSE_CONV" else Numerics()
    return Numerics(Rounding.TWICE_UP, lanes=8) if name in ("TRANSPOSE_CONV", "DEPTHWISE_CONV_2D") else Numerics()


def _optimized(op: Op) -> Numerics:
    name, x, output = op.node.op, op.input(0), op.output
    if name == "QUANTIZE" and output.quantization and output.quantization.per_tensor:
        if x.dtype is F32 and output.dtype in (I8, U8, I16):
            return Numerics(Rounding.FLOAT32, lanes=8)
        if {x.dtype, output.dtype} <= {I8, U8}:
            return Numerics(Rounding.TWICE_UP, lanes=16)
    if x.dtype in (I8, U8) and name in ("SOFTMAX", "LOG_SOFTMAX"):
        return Numerics(Rounding.FLOAT32_AWAY if name == "SOFTMAX" else Rounding.FLOAT32)
    if name == "MEAN" and x.dtype in (I8, U8):
        return Numerics(Rounding.TWICE) if is_over_pixels(op) else Numerics()
    if name == "SUM":
        return Numerics(Rounding.FLOAT32_AWAY)
    if x.dtype is I16 and x.is_quantized and name in ("LOGISTIC", "TANH"):
        has_power_of_two = power_of_two(x.scale) in ((-12,) if name == "LOGISTIC" else (-12, -11))
        return Numerics(Rounding.SERIES) if has_power_of_two else Numerics()
    return Numerics()
