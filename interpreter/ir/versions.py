"""Operator versions, by which a file tells an older LiteRT that it lacks a type or an option."""

from interpreter.ir.graph import Node
from interpreter.ir.types import DType

_F32 = DType.FLOAT32
_I4 = DType.INT4
_I8 = DType.INT8
_I16 = DType.INT16
_NAMES_BY_VERSIONS = {
    (1, 2): "LEAKY_RELU QUANTIZE",
    (1, 3): "GATHER_ND",
    (2, 1): """
        ARG_MAX ARG_MIN DEPTH_TO_SPACE EQUAL GELU GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX NOT_EQUAL SELECT
        SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE SUM
    """,
    (2, 2): "EXP LOG SQRT TRANSPOSE_CONV",
    (2, 3): """
        ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN
        MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SOFTMAX TANH TOPK_V2
    """,
    (2, 4): """
        BATCH_TO_SPACE_ND GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND
        SPLIT UNPACK
    """,
    (2, 5): "SUB TRANSPOSE",
    (3, 1): "REVERSE_V2 TILE",
    (3, 3): "BROADCAST_TO",
    (3, 4): "CONV_2D",
    (3, 5): "DEPTHWISE_CONV_2D",
    (4, 7): "FULLY_CONNECTED",
}
"""The first versions with int8 and with int16."""
_BY_TYPE = {
    (op, dtype): version
    for versions, names in _NAMES_BY_VERSIONS.items()
    for op in names.split()
    for dtype, version in zip((_I8, _I16), versions)
} | {
    ("DEQUANTIZE", DType.FLOAT16): 3,
    ("DEQUANTIZE", _I4): 6,
    ("EMBEDDING_LOOKUP", _I4): 4,
    ("SLICE", DType.STRING): 3,
    ("TRANSPOSE", DType.BOOL): 3,
    ("UNPACK", DType.UINT8): 2,
}
_BY_WEIGHTS = {
    ("CONV_2D", _F32, _I8): (2, 5),
    ("DEPTHWISE_CONV_2D", _F32, _I8): (4, 6),
    ("FULLY_CONNECTED", _F32, _I8): (3, 12),
    **{(op, x, _I4): (7, 7) for op in ("CONV_2D", "DEPTHWISE_CONV_2D") for x in (_F32, _I8)},
    ("FULLY_CONNECTED", _F32, _I4): (10, 12),
    ("FULLY_CONNECTED", _I8, _I4): (10, 10),
    ("FULLY_CONNECTED", _I16, _I4): (13, 13),
}
"""An operator's version by the types of its activations and weights: first for one scale, then for several."""
_TYPED_BY = dict.fromkeys(("EMBEDDING_LOOKUP", "SELECT", "SPLIT", "TRANSPOSE_CONV"), 1)
_ABOVE_RANK_4 = {"PAD": 4, "PADV2": 4, "SLICE": 5, "TRANSPOSE": 4}


def least_version(node: Node) -> int:
    """The version that has the node's type and options, as far as rewrites and quantizing can introduce them."""
    op = node.op
    options = node.options
    operands = [value.type for value in node.inputs if value is not None]
    if not operands:
        return 1
    first, second = operands[0], operands[:2][-1]
    typed = node.outputs[0].type if op == "QUANTIZE" else (first, second)[_TYPED_BY.get(op, 0)]
    per_channel, weights_per_channel = (
        kind.quantization is not None and not kind.quantization.per_tensor for kind in (typed, second)
    )
    dilated = max(options.get("dilation_w_factor", 1), options.get("dilation_h_factor", 1)) > 1
    features = [
        (True, _BY_TYPE.get((op, typed.dtype), 1)),
        (True, _BY_WEIGHTS.get((op, first.dtype, second.dtype), (1, 1))[weights_per_channel]),
        (op == "EMBEDDING_LOOKUP" and per_channel, 4),
        (op == "FULLY_CONNECTED" and second.is_quantized and options["asymmetric_quantize_inputs"], 9),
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
