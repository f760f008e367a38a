"""FULLY_CONNECTED."""

from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.product import multiply
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.program import Program
from interpreter.ops.context import Op
from interpreter.ops.dense import Dense


@lowering("FULLY_CONNECTED")
def fully_connected(op: Op) -> Lowered | None:
    dense = Dense.of(op)
    if (filters := Filters.of(dense.linear)) is None:
        return None

    def build(program: Program) -> None:
        x = program.dense(dense.linear.x).reshaped((dense.batch, 1, dense.depth))
        result = program.result(op.output, dense=True).reshaped((dense.batch, 1, dense.linear.channels))
        multiply(program, filters, x, result)

    return Lowered(build)
