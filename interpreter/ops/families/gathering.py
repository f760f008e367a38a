"""Operators that read a table at indices that are data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.batching import normal_axis, reject_rows
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.contract.registry import ANY, F32, U8, Trait, operator
from interpreter.ops.numerics.elementwise import operands


def require_indices(indices: Tensor) -> None:
    require(indices.dtype.is_integer, f"{indices.name!r} must hold integer indices, not {indices.dtype}")


def reject_out_of_range(indices: Array, size: int | Shape, what: str = "index") -> None:
    """Fail the rows with an index outside `range(size)`. Several sizes go with the last axis of `indices`."""
    sizes = np.asarray(size, np.int64)
    bad = (indices < 0) | (indices >= sizes)

    def reason(row: int) -> str:
        limit = np.broadcast_to(sizes, bad.shape)[row][bad[row]].flat[0]
        return f"{what} {indices[row][bad[row]].flat[0]} is out of range for a size of {limit}"

    reject_rows(bad, reason)


@dataclass(frozen=True)
class Gather:
    """A table of shape `table` is read along `axis`; the first `batch_dims` axes pair up with those of the indices."""

    table: Shape
    indices: Shape
    axis: int = 0
    batch_dims: int = 0

    @classmethod
    def of(cls, op: Op) -> Self:
        """Reads it from a GATHER."""
        table = op.input(0).shape
        indices = op.input(1).shape
        axis = normal_axis(op.options["axis"], len(table))
        given = op.options["batch_dims"]
        batch_dims = given + len(indices) if given < 0 else given
        paired = 0 <= batch_dims <= min(axis, len(indices)) and table[:batch_dims] == indices[:batch_dims]
        require(paired, f"batch_dims {given} does not suit {list(table)} and {list(indices)} on axis {axis}")
        return cls(table, indices, axis, batch_dims)

    @property
    def shape(self) -> Shape:
        return (*self.table[: self.axis], *self.indices[self.batch_dims :], *self.table[self.axis + 1 :])

    def __call__(self, table: Array, indices: Array) -> Array:
        """The indices have been checked. The axes of `table` behind `axis` may be of any size."""
        axis = self.axis
        count = max(len(table), len(indices))
        behind = table.shape[self.axis + 2 :]
        if not self.batch_dims and len(indices) == 1 and table.flags.c_contiguous:
            return np.asarray(table.take(indices[0], axis + 1))
        if not axis and len(table) == 1 and table.flags.c_contiguous:
            return np.asarray(table[0].take(indices, 0))
        # One index array for each axis up to the gathered one, laid out as the result is.
        outer = (len(table), *self.table[:axis])
        inner = self.indices[self.batch_dims :]
        grids = [grid.reshape(*grid.shape, *[1] * len(inner)) for grid in np.indices(outer, sparse=True)]
        aligned = indices.reshape(
            len(indices), *outer[1 : self.batch_dims + 1], *[1] * (axis - self.batch_dims), *inner
        )
        return np.asarray(table[(*grids, aligned)]).reshape(count, *outer[1:], *inner, *behind)


def _decoding(gather: Gather, table: Tensor, dtype: DType) -> Callable[[Array, Array], Array]:
    """Gather codes together with their quantization parameters, so that only what is read is dequantized."""
    quantization = table.quantization
    assert quantization is not None
    block = quantization.block_size
    behind = table.rank - gather.axis - 1

    def read_blocks(parameter: Array, indices: Array, blocks: Shape) -> Array:
        found = parameter[indices // blocks[0] if len(parameter) > 1 else np.zeros_like(indices)]
        for axis in range(-behind, 0):
            if parameter.shape[axis] > 1:
                found = found.take(np.arange(table.shape[axis]) // blocks[axis], axis)
        return np.asarray(found)

    if quantization.block_shape and gather.axis:
        return lambda codes, indices: gather(table.real(codes), indices).astype(dtype.numpy, copy=False)

    def read(parameter: Array, indices: Array) -> Array:
        if quantization.per_tensor:
            return parameter
        if quantization.block_shape:
            return read_blocks(parameter, indices, quantization.block_shape)
        if block and gather.axis == table.rank - 1:
            return gather(parameter[None], indices // block)
        if block:
            return gather(parameter[None], indices).repeat(block, -1)
        along_axis = parameter.reshape(-1, *[1] * (table.rank - quantization.axis - 1))
        shape = np.broadcast_shapes(along_axis.shape, (*table.shape[: gather.axis + 1], *[1] * behind))
        return gather(np.broadcast_to(along_axis, (1, *shape)), indices)

    zero_points = quantization.zero_point
    one_zero_point = zero_points.flat[0] if zero_points.size and np.ptp(zero_points) == 0 else None

    def execute(codes: Array, indices: Array) -> Array:
        zero_point = read(zero_points, indices) if one_zero_point is None else one_zero_point
        real: Array = np.subtract(gather(codes, indices), zero_point, dtype=np.float32)
        real *= read(quantization.scale, indices)
        if quantization.offset is not None:
            real += read(quantization.offset, indices)
        return real.astype(dtype.numpy, copy=False)

    return execute


def _lookup(op: Op, gather: Gather, table: Tensor, indices: Tensor) -> Callable[[Array, Array], Array]:
    require_indices(indices)
    dtype = op.output.dtype
    decoded = table.is_quantized and dtype in (F32, DType.FLOAT16)
    if table.quantization and op.output.quantization and not decoded:
        # Scales that differ along the gathered axis cannot follow their codes into the result.
        scales = table.quantization
        along_gathered = scales.block_size or (not scales.per_tensor and scales.axis == gather.axis)
        if dtype is not table.dtype or (along_gathered and op.output.quantization.per_tensor):
            raise NoIntegerKernel
    op.returns(gather.shape, dtype=dtype if decoded else table.dtype)
    read = _decoding(gather, table, dtype) if decoded else gather

    def execute(rows: Array, positions: Array) -> Array:
        reject_out_of_range(positions, table.shape[gather.axis])
        return read(rows, positions.astype(np.intp, copy=False))

    return execute


@operator(
    "GATHER",
    dtypes=ANY,
    note="a quantized table may give a float result",
    traits=Trait.PARTIAL | Trait.PICKS | Trait.LOOKS_UP,
)
def gather(op: Op) -> Execute:
    return _lookup(op, Gather.of(op), *operands(op, 2))


@operator(
    "EMBEDDING_LOOKUP",
    dtypes=ANY,
    typed_by=1,
    note="a quantized table may give a float result",
    traits=Trait.PARTIAL | Trait.PICKS | Trait.LOOKS_UP,
)
def embedding_lookup(op: Op) -> Execute:
    indices, table = op.inputs
    require(table.rank >= 1, "its table is a scalar")
    read = _lookup(op, Gather(table.shape, indices.shape), table, indices)
    scales = table.quantization
    symmetric = scales is not None and not scales.block_shape and not scales.zero_point.any()
    if table.dtype is U8 and symmetric and not op.output.dtype.is_integer:
        return lambda positions, rows: read(rows.view(np.int8), positions)  # old converters labelled int8 as uint8
    return lambda positions, rows: read(rows, positions)


@operator("GATHER_ND", dtypes=ANY, traits=Trait.PARTIAL | Trait.PICKS | Trait.LOOKS_UP)
def gather_nd(op: Op) -> Execute:
    table, indices = op.inputs
    require_indices(indices)
    fits = indices.rank >= 1 and indices.shape[-1] <= table.rank
    require(fits, f"indices of shape {list(indices.shape)} cannot address {list(table.shape)}")
    *outer, depth = indices.shape
    op.returns((*outer, *table.shape[depth:]))

    def execute(rows: Array, positions: Array) -> Array:
        reject_out_of_range(positions, table.shape[:depth])
        row = np.broadcast_to(np.arange(len(rows)).reshape(-1, *[1] * len(outer)), (len(rows), *outer))
        return np.asarray(rows[(row, *np.moveaxis(positions, -1, 0))])

    return execute
