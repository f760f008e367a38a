"""The operators of StableHLO that LiteRT has kernels for. JAX's converter leaves them in a model."""

import math

import numpy as np

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import BOOL, I32, I64, QUANTIZED, operator
from interpreter.ops.families.padding import per_row
from interpreter.ops.families.reduce_window import Windows
from interpreter.ops.numerics.elementwise import FLOATS, common_shape, operands

_NUMBERS = (*FLOATS, *QUANTIZED, I32, I64, DType.UINT16, DType.UINT32, DType.UINT64)
_FUNCTIONS: dict[str, np.ufunc] = {
    "STABLEHLO_ADD": np.add,
    "STABLEHLO_MULTIPLY": np.multiply,
    "STABLEHLO_MAXIMUM": np.maximum,
    "STABLEHLO_MINIMUM": np.minimum,
    "STABLEHLO_AND": np.bitwise_and,
    "STABLEHLO_SHIFT_LEFT": np.left_shift,
}
_IN_BODIES = _FUNCTIONS | {
    "ADD": np.add,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
}


def _sizes(op: Op, name: str, default: Shape = ()) -> Shape:
    return tuple(op.options.get(name) or default)


def _body_function(op: Op) -> np.ufunc | None:
    """None for a body without operators, which hands on its second operand."""
    names = [node.op for graph in op.node.subgraphs for node in graph]
    require_supported(len(names) <= 1 and _IN_BODIES.keys() >= set(names), f"a body of {', '.join(names)}")
    return _IN_BODIES[names[0]] if names else None


@operator("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", dtypes=(*_NUMBERS, BOOL))
@operator("STABLEHLO_AND", dtypes=(*QUANTIZED, I32, I64, BOOL))
@operator("STABLEHLO_SHIFT_LEFT", dtypes=(*QUANTIZED, I32))
def elementwise(op: Op) -> Execute:
    a, b = operands(op, 2)
    require(a.shape == b.shape, "its inputs differ in shape")
    op.returns(common_shape(a, b))
    return lambda x, y: _FUNCTIONS[op.node.op](x, y)


