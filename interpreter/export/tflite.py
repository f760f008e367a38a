"""Turns a module into one that LiteRT loads and that means the same, or says what stands in the way."""

from collections import defaultdict

from interpreter.errors import UnsupportedError
from interpreter.export import decompositions, quantized, spellings
from interpreter.export.quantized import LINEAR, activations_of
from interpreter.formats.dialect import OPERATOR_CODES, TFLITE
from interpreter.ir.clone import clone_module
from interpreter.ir.graph import Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType
from interpreter.ir.versions import least_version
from interpreter.limits import Limits
from interpreter.passes import custom
from interpreter.passes.driver import rewrite
from interpreter.passes.operators import optional, unmarked_state
from interpreter.passes.rule import rules_in

_RULES = rules_in(custom, quantized, spellings, decompositions)
_SYMMETRIC_IN_INT16 = (
    *LINEAR,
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
_CONSTANT_OPERANDS = {"REDUCE_WINDOW": (2, 3, 4)}
_RECURRENT_OUTPUT_WEIGHTS = (8, 25)
_WEIGHTS_FOR = {
    DType.UINT8: (DType.UINT8,),
    DType.INT8: (DType.INT8, DType.INT4, DType.INT2),
    DType.INT16: (DType.INT8, DType.INT4, DType.INT2),
}


def lowered_to_tflite(module: Module, limits: Limits) -> Module:
    lowered = clone_module(module)
    rewrite(lowered, _RULES, limits)
    obstacles: defaultdict[str, list[Node]] = defaultdict(list)
    for node in (node for graph in lowered.graphs for node in graph):
        if node.op == "BROADCAST_TO":  # the one operator that has no version 1
            node.version = max(node.version, least_version(node))
        _mark_state(node)
        if obstacle := _obstacle(node):
            obstacles[obstacle].append(node)
    if obstacles:
        parts = [
            f"{obstacle} ({nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
            for obstacle, nodes in obstacles.items()
        ]
        raise UnsupportedError(f".tflite cannot express {'; '.join(parts)}. Save the model as .circle")
    return lowered


def _mark_state(node: Node) -> None:
    """LiteRT wants what a node updates marked as a variable, even where another node computes it first."""
    for position, value in unmarked_state(node).items():
        if value.data is None:
            value.is_variable = True
        elif value.type.dtype is DType.FLOAT32 and not value.data.any():
            node.set_input(position, Value(value.name, value.type, is_variable=True))


def _obstacle(node: Node) -> str | None:
    if OPERATOR_CODES.get(node.op, -1) < 0 or node.op in _WITHOUT_KERNEL:
        return f"the operator {node.op}"
    values = list(filter(None, (*node.inputs, *node.outputs)))
    for kind in (value.type for value in values):
        if kind.dtype not in TFLITE.type_codes:
            return f"the type {kind.dtype}"
    if node.op in LINEAR and (obstacle := _linear_obstacle(node)):
        return obstacle
    if unmarked_state(node) or any(value.is_variable and value.data is not None for value in values):
        return "state that does not start at zero"
    if node.op in _SYMMETRIC_IN_INT16 and any(map(_is_offset_int16, values)):
        return "int16 with a zero point"
    for value in values:
        if value.type.dtype in _TYPES_WITHOUT_KERNEL.get(node.op, ()):
            return f"{node.op} on {value.type.dtype}"
    if node.options.get("weights_format") == "SHUFFLED16x1FLOAT32":
        return "shuffled weights that are computed"
    alpha = optional(node, 1) if node.op == "PRELU" else None
    if alpha and alpha.type.quantization and not alpha.type.quantization.per_tensor:
        return "a PRELU with a scale for each channel"
    return _operand_obstacle(node)


def _operand_obstacle(node: Node) -> str | None:
    """Freedoms that circleval's kernels allow and LiteRT's do not."""

    def shapes(*positions: int) -> set[tuple[int, ...]]:
        return {value.type.shape for position in positions if (value := optional(node, position))}

    if any((value := optional(node, at)) and not value.is_constant for at in _CONSTANT_OPERANDS.get(node.op, ())):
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
    x, weights = activations_of(node), optional(node, 1)
    if x is None or weights is None or (quantization := weights.type.quantization) is None:
        return None
    pair = x.type.dtype, weights.type.dtype
    if pair[0] is DType.FLOAT32:
        if node.op == "CONV_2D" and quantization.per_tensor and x.type.shape[-1:] != weights.type.shape[-1:]:
            return "a grouped dynamic-range convolution with computed weights"
        legacy = pair[1] is DType.UINT8 and quantization.per_tensor
        usable = legacy or (pair[1] in _WEIGHTS_FOR[DType.INT8] and not quantization.zero_point.any())
        return None if usable else f"dynamic-range arithmetic on these {pair[1]} weights"
    if node.op == "BATCH_MATMUL" and pair == (DType.INT16, DType.INT16):
        return None
    if pair[1] not in _WEIGHTS_FOR.get(pair[0], ()):
        return f"{pair[0]} activations with {pair[1]} weights"
    if pair[0] is DType.UINT8:
        return None if quantization.per_tensor else "channel-wise uint8 weights"
    if node.op in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and pair[1] is DType.INT8:
        return None  # their zero points are ignored, there as here
    asymmetric = quantization.zero_point.any() and not (
        quantization.per_tensor and node.op in ("FULLY_CONNECTED", "BATCH_MATMUL")
    )
    return f"{pair[1]} weights with a zero point" if asymmetric else None
