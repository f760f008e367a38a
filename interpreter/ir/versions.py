"""Operator versions, by which a file tells an older LiteRT that it lacks a type or an option."""

from interpreter.ir.graph import Node
from interpreter.ir.types import DType

_INT8_SINCE_2 = (
    "ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONCATENATION", "EQUAL", "EXP", "GELU", "GREATER", "GREATER_EQUAL",
    "LESS", "LESS_EQUAL", "LOG", "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MUL", "NOT_EQUAL", "PAD",
    "PADV2", "RELU", "RELU6", "RSQRT", "SLICE", "SPLIT_V", "SQRT", "SQUARED_DIFFERENCE", "SUB", "TANH", "TRANSPOSE",
)  # fmt: skip
_BY_TYPE = {
    **{op: {DType.INT8: 2} for op in _INT8_SINCE_2},
    "CONV_2D": {DType.INT8: 3, DType.INT16: 4},
    "DEPTHWISE_CONV_2D": {DType.INT8: 3, DType.INT16: 5},
    "DEQUANTIZE": {DType.INT8: 2, DType.INT16: 3, DType.FLOAT16: 3, DType.INT4: 6},
    "FULLY_CONNECTED": {DType.INT8: 4, DType.INT16: 7},
    "PAD": {DType.INT8: 2, DType.INT16: 3},
    "SLICE": {DType.INT8: 2, DType.STRING: 3, DType.INT16: 4},
    "TRANSPOSE": {DType.INT8: 2, DType.BOOL: 3, DType.INT16: 5},
}
_ABOVE_RANK_4 = {"PAD": 4, "PADV2": 4, "SLICE": 5, "TRANSPOSE": 4}


def least_version(node: Node) -> int:
    """The version that has the node's type and options, as far as rewrites can introduce them."""
    op, options = node.op, node.options
    operands = [value.type for value in node.inputs if value is not None]
    if not operands:
        return 1
    first = operands[0]
    per_channel = first.quantization is not None and not first.quantization.per_tensor
    dilated = max(options.get("dilation_w_factor", 1), options.get("dilation_h_factor", 1)) > 1
    features = [
        (True, _BY_TYPE.get(op, {}).get(first.dtype, 1)),
        (len(first.shape) > 4, _ABOVE_RANK_4.get(op, 1)),
        (op == "BROADCAST_TO", 2),
        (op == "DEPTHWISE_CONV_2D" and dilated, 2),
        (op == "DEQUANTIZE" and per_channel, 5),
        (op == "FULLY_CONNECTED" and options["keep_num_dims"], 5),
        (op == "FULLY_CONNECTED" and len(operands) < 3, 6),
        (op == "TRANSPOSE_CONV" and len(operands) > 3, 3),
        (op == "TRANSPOSE_CONV" and options["fused_activation_function"] != "NONE", 4),
    ]
    return max(version for present, version in features if present)
