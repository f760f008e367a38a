"""The PERMUTEs between the caller's arrays and the way that tensors are held here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.driver import Port
from interpreter.backends.native.memory import View, held_offset, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Copy, Formula
from interpreter.backends.native.types import INT8, INT16, Type
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Tensor


@dataclass(frozen=True)
class Widen(Formula):
    unsigned: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        zero_point = constants.cast(INT16).load()
        return lambda codes: codes.to(INT16, unsigned=self.unsigned) - zero_point


@dataclass(frozen=True)
class Narrow(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        zero_point = constants.cast(INT16).load()
        return lambda held: (held + zero_point).to(INT8)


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
