"""TensorFlow's operators that old converters left as custom ones."""

from typing import Any

from interpreter.errors import ModelError
from interpreter.ir.graph import Node
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.custom_options import custom_options
from interpreter.ops.contract.registry import find_operator
from interpreter.ops.families import tensorflow_ops
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_BUILTINS = {
    "AddV2": "ADD",
    "BatchMatMulV2": "BATCH_MATMUL",
    "BroadcastTo": "BROADCAST_TO",
    "MatMul": "BATCH_MATMUL",
    "SplitV": "SPLIT_V",
}


def has_stock_kernel(node: Node) -> bool:
    """False where a user has registered another kernel under the same code."""
    entry = find_operator(node)
    return entry is not None and entry.configure.__module__ == tensorflow_ops.__name__


@rule("CUSTOM", exact=True)
def resolve_custom_operators(node: Node, edit: Rewriter) -> bool:
    """AddV2, BatchMatMulV2, BroadcastTo, MatMul and SplitV become the builtins that they run as."""
    if node.label not in _BUILTINS or not has_stock_kernel(node):
        return False
    try:
        stored = custom_options(Op(node, [], [], edit.module.weight_mode))
    except ModelError:
        return False  # running the model will tell
    options: dict[str, Any] = {}
    if _BUILTINS[node.label] == "BATCH_MATMUL":
        names = ("transpose_a", "transpose_b") if node.label == "MatMul" else ("adj_x", "adj_y")
        options = {flag: bool(stored.get(name)) for flag, name in zip(("adj_x", "adj_y"), names)}
    elif node.label == "SplitV":
        options = {"num_splits": len(node.outputs)}
    edit.replace(node, _BUILTINS[node.label], node.inputs, options)
    return True
