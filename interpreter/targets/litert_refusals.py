"""The nodes that run here, but that LiteRT does not load or has no kernel for."""

from interpreter.formats.dialect import OPERATOR_CODES, TFLITE
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType, Quantization
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import Trait, bias_of, find_operator, has_trait
from interpreter.ops.families.mediapipe import MEDIAPIPE_OPERATORS
from interpreter.ops.numerics.elementwise import holds_codes
from interpreter.ops.numerics.xnnpack import rounds_for_blocks
from interpreter.targets.kernel_table import data_type

_SYMMETRIC_IN_INT16 = (
    *("ABS", "ADD", "CONCATENATION", "DEQUANTIZE", "EXP", "LEAKY_RELU", "LOGISTIC", "MEAN", "MUL", "RELU", "RELU6"),
    *("SUB", "TANH"),
)
_WITHOUT_KERNEL = ("CALL", "CONCAT_EMBEDDINGS")
_TYPES_WITHOUT_KERNEL = {
    "CONV_3D_TRANSPOSE": (DType.INT8, DType.UINT8, DType.INT16),
    "DEQUANTIZE": (DType.INT32, DType.INT64),
    **dict.fromkeys(("ABS", "DIV", "FLOOR_DIV", "POW", "SIGN", "SQUARED_DIFFERENCE"), (DType.INT64,)),
    **dict.fromkeys(("RELU", "RELU6", "SQUARE"), (DType.INT32, DType.INT64)),
    **dict.fromkeys(("RELU_0_TO_1", "RELU_N1_TO_1"), (DType.INT16, DType.INT32, DType.INT64)),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "DEPTH_TO_SPACE", "ONE_HOT", "SPACE_TO_DEPTH"), (DType.INT16,)),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), (DType.BOOL,)),
}
_NAMES_WITHOUT_REFERENCE = {
    DType.FLOAT16: """
        ABS ADD_N ARG_MAX ARG_MIN BUCKETIZE CEIL CUMSUM DEPTH_TO_SPACE DIV ELU EXP FLOOR_DIV FLOOR_MOD HARD_SWISH
        LEAKY_RELU LOG LOG_SOFTMAX MATRIX_DIAG MEAN ONE_HOT PACK POW PRELU REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU
        RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_SEQUENCE RSQRT SCATTER_ND SIGN SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT
        SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SUB SUM ZEROS_LIKE
    """,
    DType.FLOAT64: """
        ADD_N ARG_MAX ARG_MIN CEIL COS CUMSUM DEPTH_TO_SPACE DIV ELU EQUAL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND
        GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOG_SOFTMAX MEAN NOT_EQUAL PACK PADV2 POW PRELU REDUCE_MAX
        REDUCE_MIN REDUCE_PROD RELU6 RELU_N1_TO_1 RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 ROUND SIN
        SPACE_TO_DEPTH SPLIT_V SQRT SQUARED_DIFFERENCE SUM UNPACK
    """,
    DType.INT64: """
        ADD_N ARG_MAX ARG_MIN DIV FLOOR_DIV POW RELU6 RELU_N1_TO_1 RESIZE_NEAREST_NEIGHBOR SEGMENT_SUM SIGN
        SQUARED_DIFFERENCE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
        UNSORTED_SEGMENT_SUM
    """,
    DType.BOOL: """
        DEPTH_TO_SPACE GREATER GREATER_EQUAL LESS LESS_EQUAL MATRIX_DIAG PACK REVERSE_SEQUENCE SPACE_TO_DEPTH
        SPARSE_TO_DENSE SPLIT_V ZEROS_LIKE
    """,
    DType.INT8: "REVERSE_SEQUENCE ZEROS_LIKE",
    DType.UINT8: "ZEROS_LIKE",
    DType.INT16: "SCATTER_ND SPARSE_TO_DENSE ZEROS_LIKE",
}
_WITHOUT_REFERENCE = {dtype: set(names.split()) for dtype, names in _NAMES_WITHOUT_REFERENCE.items()}
_CUSTOM_WITHOUT_REFERENCE = (
    *("aeq.hadamard_rotation", "AddV2", "BatchMatMulV2", "BroadcastTo", "MatMul", "MaxPoolWithArgmax", "SplitV"),
    *MEDIAPIPE_OPERATORS,
)
_INDEX_TYPE_OPTIONS = {"ARG_MAX": "output_type", "ARG_MIN": "output_type", "SHAPE": "out_type"}
_ACTIVATION_BOUNDS = {"RELU6": 6, "RELU_N1_TO_1": 1}
_OF_TFLITE_MICRO = "Signal"
_DIAGONAL_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64)
_WITHOUT_ACTIVATION = ("CONCATENATION", "L2_NORMALIZATION")
_KEEPING_SCALE = ("BATCH_TO_SPACE_ND", "EXPAND_DIMS", "MIRROR_PAD", "SPACE_TO_BATCH_ND", "UNPACK")
INT32_OPERANDS = {
    **dict.fromkeys(("RESHAPE", "TRANSPOSE", "CUMSUM", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"), (1,)),
    **dict.fromkeys(("SPLIT", "TRANSPOSE_CONV"), (0,)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), (1, 2)),
    "SPLIT_V": (2,),
    "STRIDED_SLICE": (1, 2, 3),
}
_CONSTANT_OPERANDS = {"REDUCE_WINDOW": (2, 3, 4)}
_RECURRENT_OUTPUT_WEIGHTS = (8, 25)
_WEIGHTS_FOR = {
    DType.UINT8: (DType.UINT8,),
    DType.INT8: (DType.INT8, DType.INT4, DType.INT2),
    DType.INT16: (DType.INT8, DType.INT4, DType.INT2),
}


def is_in_tflite(node: Node) -> bool:
    return OPERATOR_CODES.get(node.op, -1) >= 0


def _optional(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def activations_of(node: Node) -> Value | None:
    """The input of a linear operator that is not its weights, bias or output shape."""
    return _optional(node, 2 if node.op == "TRANSPOSE_CONV" else 0)


def reads_block_shape(node: Node) -> bool:
    """Whether it has weights with a `block_shape`, and LiteRT a kernel for them."""
    weights = _optional(node, 0 if node.op == "DEQUANTIZE" else 1)
    x = activations_of(node)
    if not (x and weights and weights.type.quantization and weights.type.quantization.block_shape):
        return False
    if node.op in ("FULLY_CONNECTED", "BATCH_MATMUL") and x.type.dtype is node.outputs[0].type.dtype is DType.INT8:
        return True
    return node.op in ("DEQUANTIZE", "EMBEDDING_LOOKUP", "FULLY_CONNECTED") and not node.outputs[0].type.is_quantized


def litert_lacks(node: Node) -> str | None:
    """Why LiteRT cannot run the node, as a noun phrase. None if it can."""
    if not is_in_tflite(node) or node.op in _WITHOUT_KERNEL:
        return f"the operator {node.op}"
    values = list(filter(None, (*node.inputs, *node.outputs)))
    for kind in (value.type for value in values):
        if kind.dtype not in TFLITE.type_codes:
            return f"the type {kind.dtype}"
    if reads_block_shape(node):
        return None
    if (linear := has_trait(node, Trait.PRODUCT)) and (obstacle := _linear_obstacle(node)):
        return obstacle
    if (linear or node.op in _SYMMETRIC_IN_INT16) and any(map(_is_offset_int16, values)):
        return "int16 with a zero point"
    for value in values:
        if value.type.dtype in _TYPES_WITHOUT_KERNEL.get(node.op, ()):
            return f"{node.op} on {value.type.dtype}"
    if node.options.get("weights_format") == "SHUFFLED16x1FLOAT32":
        return "shuffled weights that are computed"
    alpha = _optional(node, 1) if node.op == "PRELU" else None
    if alpha and alpha.type.quantization and not alpha.type.quantization.per_tensor:
        return "a PRELU with a scale for each channel"
    return _operand_obstacle(node)


def _operand_obstacle(node: Node) -> str | None:
    """Freedoms that circleval's kernels allow and LiteRT's do not."""

    def shapes(*positions: int) -> set[tuple[int, ...]]:
        return {value.type.shape for position in positions if (value := _optional(node, position))}

    if any((value := _optional(node, at)) and not value.is_constant for at in _CONSTANT_OPERANDS.get(node.op, ())):
        return f"{node.op} with a computed operand"
    if node.op == "DENSIFY" and any(value and value.sparsity is None for value in node.inputs):
        return "DENSIFY of a dense tensor"
    if node.op == "ATAN2" and len(shapes(0, 1)) > 1:
        return "ATAN2 with broadcasting"
    if node.op == "BIDIRECTIONAL_SEQUENCE_LSTM" and len(shapes(*_RECURRENT_OUTPUT_WEIGHTS)) > 1:
        return "a bidirectional LSTM whose directions differ in size"
    return None


def _is_offset_int16(value: Value) -> bool:
    kind = value.type
    return kind.dtype is DType.INT16 and kind.quantization is not None and bool(kind.quantization.zero_point.any())


def _linear_obstacle(node: Node) -> str | None:
    x = activations_of(node)
    weights = _optional(node, 1)
    if x is None or weights is None or (quantization := weights.type.quantization) is None:
        return None
    pair = x.type.dtype, weights.type.dtype
    # Their zero points are ignored, there as here.
    ignored = node.op in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and pair[1] is DType.INT8
    if pair[0] is DType.FLOAT32:
        if node.op == "CONV_2D" and quantization.per_tensor and x.type.shape[-1:] != weights.type.shape[-1:]:
            return "a grouped dynamic-range convolution with computed weights"
        legacy = pair[1] is DType.UINT8 and quantization.per_tensor
        usable = legacy or ignored or (pair[1] in _WEIGHTS_FOR[DType.INT8] and not quantization.zero_point.any())
        return None if usable else f"dynamic-range arithmetic on these {pair[1]} weights"
    if node.op in ("BATCH_MATMUL", "FULLY_CONNECTED") and pair == (DType.INT16,) * 2 and quantization.per_tensor:
        return None
    if pair[1] not in _WEIGHTS_FOR.get(pair[0], ()):
        return f"{pair[0]} activations with {pair[1]} weights"
    if pair[0] is DType.UINT8:
        return None if quantization.per_tensor else "channel-wise uint8 weights"
    if (node.op == "FULLY_CONNECTED" and pair == (DType.INT8, DType.INT8)) or ignored:
        return None
    asymmetric = quantization.zero_point.any() and not (
        quantization.per_tensor and node.op in ("FULLY_CONNECTED", "BATCH_MATMUL")
    )
    return f"{pair[1]} weights with a zero point" if asymmetric else None


def reference_lacks(op: Op) -> str | None:
    """Why the reference kernels cannot run the node.

    A delegate or another build may, so such a node can still be saved.
    """
    node = op.node
    x = op.optional(0)
    scales = weights.quantization if (weights := op.optional(1)) else None
    if has_trait(node, Trait.PRODUCT) and scales and scales.block_size and not reads_block_shape(node):
        blocks = "these blockwise weights (its default kernels, if they take them, also round the activations)"
        return None if rounds_for_blocks(op) else blocks
    sparse = node.inputs[1].sparsity if node.op == "FULLY_CONNECTED" and node.inputs[1] else None
    if sparse and x and x.is_quantized and not (x.dtype is DType.INT8 and sparse.block_map):
        return f"this form of sparse weights under {x.dtype} activations"
    needs_bytes = node.op == "TRANSPOSE_CONV" or (node.op == "DEPTHWISE_CONV_2D" and op.output.dtype is DType.FLOAT32)
    if needs_bytes and weights and weights.dtype is DType.INT4 and op.weight_mode != "weight-only":
        return "these int4 weights"
    if (dtype := data_type(op)) and node.op in _WITHOUT_REFERENCE.get(dtype, ()):
        return f"{node.op} on {dtype}"
    wide = (operand.dtype is DType.INT64 for at in INT32_OPERANDS.get(node.op, ()) if (operand := op.optional(at)))
    if any(wide) and not node.options.get("new_shape"):
        return "int64 axes or sizes"
    if x and node.op in ("MATRIX_DIAG", "MATRIX_SET_DIAG") and x.dtype not in _DIAGONAL_TYPES:
        return f"{node.op} on {x.dtype}, which it takes for float32"
    if node.label in _CUSTOM_WITHOUT_REFERENCE or node.label.startswith(_OF_TFLITE_MICRO):
        return f"the custom operator {node.label}"
    if x and node.op == "REVERSE_V2" and op.input(1).is_constant:
        axes = {axis % x.rank for axis in op.input(1).ints()}
        if axes and max(axes) - min(axes) >= len(axes):
            return "axes that are not neighbours"
    if node.options.get("narrow_range"):
        return "narrow_range"
    if node.op in _WITHOUT_ACTIVATION and node.options["fused_activation_function"] != "NONE":
        return "a fused activation"
    if has_odd_logistic_scale(node) and op.output.is_quantized and op.output.scale != 1 / 256:
        return "a result's scale other than 1/256"
    if x and node.op in _KEEPING_SCALE and any(y.is_quantized and y.quantization != x.quantization for y in op.outputs):
        return "a result with another scale than the input's"
    if x and node.op == "BATCH_MATMUL" and x.dtype is DType.FLOAT32 and scales and scales.zero_point.any():
        return "dynamic-range weights with a zero point"
    if x and node.op == "QUANTIZE" and (x.dtype, op.output.dtype) == (DType.INT16, DType.UINT8):
        return "QUANTIZE from int16 to uint8"
    if (option := _INDEX_TYPE_OPTIONS.get(node.op)) and node.options[option] not in (DType.INT32, DType.INT64):
        return f"{node.op} whose {option} is not an integer type"
    return common_obstacle(op)


def common_obstacle(op: Op) -> str | None:
    """Why neither LiteRT nor TFLite Micro would load the node, if they would not."""
    node = op.node
    entry = find_operator(node)
    has_state = has_trait(node, Trait.WEIGHS) and node.options.get("kernel_type") != "BASIC"
    if entry and has_state and not all(_is_state(node.inputs[at]) for at in entry.updates(node)):
        return "a recurrent layer whose state is no variable"
    bound = _ACTIVATION_BOUNDS.get(node.options.get("fused_activation_function", "NONE"))
    if bound and node.outputs and holds_codes(op.output) and bound >= float(op.output.scale) * 2**31:
        return "an activation whose bound is more than 2**31 codes"
    if has_trait(node, Trait.PRODUCT) and (bias := bias_of(node)) and op.output.is_quantized:
        return None if bias.type.dtype in (DType.INT32, DType.INT64) else f"a bias of {bias.type.dtype}"
    return None


def _is_state(value: Value | None) -> bool:
    """Converters also mark as a variable what a node computes, which the loader takes for a first value."""
    return value is not None and (value.is_variable or value.producer is not None)


def has_odd_logistic_scale(node: Node) -> bool:
    """LiteRT's table for 8 bits holds the same numbers as the float kernel gives, but insists on one output scale."""
    if node.op != "LOGISTIC" or (kind := node.outputs[0].type).dtype not in (DType.INT8, DType.UINT8):
        return False
    return kind.quantization != Quantization(1 / 256, kind.dtype.bounds[0])
