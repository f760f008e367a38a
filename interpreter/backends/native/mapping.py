"""Files as arrays whose memory all processes share."""

import contextlib
import ctypes
import mmap
import os
import weakref

import numpy as np

from interpreter.ir.types import Array

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_LIBC.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


def mapped(descriptor: int, size: int, trailer: int) -> Array:
    """A file's bytes but for its trailer. Python's own mapping would hold a descriptor for each of a model's layers."""
    if (address := _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    pages = _Pages(address, size - trailer)
    weakref.finalize(pages, _LIBC.munmap, address, size).atexit = False
    return np.asarray(pages)


class _Pages:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}


def release(array: Array) -> None:
    """If the array lies in a read-only mapping of a model, lets its pages stop counting as this process's memory."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and not (whole := np.frombuffer(owner, np.uint8)).flags.writeable:
        start, end = (address - whole.ctypes.data for address in np.lib.array_utils.byte_bounds(array))
        start -= start % mmap.PAGESIZE
        with contextlib.suppress(OSError, ValueError):
            owner.madvise(mmap.MADV_DONTNEED, start, end - start)
