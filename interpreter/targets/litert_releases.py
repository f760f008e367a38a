"""The oldest release of TensorFlow Lite, or of its successor LiteRT, that runs a model."""

from collections.abc import Iterator

from interpreter.ir.graph import Node
from interpreter.ir.module import Module
from interpreter.ir.versions import least_version

_OLDEST = (2, 3)
"""Releases before this one are not told apart."""
_NEW_IN = {
    (2, 4): """ABS:2 ADD:3 BATCH_MATMUL:3 CONV_2D:5 CUMSUM:1 GATHER:4 MEAN:3 PAD:3 PADV2:3 RESIZE_NEAREST_NEIGHBOR:4
        SLICE:4 SUB:4 TRANSPOSE:5""",
    (2, 5): """ABS:3 BATCH_MATMUL:4 BROADCAST_TO:2 CALL_ONCE:1 COMPLEX_ABS:1 CONV_3D:1 DEPTH_TO_SPACE:2 FILL:3 GATHER:5
        GATHER_ND:3 HASHTABLE:1 HASHTABLE_FIND:1 HASHTABLE_IMPORT:1 HASHTABLE_SIZE:1 IMAG:1 REAL:1 REDUCE_MAX:3
        REDUCE_MIN:3 RELU:3 RELU6:3 RESIZE_BILINEAR:4 REVERSE_V2:3 RFFT2D:1 RSQRT:2 SLICE:5 SQUARED_DIFFERENCE:2
        SQUEEZE:2 STRIDED_SLICE:5""",
    (2, 6): """ABS:4 ADD:4 ASSIGN_VARIABLE:1 BROADCAST_ARGS:1 CONV_3D_TRANSPOSE:1 MUL:5 PAD:4 PADV2:4 READ_VARIABLE:1
        REDUCE_ALL:1 REDUCE_PROD:2 STRIDED_SLICE:6 VAR_HANDLE:1""",
    (2, 7): "CAST:2 DEQUANTIZE:5 QUANTIZE:3",
    (2, 8): "BUCKETIZE:1 CAST:3 MULTINOMIAL:1 RANDOM_STANDARD_NORMAL:1 RANDOM_UNIFORM:1 TILE:3 WHERE:2",
    (2, 9): "ARG_MAX:3 ARG_MIN:3 CAST:4 CONV_2D:6 DYNAMIC_UPDATE_SLICE:1 GELU:1",
    (2, 10): "ATAN2:1 RELU_0_TO_1:1 UNSORTED_SEGMENT_MAX:1 UNSORTED_SEGMENT_PROD:1 UNSORTED_SEGMENT_SUM:1",
    (2, 11): "CONV_2D:7 DEPTHWISE_CONV_2D:7 FULLY_CONNECTED:10 MUL:6 SIGN:1 UNSORTED_SEGMENT_MIN:1",
    (2, 12): """ABS:5 BATCH_TO_SPACE_ND:4 CAST:5 EXP:2 FILL:4 MIRROR_PAD:3 SELECT:3 SELECT_V2:2 SIGN:2
        SPACE_TO_BATCH_ND:4 TRANSPOSE:6 UNIDIRECTIONAL_SEQUENCE_LSTM:4""",
    (2, 13): """ADD:5 BITCAST:1 BITWISE_XOR:1 EQUAL:4 FLOOR_DIV:3 FLOOR_MOD:2 GATHER:6 GATHER_ND:4 GREATER_EQUAL:3
        LESS:3 MUL:7 PACK:4 RIGHT_SHIFT:1 TOPK_V2:3 TRANSPOSE_CONV:4""",
    (2, 14): "CONCATENATION:4 RANGE:2 SLICE:6 STRIDED_SLICE:7 TRANSPOSE:7",
    (2, 15): """CAST:6 CONV_2D:8 DILATE:1 FULLY_CONNECTED:11 GATHER:7 LOG:2 REDUCE_WINDOW:1 RSQRT:3
        STABLEHLO_RNG_BIT_GENERATOR:1 STABLEHLO_SCATTER:1 TRANSPOSE_CONV:5""",
    (2, 16): """GATHER_ND:5 STABLEHLO_ADD:1 STABLEHLO_GATHER:1 STABLEHLO_MAXIMUM:1 STABLEHLO_MINIMUM:1
        STABLEHLO_MULTIPLY:1 STABLEHLO_PAD:1 STABLEHLO_REDUCE_WINDOW:1""",
    (2, 17): """CAST:7 DYNAMIC_UPDATE_SLICE:2 FULLY_CONNECTED:12 STABLEHLO_AND:1 STABLEHLO_CASE:1 STABLEHLO_CBRT:1
        STABLEHLO_COMPOSITE:1 STABLEHLO_SHIFT_LEFT:1""",
    (2, 18): "DEQUANTIZE:6 EMBEDDING_LOOKUP:4 FULLY_CONNECTED:13",
    (2, 19): "DYNAMIC_UPDATE_SLICE:3",
    (2, 20): "DYNAMIC_UPDATE_SLICE:4 PAD:5 PADV2:5",
    (2, 21): """CAST:8 CONCATENATION:5 DEQUANTIZE:7 DYNAMIC_UPDATE_SLICE:5 EMBEDDING_LOOKUP:5 EQUAL:5
        FULLY_CONNECTED:14 NOT_EQUAL:4 QUANTIZE:4 SLICE:7 SQRT:2""",
    (2, 22): "DEQUANTIZE:8 DYNAMIC_UPDATE_SLICE:6 TRANSPOSE:8 UNPACK:5",
    (2, 23): """ADD:6 BROADCAST_TO:4 CAST:9 CONCATENATION:6 COS:2 DEQUANTIZE:9 FILL:5 GATHER:8 GATHER_ND:6 GELU:3 MUL:8
        PACK:5 PAD:6 PADV2:6 REVERSE_V2:4 SIN:2 SLICE:8 SOFTMAX:4 SPLIT:5 SPLIT_V:3 TRANSPOSE:9 UNPACK:6""",
}
"""The operator versions that each release of TensorFlow brought."""
_DENSE_BY_CHANNEL = (2, 13)
"""No operator version tells of a dense layer's scale for each channel. This is the oldest release that was tried."""


def oldest_release(module: Module) -> str:
    values = (value for graph in module.graphs for value in graph.values())
    scales = [value.type.quantization for value in values if value.type.quantization]
    # No operator version tells of blocks either, and LiteRT 1.4 loads them and computes garbage.
    if any(quantization.block_shape for quantization in scales):
        return "LiteRT 2.4"
    if any(quantization.block_size for quantization in scales):
        return "LiteRT 2.1.4"
    nodes = {(node.op, max(node.version, least_version(node)), _is_dense_by_channel(node)) for node in _nodes(module)}
    releases = [release for op, version, _ in nodes for release in _releases_needed(op, version)]
    releases += [_DENSE_BY_CHANNEL for _, _, is_by_channel in nodes if is_by_channel]
    return "TensorFlow Lite {}.{}".format(*max(releases, default=_OLDEST))


def _nodes(module: Module) -> Iterator[Node]:
    return (node for graph in module.graphs for node in graph)


def _releases_needed(op: str, version: int) -> Iterator[tuple[int, int]]:
    for release, entries in _NEW_IN.items():
        for name, _, first_version in (entry.partition(":") for entry in entries.split()):
            if name == op and version >= int(first_version):
                yield release


def _is_dense_by_channel(node: Node) -> bool:
    weights = node.inputs[1] if node.op == "FULLY_CONNECTED" else None
    return bool(weights and weights.type.quantization and not weights.type.quantization.per_tensor)
