"""A reduction over windows of any rank, without padding."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import BOOL, F32, I32, I64, QUANTIZED, operator
from interpreter.ops.families.padding import per_row

_FUNCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "ALL": np.logical_and,
    "ANY": np.logical_or,
}


class Windows:
    def __init__(self, within: Shape, window: Shape, strides: Shape, dilations: Shape) -> None:
        rank = len(within)
        fits = all(len(sizes) == rank and min(sizes, default=1) > 0 for sizes in (window, strides, dilations))
        require(fits, f"its window, strides and dilations must each be {rank} positive numbers")
        self._reach = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]
        self._visited = (slice(None), *(slice(None, None, step) for step in (*strides, *dilations)))
        self.shape = tuple(
            len(range(0, dim - reach + 1, step)) for dim, reach, step in zip(within, self._reach, strides)
        )

    def reduce(self, combine: np.ufunc, rows: Array, first: Array) -> Array:
        if 0 in self.shape:
            return np.empty((1, *self.shape), rows.dtype)
        rank = len(self.shape)
        windows = sliding_window_view(rows, (1, *self._reach)).squeeze(rank + 1)[self._visited]
        reduced = combine.reduce(windows, tuple(range(-rank, 0)))
        return np.asarray(combine(per_row(first, rank), reduced)).astype(rows.dtype, copy=False)


@operator("REDUCE_WINDOW", dtypes=(F32, DType.FLOAT64, I32, I64, *QUANTIZED, BOOL))
def reduce_window(op: Op) -> Execute:
    x = op.input(0)
    initial = op.input(1)
    name = op.options["reduce_function"]
    require_supported(name in _FUNCTIONS, f"the reduction {name}")
    require(initial.size == 1 and initial.dtype is x.dtype, f"its initial value must be one {x.dtype}")
    windows = Windows(x.shape, *(operand.ints() for operand in op.inputs[2:]))
    op.returns(windows.shape)
    return lambda rows, first, *_: windows.reduce(_FUNCTIONS[name], rows, first)
