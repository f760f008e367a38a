"""Sparse constants: where each stored element belongs in the dense array."""

import math
from typing import Any

import numpy as np

from interpreter.errors import ModelError
from interpreter.formats.dialect import schema_class
from interpreter.formats.fields import checked
from interpreter.ir.types import Array, Shape, Sparsity

_INDEX_VECTORS = {1: ("Int32Vector", np.int32), 2: ("Uint16Vector", np.uint16), 3: ("Uint8Vector", np.uint8)}


def dense_positions(sparsity: Sparsity, shape: Shape) -> Array:
    """The flat position in the dense array of each stored element."""
    order = sparsity.traversal_order
    rank = len(shape)
    blocked = sparsity.block_map
    if sorted(order) != list(range(rank + len(blocked))) or len(sparsity.levels) != len(order):
        raise ModelError("its sparsity does not describe each dimension once")
    # A blocked axis is two dimensions: which block, and where in the block.
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = sparsity.levels[order.index(inner)]
        if not isinstance(block, int) or block <= 0 or not 0 <= axis < rank or sizes[axis] % block:
            raise ModelError("its sparse blocks do not divide its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions: Array = np.zeros(1, np.int64)
    for dimension, level in zip(order, sparsity.levels):
        size, stride = sizes[dimension], strides[dimension]
        if isinstance(level, int):
            if level != size:
                raise ModelError(f"its sparsity gives a dimension of {size} the size {level}")
            positions = (positions[:, None] + stride * np.arange(size)).reshape(-1)
            continue
        segments, indices = (vector.astype(np.int64) for vector in level)
        counts = np.diff(segments)
        well_cut = counts.size == positions.size and ((counts >= 0) & (counts <= size)).all()
        if not well_cut or counts.sum() != indices.size or ((indices < 0) | (indices >= size)).any():
            raise ModelError("its sparse indices are out of range")
        positions = np.repeat(positions, counts) + stride * indices
    return positions


def read_sparsity(stored: Any) -> Sparsity:
    parameters = schema_class("SparsityParameters", "T").InitFromObj(checked(stored))
    for index in range(stored.DimMetadataLength()):
        checked(stored.DimMetadata(index))

    def vector(values: Array | None) -> Array:
        return np.zeros(0, np.int32) if values is None else values

    levels = tuple(
        (vector(level.arraySegments.values), vector(level.arrayIndices.values)) if level.format else level.denseSize
        for level in parameters.dimMetadata or ()
    )
    return Sparsity(
        tuple(vector(parameters.traversalOrder).tolist()), tuple(vector(parameters.blockMap).tolist()), levels
    )


def write_sparsity(sparsity: Sparsity) -> Any:
    def vector(values: Array) -> tuple[int, Any]:
        tag = next((tag for tag, (_, dtype) in _INDEX_VECTORS.items() if values.dtype == dtype), 1)
        table = schema_class(_INDEX_VECTORS[tag][0], "T")()
        table.values = values.astype(_INDEX_VECTORS[tag][1])
        return tag, table

    parameters = schema_class("SparsityParameters", "T")()
    parameters.traversalOrder, parameters.blockMap = list(sparsity.traversal_order), list(sparsity.block_map) or None
    parameters.dimMetadata = []
    for level in sparsity.levels:
        stored = schema_class("DimensionMetadata", "T")()
        if isinstance(level, int):
            stored.denseSize = level
        else:
            stored.format = 1
            stored.arraySegmentsType, stored.arraySegments = vector(level[0])
            stored.arrayIndicesType, stored.arrayIndices = vector(level[1])
        parameters.dimMetadata.append(stored)
    return parameters
