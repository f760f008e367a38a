"""Emits the PERMUTEs that copy tensors from the caller's arrays into this backend's layout, and back."""

import numpy as np

from interpreter.backends.native.driver import Port
from interpreter.backends.native.memory import View, held_offset, is_byte_coded
from interpreter.backends.native.narrowing import Narrow, Widen
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Copy
from interpreter.backends.native.types import Type
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Tensor


def enter(program: Program, tensor: Tensor) -> Port:
    outside = View.allocate(Type.of(tensor.dtype.numpy), tensor.shape)
    formula = Widen(tensor.dtype is DType.UINT8) if is_byte_coded(tensor) else Copy()
    program.map(formula, [outside], program.result(tensor), np.array([held_offset(tensor)], np.int16))
    program.close_meter()
    return Port(tensor, outside.block)


def leave(program: Program, tensor: Tensor) -> Port:
    outside = View.allocate(Type.of(tensor.dtype.numpy), tensor.shape)
    formula = Narrow() if is_byte_coded(tensor) else Copy()
    program.map(formula, [program.view(tensor)], outside, np.array([held_offset(tensor)], np.int16))
    program.close_meter()
    return Port(tensor, outside.block)
