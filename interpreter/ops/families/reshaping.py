"""Operators that only relabel a tensor's axes, or report its shape. Quantized codes pass through as they are."""

import math

import numpy as np

from interpreter.ir.types import Shape
from interpreter.ops.contract.batching import normal_axis
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.registry import ANY, I32, I64, Trait, operator


def single_int(operand: Tensor) -> int:
    """The value of an operand that holds one axis or one count."""
    require(operand.size == 1, f"{operand.name!r} must hold one number, not {operand.size}")
    return operand.ints()[0]


def sizes_in(operand: Tensor) -> Shape:
    """The value of an operand that holds a shape."""
    require(operand.rank == 1, f"{operand.name!r} must be a vector of sizes, not of shape {list(operand.shape)}")
    require(min(sizes := operand.ints(), default=0) >= 0, f"{operand.name!r} holds a negative size: {list(sizes)}")
    return sizes


def _reshaped(op: Op, shape: Shape) -> Execute:
    op.returns(shape)
    return lambda x, *_: x.reshape(len(x), *shape)


def _requested_shape(op: Op) -> Shape:
    operand = op.optional(1)
    option = op.options["new_shape"]
    if operand is not None and operand.rank == 1 and operand.dtype.is_integer:
        return operand.ints() if operand.size else ()
    if option is None:  # ONE reads the result's stored shape then
        return op.declared[0].shape
    return () if tuple(option) == (0,) and op.input(0).size else tuple(option)  # old converters wrote [0] for a scalar


@operator("RESHAPE", dtypes=ANY, traits=Trait.MOVES)
def reshape(op: Op) -> Execute:
    x = op.input(0)
    requested = _requested_shape(op)
    problem = f"it cannot reshape {list(x.shape)} to {list(requested)}"
    require(min(requested, default=0) >= -1 and requested.count(-1) <= 1, problem)
    # A zero on both sides cancels, which leaves the other dimensions to decide the free one.
    held = math.prod(filter(None, x.shape)) if 0 in requested else x.size
    free = held // math.prod(dim for dim in requested if dim > 0)
    shape = tuple(free if dim == -1 else dim for dim in requested)
    require(math.prod(shape) == x.size, problem)
    return _reshaped(op, shape)


@operator("SQUEEZE", dtypes=ANY, traits=Trait.MOVES)
def squeeze(op: Op) -> Execute:
    x = op.input(0)
    units = {axis for axis, dim in enumerate(x.shape) if dim == 1}
    dropped = {normal_axis(axis, x.rank) for axis in op.options["squeeze_dims"] or ()} or units
    require(dropped <= units, f"it cannot squeeze axes {sorted(dropped - units)} of {list(x.shape)}")
    return _reshaped(op, tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped))


@operator("EXPAND_DIMS", dtypes=ANY, traits=Trait.MOVES)
def expand_dims(op: Op) -> Execute:
    x = op.input(0)
    axis = normal_axis(single_int(op.input(1)), x.rank + 1)
    return _reshaped(op, (*x.shape[:axis], 1, *x.shape[axis:]))


def permutation(op: Op) -> Shape:
    """For each axis of a TRANSPOSE's result, the input axis that it comes from, counted from 0."""
    rank = op.input(0).rank
    given = op.input(1).ints()
    order = tuple(normal_axis(axis, rank) for axis in given)
    require(sorted(order) == list(range(rank)), f"{list(given)} is not a permutation of {rank} axes")
    return order


@operator("TRANSPOSE", dtypes=ANY, traits=Trait.MOVES)
def transpose(op: Op) -> Execute:
    order = permutation(op)
    op.returns([op.input(0).shape[axis] for axis in order])
    with_rows = (0, *(axis + 1 for axis in order))
    return lambda x, _: x.transpose(with_rows)


@operator("SHAPE", "RANK", dtypes=ANY, shape_only=True)
def shape_or_rank(op: Op) -> Execute:
    x = op.input(0)
    dtype = op.output.dtype
    require(dtype in (I32, I64), f"its result must be int32 or int64, not {dtype}")
    answer = np.array([x.shape if op.node.op == "SHAPE" else x.rank], dtype.numpy)
    op.returns(answer.shape[1:], dtype=dtype)
    return lambda _: answer


@operator("DENSIFY", dtypes=ANY)
def densify(op: Op) -> Execute:
    """The IR holds sparse constants dense already."""
    return _reshaped(op, op.input(0).shape)
