"""Converts 8-bit codes between int16 and bytes. Each formula's constant is the byte that stands for 0, as int16."""

from collections.abc import Callable
from dataclasses import dataclass

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT8, INT16


@dataclass(frozen=True)
class Widen(Formula):
    unsigned: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        zero_point = constants.cast(INT16).load()
        return lambda codes: codes.to(INT16, unsigned=self.unsigned) - zero_point


@dataclass(frozen=True)
class Narrow(Formula):
    shifts: bool = True
    """False if the constant is 0, as it is after most rectifiers."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        zero_point = constants.cast(INT16).load()
        return lambda held: (held + zero_point if self.shifts else held).to(INT8)
