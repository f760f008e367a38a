"""Elementwise operators on narrow codes as tables. The numpy kernel fills them, so they are exact on any backend."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.types import Array
from interpreter.ops.contract.batching import EveryRowFails
from interpreter.ops.contract.binding import configure
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.ops.numerics.tables import all_codes


def code_table(op: Op) -> Array | None:
    """The node's result for every code. The table has an axis for each operand, indexed by the code as unsigned.

    None unless the operands have at most 16 bits together, and the node treats every element alike and never fails.
    """
    inputs = op.inputs
    if any(x.dtype.numpy.kind not in "iu" for x in inputs) or sum(x.dtype.numpy.itemsize for x in inputs) > 2:
        return None
    return tabulated(op, np.meshgrid(*(all_codes(x.dtype) for x in inputs), indexing="ij"))


def tabulated(op: Op, grids: Sequence[Array]) -> Array | None:
    """The results for operands of one shape. None unless every element is treated alike and none of these fails."""
    inputs = op.inputs
    elementwise = has_trait(op.node, Trait.UNARY if len(inputs) == 1 else Trait.BINARY)
    if not elementwise or op.depends_on_position:
        return None
    if any(t.quantization and not t.quantization.per_tensor for t in (*inputs, op.output)):
        return None
    try:
        operands = [x.specialized(grid.shape) for x, grid in zip(inputs, grids)]
        execute = configure(replace(op, operands=operands, numerics=replace(op.numerics, lanes=1)))
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(execute(*(grid[None] for grid in grids))[0])
    except (ModelError, EveryRowFails):
        return None