class _Spread:
    """Elements `steps` apart, with filler between them and at the ends. A negative end crops."""

    def __init__(self, shape: Shape, low: Shape, high: Shape, steps: Shape) -> None:
        fits = len(shape) == len(low) == len(high) == len(steps) and min(steps, default=1) > 0
        require(fits, f"its padding does not suit {list(shape)}")
        sizes = [max((size - 1) * step + 1, 0) + a + b for size, a, b, step in zip(shape, low, high, steps)]
        self.shape = tuple(max(size, 0) for size in sizes)
        self._source = [slice(None)]
        self._target = [slice(None)]
        for size, start, step, room in zip(shape, low, steps, self.shape):
            first = max(-(start // step), 0)
            count = max(min(size, -((start - room) // step)) - first, 0)
            self._source.append(slice(first, first + count))
            self._target.append(slice(start + first * step, start + (first + count) * step, step))

    def __call__(self, x: Array, filler: Array) -> Array:
        result = np.empty((max(len(x), len(filler)), *self.shape), x.dtype)
        result[...] = per_row(filler, len(self.shape))
        result[tuple(self._target)] = x[tuple(self._source)]
        return result


@operator("STABLEHLO_PAD", dtypes=(*_NUMBERS, BOOL))
def pad(op: Op) -> Execute:
    x, filler = operands(op, 2)
    require(filler.size == 1 and filler.dtype is x.dtype, f"its filler must be one {x.dtype}")
    steps = tuple(gap + 1 for gap in _sizes(op, "interior_padding"))
    spread = _Spread(x.shape, _sizes(op, "edge_padding_low"), _sizes(op, "edge_padding_high"), steps)
    op.returns(spread.shape)
    return spread


@operator("STABLEHLO_REDUCE_WINDOW", dtypes=(*_NUMBERS, BOOL))
def reduce_window(op: Op) -> Execute:
    x, initial = operands(op, 2)
    combine = _body_function(op)
    require(initial.size == 1 and initial.dtype is x.dtype, f"its initial value must be one {x.dtype}")
    require(combine, "its body is empty")
    ones = (1,) * x.rank
    padding = _sizes(op, "padding", (0, 0) * x.rank)
    spread = _Spread(x.shape, padding[::2], padding[1::2], _sizes(op, "base_dilations", ones))
    geometry = (_sizes(op, name, ones) for name in ("window_dimensions", "window_strides", "window_dilations"))
    windows = Windows(spread.shape, *geometry)
    op.returns(windows.shape)
    return lambda rows, first: windows.reduce(combine or np.add, spread(rows, first), first)


class _Addresses:
    """For each element of a gather's result or a scatter's updates: where in the operand it lies, axis by axis."""

    def __init__(self, op: Op, window_axes: Shape, dropped: Shape, indexed: Shape) -> None:
        table = op.input(0)
        indices = op.input(1)
        self._vector_axis = op.options.get("index_vector_dim", 0)
        require(indices.dtype in (I32, I64) and 0 <= self._vector_axis <= indices.rank, "its indices are malformed")
        batch = list(indices.shape) + [1] * (self._vector_axis == indices.rank)
        self._given = tuple(batch)
        require(batch.pop(self._vector_axis) == len(indexed), "its index vectors do not have the stated length")
        self.kept = [axis for axis in range(table.rank) if axis not in dropped]
        rank = len(batch) + len(window_axes)
        distinct = len(set(window_axes) & set(range(rank))) == len(window_axes) == len(self.kept)
        require(distinct and set(indexed) <= set(range(table.rank)), "its dimension numbers do not fit together")
        self._batch = batch
        self._window_axes = window_axes
        self._indexed = indexed
        self._rank = table.rank

    def shape(self, window: list[int]) -> Shape:
        batch = iter(self._batch)
        sizes = dict(zip(self._window_axes, window))
        return tuple(sizes[axis] if axis in sizes else next(batch) for axis in range(len(self._batch) + len(window)))

    def __call__(self, indices: Array, shape: Shape, last_starts: Shape | None = None) -> list[Array]:
        vectors = np.moveaxis(indices.astype(np.int64).reshape(len(indices), *self._given), self._vector_axis + 1, 0)
        spread = (len(indices), *self.shape([1] * len(self.kept)))
        places: list[Array] = [np.zeros((1,) * len(spread), np.int64)] * self._rank
        for axis, starts in zip(self._indexed, vectors):
            places[axis] = (starts if last_starts is None else starts.clip(0, last_starts[axis])).reshape(spread)
        offsets = np.indices(shape, sparse=True)
        for axis, along in zip(self.kept, self._window_axes):
            places[axis] = places[axis] + offsets[along]
        return [np.broadcast_to(place, (len(indices), *shape)) for place in places]


def _row_numbers(count: int, shape: Shape) -> Array:
    return np.broadcast_to(per_row(np.arange(count), len(shape)), (count, *shape))


@operator("STABLEHLO_GATHER", dtypes=(*_NUMBERS, BOOL), note="a slice that sticks out is moved inside")
def gather(op: Op) -> Execute:
    table, _ = operands(op, 2)
    sizes = _sizes(op, "slice_sizes")
    dropped = _sizes(op, "collapsed_slice_dims")
    addresses = _Addresses(op, _sizes(op, "offset_dims"), dropped, _sizes(op, "start_index_map"))
    last_starts = tuple(dim - max(size, 1) for dim, size in zip(table.shape, sizes))
    require(len(sizes) == table.rank and min((*last_starts, *sizes), default=0) >= 0, "its slices do not fit")
    op.returns(shape := addresses.shape([sizes[axis] for axis in addresses.kept]))
    return lambda rows, indices: rows[(_row_numbers(len(rows), shape), *addresses(indices, shape, last_starts))]


@operator("STABLEHLO_SCATTER", dtypes=(*_NUMBERS, BOOL), note="an update that lies outside is passed over")
def scatter(op: Op) -> Execute:
    table, _, updates = operands(op, 3)
    combine = _body_function(op)
    window_axes = _sizes(op, "update_window_dims")
    dropped = _sizes(op, "inserted_window_dims")
    indexed = _sizes(op, "scatter_dims_to_operand_dims")
    addresses = _Addresses(op, window_axes, dropped, indexed)
    fits = updates.dtype is table.dtype and addresses.shape([updates.shape[at] for at in window_axes]) == updates.shape
    require(fits, f"updates of {list(updates.shape)} do not fit its indices")
    op.returns(table.shape)

    def execute(*arrays: Array) -> Array:
        rows, indices, new = same_rows(*arrays)
        places = addresses(indices, updates.shape)
        result = rows.copy()
        inside = math.prod(((at >= 0) & (at < size) for at, size in zip(places, table.shape)), start=np.ones(new.shape))
        where = tuple(place[inside > 0] for place in (_row_numbers(len(rows), updates.shape), *places))
        if combine is None:
            result[where] = new[inside > 0]
        else:
            combine.at(result, where, new[inside > 0])
        return result

    return execute
