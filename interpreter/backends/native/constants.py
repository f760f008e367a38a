"""Identifies a model's constants in a way that all processes agree on, and reads parts of them."""

import weakref

import numpy as np

from interpreter.backends.native.digest import digest
from interpreter.backends.native.mapping import release
from interpreter.ir.deferred import Deferred
from interpreter.ir.types import Quantization
from interpreter.ops.contract.context import Tensor

_KNOWN: dict[int, str] = {}
"""The identities of the living arrays that cannot change, so that each is read once for all plans."""


def identity(thing: object) -> str:
    """A name that follows from the content alone, for a constant, an array, or a tuple of those and of plain values."""
    if isinstance(thing, Tensor):
        return identity((thing.dtype, thing.quantization, thing.stored))
    if isinstance(thing, Deferred):
        return identity((thing.shape, thing.dtype, thing.origin))
    if isinstance(thing, Quantization):
        return identity((thing.axis, thing.block_size, thing.stored_scale, thing.zero_point, thing.offset))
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
    """`Tensor.part`, for reading a constant from end to end without all of it counting as this process's memory."""
    taken = tensor.part(axis, span)
    copy = np.array(taken.constant())
    _release_all(tensor)
    return taken.specialized(taken.shape, copy)


def _release_all(thing: object) -> None:
    if isinstance(thing, Tensor):
        _release_all((thing.stored, thing.quantization and thing.quantization.stored_scale))
    elif isinstance(thing, Deferred | tuple):
        for member in thing if isinstance(thing, tuple) else thing.origin:
            _release_all(member)
    elif isinstance(thing, np.ndarray):
        release(thing)
