"""Small questions about nodes that several rules ask."""

from typing import cast

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType
from interpreter.ops.contract.registry import find_operator

ACTIVATION = "fused_activation_function"
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def operand(node: Node, position: int) -> Value:
    """An input that the node is known to have, since its operator has accepted it."""
    return cast(Value, node.inputs[position])


def optional(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def unmarked_state(node: Node) -> dict[int, Value]:
    """The inputs that the node updates although they are computed or constant, by position."""
    entry = find_operator(node)
    updated = {position: optional(node, position) for position in (entry.updates(node) if entry else ())}
    return {
        position: value
        for position, value in updated.items()
        if value is not None and not value.is_variable and value.type.dtype is not DType.RESOURCE
    }


def constant_ints(value: Value | None) -> list[int] | None:
    if value is None or value.data is None or not value.is_constant or not value.type.dtype.is_integer:
        return None
    return list(value.data.reshape(-1).tolist())


def scalar(value: Value | None) -> float | None:
    """The number in a float constant of one element."""
    if value is None or value.data is None or not value.is_constant or value.data.size != 1 or not is_float(value):
        return None
    return float(value.data.item())


def is_float(value: Value) -> bool:
    return value.type.dtype is DType.FLOAT32


def has_one_scale(value: Value) -> bool:
    """Whether an element means the same wherever it stands. True of tensors that are not quantized."""
    return value.type.quantization is None or value.type.quantization.per_tensor


def same_encoding(a: Value, b: Value) -> bool:
    """Whether equal bits mean equal numbers in both, at any position."""
    if a.type.dtype is not b.type.dtype:
        return False
    return not a.type.dtype.is_integer or (a.type.quantization == b.type.quantization and has_one_scale(a))
