"""A model's constants: what identifies one in any process, and how to read a part of it."""

import weakref
from dataclasses import replace

import numpy as np

from interpreter.backends.native.digest import digest
from interpreter.backends.native.mapping import release
from interpreter.ir.types import Array, Quantization
from interpreter.ops.contract.context import Tensor

_KNOWN: dict[int, str] = {}
"""The identities of the living arrays that cannot change, so that each is read once for all plans."""


def identity(thing: object) -> str:
    """Of a constant, an array, or a tuple of those and of plain values. It follows from the content alone."""
    if isinstance(thing, Tensor):
        return identity((thing.dtype, thing.quantization, thing.constant()))
    if isinstance(thing, Quantization):
        return identity((thing.axis, thing.block_size, thing.scale, thing.zero_point, thing.offset))
    if isinstance(thing, tuple):
        return f"({','.join(map(identity, thing))})"
    if not isinstance(thing, np.ndarray):
        return repr(thing)
    if (known := _KNOWN.get(id(thing))) is None:
        distinct = thing[tuple(slice(None if stride else 1) for stride in thing.strides)]
        known = digest(f"{thing.dtype}{thing.shape}{distinct.shape}", distinct).hex()
        release(thing)
        if not thing.flags.writeable:
            _KNOWN[id(thing)] = known
            weakref.finalize(thing, _KNOWN.pop, id(thing))
    return known


def part(tensor: Tensor, axis: int, span: slice) -> Tensor:
    """A copy of so much of a constant along an axis. The span must not cut a block."""
    index = (*[slice(None)] * axis, span)
    data: Array = np.array(source := tensor.constant()[index])
    release(source)
    quantization = tensor.quantization
    if quantization is not None and not quantization.per_tensor:
        if (block := quantization.block_size) and axis == tensor.rank - 1:
            index = (*index[:-1], slice(span.start // block, span.stop // block))
        where = index if block else span if quantization.axis == axis else slice(None)
        offset = None if quantization.offset is None else quantization.offset[where]
        scale, zero_point = quantization.scale[where], quantization.zero_point[where]
        quantization = Quantization(scale, zero_point, quantization.axis, quantization.block_size, offset)
    return replace(tensor.specialized(data.shape, data), quantization=quantization)
