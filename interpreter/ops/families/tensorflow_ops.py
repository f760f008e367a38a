"""TensorFlow's operators that old converters left as custom ones, and that ONE resolves to builtins."""

from typing import Any

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require, require_supported
from interpreter.ops.contract.custom_options import custom_options, typed_option
from interpreter.ops.contract.registry import ANY, F32, I32, I64, QUANTIZED, find_operator, operator
from interpreter.ops.families.pooling import PoolingLayer


def _run_as(op: Op, builtin: str, **options: Any) -> Execute:
    equivalent = op.seen_as(builtin, **options)
    entry = find_operator(equivalent.node)
    if entry is None or op.input(0).dtype not in entry.dtypes:
        raise NoIntegerKernel
    return entry.configure(equivalent)


@operator("AddV2", dtypes=(F32, I32, I64, *QUANTIZED), custom=True, note="as ADD")
def add_v2(op: Op) -> Execute:
    return _run_as(op, "ADD")


@operator("BatchMatMulV2", "MatMul", dtypes=(F32, *QUANTIZED), custom=True, note="as BATCH_MATMUL")
def matmul(op: Op) -> Execute:
    options = custom_options(op)
    names = ("transpose_a", "transpose_b") if op.node.label == "MatMul" else ("adj_x", "adj_y")
    adj_x, adj_y = (typed_option(options, name, bool, False) for name in names)
    return _run_as(op, "BATCH_MATMUL", adj_x=adj_x, adj_y=adj_y)


@operator("BroadcastTo", dtypes=ANY, custom=True, note="as BROADCAST_TO")
def broadcast_to(op: Op) -> Execute:
    return _run_as(op, "BROADCAST_TO")


@operator("SplitV", dtypes=ANY, custom=True, note="as SPLIT_V")
def split_v(op: Op) -> Execute:
    return _run_as(op, "SPLIT_V", num_splits=len(op.outputs))


def _spatial_sizes(options: dict[str, Any], name: str) -> list[int]:
    sizes = typed_option(options, name, list)
    require(len(sizes) == 4 and all(isinstance(size, int) for size in sizes), f"its {name} must be four integers")
    require_supported(sizes[0] == sizes[3] == 1, "pooling across the batch or the channels")
    return sizes[1:3]


@operator("MaxPoolWithArgmax", dtypes=(F32,), custom=True)
def max_pool_with_argmax(op: Op) -> Execute:
    """The second result holds each maximum's flat index within its image, or within the whole batch."""
    options = custom_options(op)
    sizes = [*_spatial_sizes(options, "ksize"), *_spatial_sizes(options, "strides")]
    geometry = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), sizes))
    padding = typed_option(options, "padding", str)
    index_type = op.outputs[-1].dtype
    require(padding in ("SAME", "VALID"), f"its padding is {padding!r}")
    require(index_type in (I32, I64), f"its indices must be int32 or int64, not {index_type}")
    across_batch = typed_option(options, "include_batch_in_index", bool, False)
    pool = PoolingLayer.of(op.seen_as("MAX_POOL_2D", padding=padding, **geometry))
    op.returns(pool.shape, pool.shape, dtype=(F32, index_type))
    window = pool.window
    shape = op.input(0).shape[0 if across_batch else 1 :]
    places = window.padded(np.arange(np.prod(shape), dtype=index_type.numpy).reshape(shape), -1)

    def execute(x: Array) -> tuple[Array, Array]:
        best = np.full((len(x), *pool.shape), -np.inf, np.float32)
        indices = np.full(best.shape, -1, index_type.numpy)
        for (_, values), (_, place) in zip(window.taps(window.padded(x, -np.inf)), window.taps(places)):
            better = (values > best) | (indices < 0)  # until a cell inside the image has been seen, anything is
            np.copyto(best, values, where=better)
            np.copyto(indices, place, where=better)
        return best, indices

    return execute
