"""What a model's graph says about the meaning of its tensors."""

from interpreter.ir import Node, Value

_REARRANGING = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CAST", "QUANTIZE", "DEQUANTIZE"})


def is_real(value: Value) -> bool:
    """Whether it holds real numbers, as floats or as codes, rather than indices, truths or text."""
    return value.type.is_quantized or value.type.dtype.numpy.kind == "f"


def is_conversion(node: Node) -> bool:
    """Whether it gives the same real values in another encoding."""
    if node.op == "CAST":
        return all(value and value.type.dtype.numpy.kind == "f" for value in (*node.inputs, *node.outputs))
    return node.op in ("QUANTIZE", "DEQUANTIZE")


def computed_value(value: Value) -> Value:
    """What `value` is only reshaped or converted from."""
    while (node := value.producer) and node.op in _REARRANGING and (source := node.inputs[0]):
        value = source
    return value
