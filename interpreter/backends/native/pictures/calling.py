"""Calls one routine on numpy arrays."""

import ctypes
from functools import cache as cached

import numpy as np

from interpreter.backends.native import cache
from interpreter.backends.native.code import Routine
from interpreter.backends.native.compiler import Library, function_at
from interpreter.backends.native.targets import Target
from interpreter.ir.types import Array


@cached
def _library(routine: Routine, target: Target) -> Library:
    return Library([routine], target, cache.current())


def call(routine: Routine, target: Target, rows: int, *arrays: Array, sizes: list[int]) -> None:
    """The routine gets the address of each array's first element, and then the `sizes` as an array of int64."""
    [(address, _)] = _library(routine, target).linked
    held = [*arrays, np.array(sizes, np.int64)]
    pointers = (ctypes.c_void_p * len(held))(*(array.ctypes.data for array in held))
    function_at(address)(pointers, rows)
