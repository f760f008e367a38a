"""Resource variables. The runtime swaps a handle for its content, so these kernels only pass values along."""

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.graph import Node
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op
from interpreter.ops.contract.registry import ANY, operator

UNSET: Array = np.zeros(0, [("unset", bool)])
"""The content of a resource that nothing has been stored in."""


def resource_key(node: Node) -> str | None:
    """The name of the resource that `node` gives a handle to."""
    if node.op == "VAR_HANDLE":
        return f"variable {node.options['container'] or ''}/{node.options['shared_name'] or ''}"
    return f"table {node.options['table_id']}" if node.op == "HASHTABLE" else None


@operator("VAR_HANDLE", "HASHTABLE", dtypes=ANY, typed_by=None)
def handle(op: Op) -> Execute:
    op.returns(())
    key = np.array([resource_key(op.node)], object)
    return lambda: key


@operator("READ_VARIABLE", dtypes=ANY, typed_by=None)
def read_variable(op: Op) -> Execute:
    op.returns(op.input(0).shape)

    def read(content: Array) -> Array:
        if content.dtype == UNSET.dtype:
            raise ModelError("it reads a variable that was never assigned")
        return content

    return read


@operator("ASSIGN_VARIABLE", dtypes=ANY, typed_by=1, updates=(0,))
def assign_variable(op: Op) -> Execute:
    op.returns(op.input(1).shape)
    return lambda _, new: new
