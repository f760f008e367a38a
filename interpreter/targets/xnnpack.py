"""Which nodes LiteRT hands to XNNPACK."""

import numpy as np

from interpreter.ir.graph import Value
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, I32, U8, Trait, has_trait
from interpreter.ops.numerics.epilogue import CURVES
from interpreter.ops.numerics.xnnpack import has_normal_scales
from interpreter.targets.base import computed_operand, is_stored, rank_of
from interpreter.targets.kernel_table import ANY_TYPE, KernelTable, data_type

_MOST_AXES = 6
_MOST_JOINED = 5
_MOST_PARTS = 4
_FEWEST_COSTLY_VALUES = 1024
"""Outside XNNPACK, an operator without weights takes 2 to 60 ns for each code. Fewer than these go unnoticed."""
_FEWEST_GAINFUL_PRODUCTS = 64
"""The fewest products that make dynamic range pay: for each value that a layer reads, and for each that it writes.

The layer has to quantize the values that it reads and rescale those that it writes, which takes time too.
"""
_FEWEST_GAINFUL_CHANNELS = 8
_WEIGHTS_IN_A_BYTE = {I8: 1, DType.INT4: 2, DType.INT2: 4}
XNNPACK_ROUNDINGS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"), Rounding.FLOAT32),
    **dict.fromkeys(("BATCH_MATMUL", "MUL", "MEAN", "SUM", "ELU", "LOGISTIC", "TANH"), Rounding.FLOAT32),
    **dict.fromkeys(("ADD", "SUB", "LEAKY_RELU", "QUANTIZE", "RESIZE_BILINEAR"), Rounding.NARROW),
    "MAX_POOL_2D": Rounding.REFERENCE,
}
"""How XNNPACK rounds the operators that it takes on 8-bit codes. Those that only move data are not listed."""
_KERNELS = KernelTable(
    {
        "float32 float16": """
            ABS AVERAGE_POOL_2D CEIL COS DIV EXP FLOOR GELU HARD_SWISH LOG MAXIMUM MINIMUM NEG PRELU RELU RELU6
            RELU_N1_TO_1 ROUND RSQRT SIN SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE Convolution2DTransposeBias
            MaxPoolingWithArgmax2D MaxUnpooling2D
        """,
        "float32 float16 int8 uint8": """
            ADD BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE ELU EXPAND_DIMS FULLY_CONNECTED
            LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN MUL PAD QUANTIZE REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR SLICE
            SPACE_TO_DEPTH SPLIT STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV
        """,
        "int8 uint8": "DEQUANTIZE",
        ANY_TYPE: "ASSIGN_VARIABLE READ_VARIABLE STABLEHLO_COMPOSITE VAR_HANDLE",
    }
)
_STORED_OPERANDS = {
    **dict.fromkeys(("EXPAND_DIMS", "MEAN", "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR"), (1,)),
    **dict.fromkeys(("SUM", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("SPLIT", "TRANSPOSE_CONV"), (0,)),
    "SLICE": (1, 2),
    "STRIDED_SLICE": (1, 2, 3),
}


def xnnpack_lacks(op: Op) -> str | None:
    """Why XNNPACK has no kernel for the node, or None.

    A node that only unpacks weights is done once, when the model is loaded.
    """
    name = op.node.op
    if op.node.outputs and unpacks_at_load(op.node.outputs[0]):
        return None
    if op.node.label not in _KERNELS:
        return f"the operator {op.node.label}"
    if lacking := _KERNELS.lacks(op) or computed_operand(op, _STORED_OPERANDS) or _lacks_form(op):
        return lacking
    if name in XNNPACK_ROUNDINGS and op.output.dtype.is_integer and not computes_codes(op):
        weights = f" with {op.input(1).dtype} weights" if has_trait(op.node, Trait.PRODUCT) else ""
        return f"{name} from {data_type(op)} to {op.output.dtype}{weights} in this form"
    return _lacks_float_product(op) if has_trait(op.node, Trait.PRODUCT) and data_type(op) is F32 else None


def why_slower_than_float(op: Op) -> str | None:
    name = op.node.op
    lacking = xnnpack_lacks(op)
    if has_trait(op.node, Trait.PRODUCT):
        if lacking:
            return f"XNNPACK has no kernel for {lacking}"
        is_small = data_type(op) is F32 and op.input(1).dtype is I8 and _has_few_products(op)
        return "it is too small to gain from integer products" if is_small else None
    is_fast_on_floats = name in _KERNELS and (_KERNELS.lacks(op) or name in XNNPACK_ROUNDINGS) and not _lacks_form(op)
    if lacking and is_fast_on_floats and op.input(0).size >= _FEWEST_COSTLY_VALUES:
        return f"XNNPACK has no kernel for {lacking}"
    return None


def _has_few_products(op: Op) -> bool:
    """A dense layer on a few vectors waits for its weights, and so gains from narrow ones at any size."""
    name = op.node.op
    weights = op.input(1)
    options = op.options
    if name == "BATCH_MATMUL" or not weights.size:
        return False
    if name == "FULLY_CONNECTED":
        vectors = op.input(0).size // weights.shape[-1]
        return vectors >= _FEWEST_GAINFUL_CHANNELS and min(weights.shape) < _FEWEST_GAINFUL_PRODUCTS
    channels_out, height, width, channels_in = weights.shape
    stride = options["stride_h"] * options["stride_w"]
    per_input = height * width * channels_out / (1 if name == "TRANSPOSE_CONV" else stride)
    per_output = height * width * channels_in / (stride if name == "TRANSPOSE_CONV" else 1)
    return bool(channels_in < _FEWEST_GAINFUL_CHANNELS or min(per_input, per_output) < _FEWEST_GAINFUL_PRODUCTS)


def unpacks_at_load(value: Value | None) -> bool:
    """Whether it is made from a constant by widening float16 or int8, or by filling in a sparse one."""
    node = value.producer if value else None
    if node is None or node.op not in ("DEQUANTIZE", "DENSIFY") or (source := node.inputs[0]) is None:
        return False
    is_known_type = node.op == "DENSIFY" or source.type.dtype in (DType.FLOAT16, I8)
    return is_known_type and (source.is_constant or unpacks_at_load(source))


def _lacks_form(op: Op) -> str | None:
    name = op.node.op
    options = op.options
    if any(rank_of(op, at) > _MOST_AXES for at in range(len(op.operands))):
        return f"more than {_MOST_AXES} axes"
    if options.get("fused_activation_function") in CURVES:
        return f"a fused {options['fused_activation_function']}"
    if name == "SOFTMAX" and options["beta"] != 1:
        return "SOFTMAX with a beta other than 1"
    if name == "CONCATENATION" and not 2 <= len(op.operands) <= _MOST_JOINED:
        return f"CONCATENATION of {len(op.operands)} tensors"
    if name == "CONCATENATION" and any(x.quantization != op.output.quantization for x in op.inputs if x.dtype is U8):
        return "CONCATENATION of uint8 with different scales"
    if name == "SPLIT" and not 2 <= len(op.outputs) <= _MOST_PARTS:
        return f"SPLIT into {len(op.outputs)} parts"
    if name == "MAX_POOL_2D" and (
        options["stride_h"] > options["filter_height"] or options["stride_w"] > options["filter_width"]
    ):
        return "a pool whose stride exceeds its window"
    if name == "STRIDED_SLICE":
        has_mask = options["ellipsis_mask"] or options["new_axis_mask"] or options["shrink_axis_mask"]
        if has_mask or set(op.input(3).ints()) != {1} or op.input(1).size != rank_of(op, 0):
            return "a STRIDED_SLICE with steps, or one that adds or drops axes"
    return None


def _lacks_float_product(op: Op) -> str | None:
    name = op.node.op
    weights = op.input(1)
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D") and not op.optional(2):
        return "a convolution without a bias"
    if "CONV" in name and not (is_stored(op, 1) or unpacks_at_load(op.node.inputs[1])):
        return "a convolution whose weights are computed"
    if not weights.is_quantized:
        return None
    types = _WEIGHTS_IN_A_BYTE if name == "FULLY_CONNECTED" else {} if name == "DEPTHWISE_CONV_2D" else {I8: 1}
    if weights.dtype not in types:
        return f"{name} on floats with {weights.dtype} weights"
    if weights.quantization and weights.quantization.block_shape:
        return "weights in blocks that are given by a block_shape"
    if name == "FULLY_CONNECTED" and weights.shape[-1] % types[weights.dtype]:
        return f"{weights.dtype} weights in rows that do not fill their last byte"
    return None


def computes_codes(op: Op) -> bool:
    """Whether it computes a node whose result is 8-bit codes."""
    name = op.node.op
    output = op.output
    if name not in XNNPACK_ROUNDINGS or not _has_byte_codes(output):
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
    name = op.node.op
    weights = op.input(1)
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
