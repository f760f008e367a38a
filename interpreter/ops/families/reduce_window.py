"""A reduction over windows of any rank, without padding."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter.ir.types import Array, DType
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


@operator("REDUCE_WINDOW", dtypes=(F32, DType.FLOAT64, I32, I64, *QUANTIZED, BOOL))
def reduce_window(op: Op) -> Execute:
    x, initial, name = op.input(0), op.input(1), op.options["reduce_function"]
    require_supported(name in _FUNCTIONS, f"the reduction {name}")
    require(initial.size == 1 and initial.dtype is x.dtype, f"its initial value must be one {x.dtype}")
    window, strides, dilations = geometry = [operand.ints() for operand in op.inputs[2:]]
    fits = all(len(sizes) == x.rank and min(sizes, default=1) > 0 for sizes in geometry)
    require(fits, f"its window, strides and dilations must each be {x.rank} positive numbers")
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]
    shape = [len(range(0, dim - extent + 1, stride)) for dim, extent, stride in zip(x.shape, reach, strides)]
    op.returns(shape)
    combine, dtype = _FUNCTIONS[name], x.dtype.numpy
    visited = (slice(None), *(slice(None, None, step) for step in (*strides, *dilations)))

    def execute(rows: Array, first: Array, *_: Array) -> Array:
        if 0 in shape:
            return np.empty((1, *shape), dtype)
        windows = sliding_window_view(rows, (1, *reach)).squeeze(x.rank + 1)[visited]
        reduced = combine.reduce(windows, tuple(range(-x.rank, 0)))
        return np.asarray(combine(per_row(first, x.rank), reduced)).astype(dtype, copy=False)

    return execute
