"""FULLY_CONNECTED."""

from interpreter.backends.native.kernels.linear import in_blocks, on_vectors
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.ops.contract.context import Op
from interpreter.ops.families.dense import Dense
from interpreter.ops.numerics.linear import Arithmetic


@lowering("FULLY_CONNECTED")
def fully_connected(op: Op) -> Lowered | None:
    if len(op.outputs) > 1:
        return None
    dense = Dense.of(op)
    lower = in_blocks if dense.linear.arithmetic is Arithmetic.BLOCKWISE else on_vectors
    return lower(dense.linear, (dense.batch, dense.depth))
