"""FULLY_CONNECTED."""

from interpreter.backends.native.kernels.linear import on_vectors
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.ops.contract.context import Op
from interpreter.ops.families.dense import Dense


@lowering("FULLY_CONNECTED")
def fully_connected(op: Op) -> Lowered | None:
    if len(op.outputs) > 1:
        return None
    dense = Dense.of(op)
    return on_vectors(dense.linear, (dense.batch, dense.depth))
