"""Adds a CAST where TICO leaves one of PyTorch's type promotions implicit, as in the int64 sum of a bool mask.

PyTorch keeps the sum or the product of two masks as bool. Those become LOGICAL_OR and LOGICAL_AND.
"""

from dataclasses import replace

from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.types import DType, TensorType

_PROMOTED_OPERANDS = {
    **dict.fromkeys(("SUM", "CUMSUM", "MEAN"), slice(1)),
    **dict.fromkeys(("DIV", "POW", "CONCATENATION"), slice(None)),
    **dict.fromkeys(("EXP", "LOG", "SQRT", "RSQRT", "SIN", "COS", "TANH", "LOGISTIC"), slice(None)),
}
_ON_BOOLS = {"ADD": "LOGICAL_OR", "MUL": "LOGICAL_AND"}
_LADDER = (DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.FLOAT32)


def spell_out_promotions(graph: Graph) -> None:
    for node in [node for node in graph if node.op in _ON_BOOLS and len(node.outputs) == 1]:
        if all(value and value.type.dtype is DType.BOOL for value in (*node.inputs, *node.outputs)):
            graph.replace_node(node, Node(_ON_BOOLS[node.op], node.inputs, node.outputs, origins=node.origins))
    for node in [node for node in graph if node.op in _PROMOTED_OPERANDS and node.outputs]:
        result = node.outputs[0].type
        for position, value in enumerate(node.inputs[_PROMOTED_OPERANDS[node.op]]):
            if value is not None and _is_below(value.type, result):
                promoted = Value(f"{node.name}/promoted_{position}", replace(value.type, dtype=result.dtype))
                graph.insert(Node("CAST", [value], [promoted], origins=node.origins), before=node)
                node.set_input(position, promoted)


def _is_below(operand: TensorType, result: TensorType) -> bool:
    plain = all(kind.dtype in _LADDER and kind.quantization is None for kind in (operand, result))
    return plain and _LADDER.index(operand.dtype) < _LADDER.index(result.dtype)
