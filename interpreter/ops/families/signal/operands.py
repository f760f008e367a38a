"""What the signal operators ask of their operands and options, and the state that some keep to themselves."""

from collections.abc import Callable

import numpy as np

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.context import Op, Tensor, require
from interpreter.ops.contract.custom_options import custom_options, typed_option
from interpreter.ops.families.state import UNSET


def typed(op: Op, *dtypes: DType) -> list[Tensor]:
    require(len(op.node.inputs) == len(dtypes), f"it has {len(op.node.inputs)} inputs, not {len(dtypes)}")
    inputs = [op.input(at) for at in range(len(dtypes))]
    for tensor, dtype in zip(inputs, dtypes):
        require(tensor.dtype is dtype, f"{tensor.name!r} must be {dtype}, not {tensor.dtype}")
    return inputs


def vectors(op: Op, *dtypes: DType) -> list[Tensor]:
    inputs = typed(op, *dtypes)
    for tensor in inputs:
        require(tensor.rank == 1, f"{tensor.name!r} must be a vector, not {list(tensor.shape)}")
    return inputs


def number(op: Op, name: str, least: int = 0, most: int = (1 << 31) - 1) -> int:
    found = typed_option(custom_options(op), name, int)
    require(least <= found <= most, f"its option {name!r} must be within {least} and {most}, not {found}")
    return found


def or_zeros(shape: Shape, dtype: DType) -> Callable[[Array], Array]:
    """Reads an operator's own state, which starts at zero."""
    zeros = np.broadcast_to(np.zeros((), dtype.numpy), (1, *shape))
    return lambda state: zeros if state.dtype == UNSET.dtype else state
